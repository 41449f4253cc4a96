"""The group coordinator, over the wire."""
