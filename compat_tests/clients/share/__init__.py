"""Share consumers of real client libraries, and Kafka's tools for share groups."""
