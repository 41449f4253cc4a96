"""`produce ZOOKEEPER TOPIC VALUE...` or `consume ZOOKEEPER TOPIC GROUP`, with pykafka."""

import json
import logging
import os
import sys

from pykafka import KafkaClient
from pykafka.common import CompressionType


def report(**event):
    os.write(1, json.dumps(event).encode() + b"\n")


def produce(topic, values):
    with topic.get_sync_producer(compression=CompressionType.GZIP, linger_ms=0) as producer:
        for value in values:
            producer.produce(value.encode())


def consume(topic, zookeeper, group):
    def on_rebalance(consumer, old_offsets, new_offsets):
        report(member_id=consumer._consumer_id.decode(), partitions=sorted(new_offsets))

    consumer = topic.get_balanced_consumer(
        group.encode(),
        zookeeper_connect=zookeeper,
        zookeeper_connection_timeout_ms=3000,
        post_rebalance_callback=on_rebalance,
        rebalance_backoff_ms=100,
        rebalance_max_retries=30,
        offsets_channel_backoff_ms=200,
        offsets_commit_max_retries=20,
        consumer_timeout_ms=200,
    )
    while True:
        if message := consumer.consume():
            report(value=message.value.decode())
            consumer.commit_offsets()


def main(action, zookeeper, topic_name, *rest):
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s %(message)s")
    logging.getLogger("pykafka.balancedconsumer").setLevel(logging.DEBUG)
    client = KafkaClient(zookeeper_hosts=zookeeper)
    topic = client.topics[topic_name.encode()]
    if action == "produce":
        produce(topic, rest)
    else:
        consume(topic, zookeeper, *rest)


if __name__ == "__main__":
    main(*sys.argv[1:])
