"""A child process that goes as fast as its quota lets it.

It prints a line once it is throttled, which means that its burst is spent. When its standard
input closes, it prints the bytes of record values that it has moved each second since then.
"""

import select
import sys
import time

from confluent_kafka import Consumer, Producer, TopicPartition

RECORD_BYTES = 10_000
# Small beside the quota, so that it matters little where the measurement starts and ends.
BATCH_BYTES = 110_000
PATIENCE_S = 60


def produce(settings, topic):
    """Yields the bytes that were acknowledged since the last time."""
    outcomes, value = [], bytes(RECORD_BYTES)
    producer = Producer(
        {
            **settings,
            "batch.size": BATCH_BYTES,
            "queue.buffering.max.messages": 500,
            "on_delivery": lambda error, _: outcomes.append(error),
        }
    )
    while True:
        try:
            while True:
                producer.produce(topic, value)
        except BufferError:
            producer.poll(0.05)
        if any(outcomes):
            sys.exit(f"A record failed: {next(filter(None, outcomes))}")
        yield len(outcomes) * RECORD_BYTES
        outcomes.clear()


def consume(settings, topic):
    """Reads the topic again and again, and yields the bytes read since the last time."""
    consumer = Consumer(
        {
            **settings,
            "group.id": "required-but-never-joined",
            "enable.auto.commit": False,
            "fetch.message.max.bytes": BATCH_BYTES,
            "fetch.wait.max.ms": 10,
        }
    )
    start = TopicPartition(topic, 0, 0)
    _, end_offset = consumer.get_watermark_offsets(start, PATIENCE_S)
    consumer.assign([start])
    while True:
        messages = consumer.consume(1000, 0.05)
        if errors := [message.error() for message in messages if message.error()]:
            sys.exit(f"A read failed: {errors[0]}")
        if messages and messages[-1].offset() == end_offset - 1:
            consumer.seek(start)
        yield len(messages) * RECORD_BYTES


def main(action, bootstrap_servers, client_id, topic):
    events = []
    settings = {
        "bootstrap.servers": bootstrap_servers,
        "client.id": client_id,
        "throttle_cb": events.append,
    }
    progress = {"produce": produce, "consume": consume}[action](settings, topic)
    deadline = time.monotonic() + PATIENCE_S
    while not any(event.throttle_time for event in events):
        if time.monotonic() > deadline:
            sys.exit(f"The client that should {action} slowly was never throttled.")
        next(progress)
    print("throttled", flush=True)
    began, moved = time.perf_counter(), 0
    while not select.select([sys.stdin], [], [], 0)[0]:
        moved += next(progress)
    print(moved / (time.perf_counter() - began), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
