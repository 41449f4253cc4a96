"""Bytes to messages and back. Private."""
