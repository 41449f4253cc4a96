"""The tables that jobs write, with a module for each format."""
