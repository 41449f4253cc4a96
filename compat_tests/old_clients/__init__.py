"""Clients from before Kafka 0.11, and those that coordinate through ZooKeeper."""
