"""A partition's records on disk, in Kafka's format."""
