"""Clients that cannot be imported here, each as a small program. See program.py."""
