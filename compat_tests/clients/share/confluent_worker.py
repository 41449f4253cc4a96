"""The worker that workers.py describes, with confluent-kafka."""

import signal
import sys
import threading

from confluent_kafka import AcknowledgeType, KafkaException, ShareConsumer

from harness.drivers.interface import FETCH_WAIT_MS, report


def _verdict(message):
    match message.key(), message.delivery_count():
        case (b"retry", 1) | (b"poison", _):
            return AcknowledgeType.RELEASE
        case b"reject", _:
            return AcknowledgeType.REJECT
        case b"hang", 1:
            report("hung", [_item(message)])
            threading.Event().wait()
    return AcknowledgeType.ACCEPT


def _item(message):
    return [
        message.partition(),
        message.offset(),
        message.delivery_count(),
        message.value().decode(),
    ]


def _work(servers, topic, group):
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    settings = {"bootstrap.servers": servers, "group.id": group, "fetch.wait.max.ms": FETCH_WAIT_MS}
    consumer = ShareConsumer(settings | {"share.acknowledgement.mode": "explicit"})
    consumer.subscribe([topic])
    while not stopping.is_set():
        if not (messages := list(consumer.poll(0.2))):
            continue
        for message in messages:
            if message.error():
                raise KafkaException(message.error())
            consumer.acknowledge(message, _verdict(message))
        for error in filter(None, consumer.commit_sync().values()):
            raise error
        report("settled", list(map(_item, messages)))
    consumer.close()


if __name__ == "__main__":
    _work(*sys.argv[1:])
