"""Tests of share groups that need no socket."""
