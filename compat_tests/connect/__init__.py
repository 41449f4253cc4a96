"""Kafka Connect and MirrorMaker 2."""
