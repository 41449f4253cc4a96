"""Message formats 0 and 1, converted to and from the format that is stored."""
