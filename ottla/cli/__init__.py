"""The `ottla` command. Its Python names are private."""
