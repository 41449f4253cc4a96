"""Measures ottla against Apache Kafka on this machine. Run `python -m benchmarks`."""
