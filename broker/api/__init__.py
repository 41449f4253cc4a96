"""One file per request, or per close family of requests."""
