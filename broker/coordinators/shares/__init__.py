"""Share partitions, which hand out records, and the state that they keep."""
