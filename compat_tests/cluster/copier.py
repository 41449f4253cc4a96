"""A read-process-write loop with the exactly-once settings of docs/delivery.md.

Arguments: SERVERS INPUT OUTPUT GROUP TRANSACTIONAL_ID. It aborts some transactions on purpose.
"""

import os
import random
import sys
import threading

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer

ABORTED = b"aborted"
_STUCK_S = 2
_QUICK = {
    "reconnect.backoff.max.ms": 300,
    "retry.backoff.max.ms": 300,
    "topic.metadata.refresh.interval.ms": 500,
    "log_level": 3,
}


def main(servers, source, target, group, transactional_id):
    shared = _QUICK | {"bootstrap.servers": servers}
    producer = Producer(shared | {"transactional.id": transactional_id})
    consumer = Consumer(
        shared
        | {"group.id": group, "enable.auto.commit": False, "isolation.level": "read_committed"}
        | {"auto.offset.reset": "earliest", "fetch.wait.max.ms": 100}
        | {"session.timeout.ms": 3000, "heartbeat.interval.ms": 200}
    )
    retrying(producer.init_transactions)
    consumer.subscribe([source])
    while True:
        # One poll, so that no rebalance can come between reading and writing.
        message = consumer.poll(0.1)
        if message is None or message.error():
            continue
        producer.begin_transaction()
        try:
            if copy(consumer, producer, message, target):
                continue
        except KafkaException as failure:
            if failure.args[0].fatal():
                raise
            print("Aborting after", failure, flush=True)
        retrying(producer.abort_transaction)
        try:
            rewind(consumer)
        except KafkaException as failure:
            # A rebalance can overtake a seek. The next process begins at the committed offsets.
            print("Ending after", failure, flush=True)
            os._exit(0)


def copy(consumer, producer, message, target):
    """Sends each word to the next partition in turn. Returns whether it committed."""
    will_abort = random.random() < 0.2
    for partition, word in enumerate(message.value().split()):
        producer.produce(target, ABORTED if will_abort else word, partition=partition)
    positions = consumer.position(consumer.assignment())
    member = consumer.consumer_group_metadata()
    retrying(lambda: send_offsets(producer, positions, member))
    producer.flush()
    if not will_abort:
        retrying(producer.commit_transaction)
    return not will_abort


def send_offsets(producer, positions, member):
    """Ends the process, to be started again, if the client is stuck.

    When the group's coordinator leaves the cluster, librdkafka can wait here for ever, whatever
    the timeout: https://github.com/confluentinc/librdkafka/issues/5511
    """
    watchdog = threading.Timer(_STUCK_S, os._exit, [0])
    watchdog.start()
    try:
        producer.send_offsets_to_transaction(positions, member)
    finally:
        watchdog.cancel()


def rewind(consumer):
    for partition in retrying(lambda: consumer.committed(consumer.assignment())):
        if partition.error:
            return rewind(consumer)
        if partition.offset < 0:
            partition.offset = OFFSET_BEGINNING
        consumer.seek(partition)
    return None


def retrying(call):
    while True:
        try:
            return call()
        except KafkaException as failure:
            if not failure.args[0].retriable():
                raise


if __name__ == "__main__":
    main(*sys.argv[1:])
