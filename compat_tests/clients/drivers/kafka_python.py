"""kafka-python."""

import contextlib
import itertools
import signal

from kafka import ConsumerRebalanceListener, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.coordinator.assignors.range import RangePartitionAssignor
from kafka.errors import CommitFailedError, KafkaConnectionError, RebalanceInProgressError

from compat_tests.clients.drivers.interface import (
    FETCH_WAIT_MS,
    HEARTBEAT_MS,
    METADATA_AGE_MS,
    READ_TIMEOUT_S,
    Client,
    Record,
    member_arguments,
    report,
    report_partitions,
)


class KafkaPython(Client):
    def produce(self, broker, topic, records, codec="none", acks="all", idempotent=False):
        producer = KafkaProducer(
            bootstrap_servers=broker.bootstrap_servers,
            compression_type=None if codec == "none" else codec,
            acks=acks,
            enable_idempotence=idempotent,
            linger_ms=50,
        )
        with contextlib.closing(producer):
            sent = [
                producer.send(topic, r.value, r.key, list(r.headers), 0, r.timestamp_ms)
                for r in records
            ]
            producer.flush(READ_TIMEOUT_S)
            return [future.get(READ_TIMEOUT_S).offset for future in sent]

    def consume(self, broker, topic, count, start=0):
        partition = TopicPartition(topic, 0)
        with _consumer(broker) as consumer:
            consumer.assign([partition])
            consumer.seek(partition, start)
            return [
                (m.offset, Record(m.key, m.value, tuple(m.headers), m.timestamp))
                for m in itertools.islice(consumer, count)
            ]

    def offset_for_time(self, broker, topic, timestamp_ms):
        partition = TopicPartition(topic, 0)
        with _consumer(broker) as consumer:
            found = consumer.offsets_for_times({partition: timestamp_ms})[partition]
        return found and found.offset


def _consumer(broker):
    consumer = KafkaConsumer(
        bootstrap_servers=broker.bootstrap_servers,
        fetch_max_wait_ms=FETCH_WAIT_MS,
        consumer_timeout_ms=READ_TIMEOUT_S * 1000,
    )
    return contextlib.closing(consumer)


class _Listener(ConsumerRebalanceListener):
    def on_partitions_assigned(self, assigned):
        report_partitions("assigned", assigned)

    def on_partitions_revoked(self, revoked):
        report_partitions("revoked", revoked)


def _poll(consumer, stopping, timeout_ms):
    """A poll that SIGTERM ends, so that it can be long.

    When a poll runs out in the middle of a join, kafka-python 3.0 can drop the assignment and
    then never read again, with any broker.
    """
    usual_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return {} if stopping.is_set() else consumer.poll(timeout_ms)
    except KeyboardInterrupt:
        stopping.set()
        return {}
    except KafkaConnectionError:  # The broker is restarting.
        stopping.wait(0.1)
        return {}
    finally:
        signal.signal(signal.SIGTERM, usual_handler)


def _run_member(membership, stopping):
    assignor = CooperativeStickyAssignor if membership.cooperative else RangePartitionAssignor
    consumer = KafkaConsumer(
        bootstrap_servers=membership.bootstrap_servers,
        group_id=membership.group,
        group_instance_id=membership.instance_id,
        partition_assignment_strategy=[assignor],
        session_timeout_ms=membership.session_timeout_ms,
        heartbeat_interval_ms=HEARTBEAT_MS,
        fetch_max_wait_ms=FETCH_WAIT_MS,
        metadata_max_age_ms=METADATA_AGE_MS,
        reconnect_backoff_max_ms=500,
        auto_offset_reset="earliest",
        enable_auto_commit=False,
    )
    topics = [membership.topic] if membership.topic else ()
    consumer.subscribe(topics, membership.pattern, _Listener())
    uncommitted = False
    while not stopping.is_set():
        if fetched := _poll(consumer, stopping, 1000 if uncommitted else 600_000):
            report("read", [[m.topic, m.partition, m.offset] for b in fetched.values() for m in b])
            uncommitted = True
        if uncommitted:
            with contextlib.suppress(
                CommitFailedError, KafkaConnectionError, RebalanceInProgressError
            ):
                consumer.commit()
                uncommitted = False
    consumer.close()


if __name__ == "__main__":
    _run_member(*member_arguments())
