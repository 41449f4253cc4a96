"""ShareFetch and ShareAcknowledge, request by request."""
