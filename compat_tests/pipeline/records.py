"""Reads a topic that was written in transactions."""

import time

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from compat_tests.test_spark import PATIENCE_S


def committed(broker, topic, partitions=1):
    settings = {"group.id": topic, "enable.auto.commit": False, "fetch.wait.max.ms": 50}
    settings |= {"bootstrap.servers": broker.bootstrap_servers, "enable.partition.eof": True}
    consumer, messages, ended = Consumer(settings), [], set()
    deadline = time.monotonic() + PATIENCE_S
    try:
        consumer.assign([TopicPartition(topic, p, OFFSET_BEGINNING) for p in range(partitions)])
        while len(ended) < partitions:
            assert time.monotonic() < deadline, f"{topic} has no end"
            for message in consumer.consume(10_000, 0.05):
                if error := message.error():
                    assert error.code() == KafkaError._PARTITION_EOF, error
                    ended.add(message.partition())
                else:
                    messages.append(message)
    finally:
        consumer.close()
    return messages
