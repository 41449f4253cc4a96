"""The HTTP port: the console, metrics and health checks, served by a process of their own."""
