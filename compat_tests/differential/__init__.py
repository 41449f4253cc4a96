"""Sends the same random requests to ottla and to Apache Kafka, and compares the replies."""
