"""Prints the CRC of each partition's content, or "-". Some batches make librdkafka abort."""

import os
import resource
import signal
import sys
import zlib

from confluent_kafka import Consumer, KafkaError, TopicPartition


def checksum(servers, topic, index):
    settings = {"group.id": "judge", "enable.auto.commit": False, "enable.partition.eof": True}
    consumer = Consumer(settings | {"bootstrap.servers": servers, "fetch.wait.max.ms": 1})
    consumer.list_topics(topic)
    consumer.assign([TopicPartition(topic, index, 0)])
    found = 0
    while not (message := consumer.poll()).error():
        headers = (f"{k}={(v or b'NULL').decode()}" for k, v in message.headers() or ())
        found = zlib.crc32(message.value() + ",".join(headers).encode(), found)
    is_whole = message.error().code() == KafkaError._PARTITION_EOF
    print(found if is_whole else "-", flush=True)
    os._exit(0)


def main(servers, topic, *patiences_s):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for index, patience_s in enumerate(patiences_s):
        if not (child := os.fork()):
            signal.alarm(int(patience_s))
            try:
                checksum(servers, topic, index)
            finally:
                os._exit(1)
        if os.waitpid(child, 0)[1]:
            print("-", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
