"""The commands that talk to a broker. With `--broker=kafka`, against Apache Kafka."""
