"""Streams groups (KIP-1071), whose coordinator assigns the tasks of a topology."""
