"""Differences that a client can meet in Streams groups."""

from compat_tests.differences.difference import Difference  # noqa: F401

DIFFERENCES = []
