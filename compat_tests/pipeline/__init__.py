"""The Spark jobs, against a running broker."""
