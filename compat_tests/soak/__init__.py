"""Real brokers, ZooKeeper and clients under random faults, and a checker of what they saw."""
