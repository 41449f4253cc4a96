"""Real clients, Spark and Apache Kafka against a running broker."""
