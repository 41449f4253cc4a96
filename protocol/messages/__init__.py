"""A module for each API, imported only by those who need it."""
