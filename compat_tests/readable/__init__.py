"""Whatever ottla stores, the Java client and librdkafka can read."""
