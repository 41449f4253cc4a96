"""Real clients and tools, unchanged, against a running broker."""
