"""A small blocking Kafka client, for the commands and the console.

It speaks only Kafka's protocol and negotiates versions, so it works against Apache Kafka too.
"""
