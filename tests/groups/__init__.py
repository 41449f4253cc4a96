"""The group coordinator without a network."""
