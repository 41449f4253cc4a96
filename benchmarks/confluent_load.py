"""The child process that drives confluent-kafka, and prints the seconds that it took."""

import itertools
import json
import sys
import time

from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.workloads import payloads

PATIENCE_S = 60


def produce(bootstrap_servers, topic, records, settings, record_bytes):
    errors = []
    producer = Producer(
        {
            **settings,
            "bootstrap.servers": bootstrap_servers,
            "queue.buffering.max.messages": 300_000,
            # Let the batches fill before moving on to the next partition.
            "sticky.partitioning.linger.ms": 50,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: errors.append(error),
        }
    )
    values = itertools.cycle([line.encode() for line in payloads(record_bytes)])
    producer.list_topics(topic, PATIENCE_S)
    started = time.perf_counter()
    for value in itertools.islice(values, records):
        while True:
            try:
                producer.produce(topic, value)
                break
            except BufferError:
                producer.poll(0.001)
    # Its own wait is in steps too coarse for timing.
    while producer.flush(0.002) and time.perf_counter() - started < 10 * PATIENCE_S:
        pass
    seconds = time.perf_counter() - started
    if errors or len(producer):
        sys.exit(f"{len(errors)} records failed and {len(producer)} are unsent: {errors[:1]}")
    return seconds


def consume(bootstrap_servers, topic, records, partitions):
    consumer = Consumer(
        {
            "bootstrap.servers": bootstrap_servers,
            "group.id": "required-but-never-joined",
            "enable.auto.commit": False,
            # By default it pauses for a second whenever its queue is full.
            "fetch.queue.backoff.ms": 1,
            "fetch.wait.max.ms": 10,
        }
    )
    consumer.list_topics(topic, PATIENCE_S)
    consumer.assign([TopicPartition(topic, index, 0) for index in range(partitions)])
    # Timing starts with the first record, which leaves out the client's set-up timers.
    count = len(consumer.consume(1, PATIENCE_S))
    started = time.perf_counter()
    while count < records:
        messages = consumer.consume(min(1000, records - count), PATIENCE_S)
        if not messages or messages[-1].error():
            sys.exit(f"Read {count} of {records} records: {messages and messages[-1].error()}")
        count += len(messages)
    seconds = time.perf_counter() - started
    # Errors arrive among the records, but only records move the positions.
    read = sum(max(p.offset, 0) for p in consumer.position(consumer.assignment()))
    consumer.close()
    if read != records:
        sys.exit(f"Read {read} of {records} records.")
    return seconds


if __name__ == "__main__":
    print({"produce": produce, "consume": consume}[sys.argv[1]](*json.loads(sys.argv[2])))
