"""Which records a ShareFetch gets."""

import pytest

from harness.groups.shares import (
    ACCEPT,
    GAP,
    PROMPT,
    RELEASE,
    acquired_in,
    answers_in,
    batch,
    deliveries_in,
)
from harness.requests.batches import Record, build, now_ms, parse
from harness.requests.transactions import Producer, stable_offset
from harness.waiting import wait_until
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.share_fetch import RECORD_LIMIT

LONG_WAIT_MS = 25_000


def acquire(worker, **fields):
    return acquired_in(worker.wait_for_records(**fields))


@pytest.mark.parametrize("version", [1, 2])
def test_workers_get_different_records_up_to_the_end_of_a_batch(queue, version):
    first, second = queue.add(3, 3, 3).worker, queue.another_worker()
    response = first.wait_for_records(version=version, max_records=4)
    assert (acquired_in(response), response.acquisition_lock_timeout_ms) == ([(0, 5, 1)], 30_000)
    assert [each.base_offset for each in parse(answers_in(response)[0].records)] == [0, 3]
    assert acquire(second, version=version) == [(6, 8, 1)]
    assert acquired_in(first.fetch(version=version)) == []


def test_a_strict_limit_shares_one_batch_among_workers(queue):
    first, second = queue.add(5).worker, queue.another_worker()
    assert acquire(first, max_records=2, share_acquire_mode=RECORD_LIMIT) == [(0, 1, 1)]
    assert acquire(second, max_records=2, share_acquire_mode=RECORD_LIMIT) == [(2, 3, 1)]
    assert acquire(first) == [(4, 4, 1)]


def test_acquired_ranges_follow_the_batch_size(queue):
    queue.add(2, 2, 2, 2, 2)
    assert acquire(queue.worker, batch_size=3) == [(0, 3, 1), (4, 7, 1), (8, 9, 1)]


def test_only_the_first_batch_may_pass_max_bytes(queue):
    assert acquire(queue.add(2, 2).worker, max_bytes=10) == [(0, 1, 1)]


def test_nothing_new_comes_while_the_oldest_record_holds_the_window_full(broker, open_queue):
    queue = open_queue(broker, {"share.partition.max.record.locks": 100}).add(50, 50, 50)
    worker, waiter = queue.worker, queue.another_worker()
    assert acquire(worker) == [(0, 99, 1)]
    assert worker.acknowledge(batch(1, 99, ACCEPT)) == ErrorCode.NONE
    assert acquired_in(waiter.fetch()) == []
    waiter.connection.send(waiter.fetch_request(max_wait_ms=LONG_WAIT_MS))
    assert worker.acknowledge(batch(0, 0, ACCEPT)) == ErrorCode.NONE
    assert acquired_in(waiter.connection.receive()) == [(100, 149, 1)]


def test_a_waiting_fetch_wakes_for_a_new_record_and_for_a_released_one(queue):
    first, second = queue.worker, queue.another_worker()
    first.connection.send(first.fetch_request(max_wait_ms=LONG_WAIT_MS))
    queue.add(1)
    assert acquired_in(first.connection.receive()) == [(0, 0, 1)]
    second.connection.send(second.fetch_request(max_wait_ms=LONG_WAIT_MS))
    assert first.acknowledge(batch(0, 0, RELEASE)) == ErrorCode.NONE
    assert acquired_in(second.connection.receive()) == [(0, 0, 2)]


def test_a_fetch_waits_for_min_bytes(queue):
    worker = queue.add(1).worker
    worker.settle(worker.take())
    queue.add(1)
    worker.connection.send(worker.fetch_request(max_wait_ms=LONG_WAIT_MS, min_bytes=500))
    assert not worker.connection.has_response(0.1)
    queue.add(100)
    assert acquired_in(worker.connection.receive()) == [(1, 101, 1)]


@pytest.mark.differs("Kafka promises no order among waiting workers")
def test_workers_that_wait_take_turns(queue):
    workers = [queue.worker, queue.another_worker(), queue.another_worker()]
    for worker in workers:
        worker.fetch()
        worker.connection.send(worker.fetch_request(max_wait_ms=LONG_WAIT_MS))
        queue.client.end_offset(queue.topic)  # By now, the broker has taken that request.
    for offset, worker in enumerate(workers * 2):
        queue.add(1)
        assert acquired_in(worker.connection.receive()) == [(offset, offset, 1)]
        acks = {0: [batch(offset, offset, ACCEPT)]}
        worker.connection.send(worker.fetch_request(acks, max_wait_ms=LONG_WAIT_MS))
        queue.client.end_offset(queue.topic)


def test_a_full_partition_does_not_starve_the_others(broker, open_queue):
    queue = open_queue(broker, partitions=2).add(*[1] * 20).add(*[1] * 20, partition=1)
    taken = [each for _ in range(10) for each in queue.worker.take(max_records=1)]
    assert (len(taken), {each.partition for each in taken}) == (10, {0, 1})


def test_a_batch_that_keeps_failing_comes_in_smaller_parts_until_its_limit(queue):
    worker, seen = queue.add(8).worker, []
    for _ in range(5):
        [(first, last, count)] = acquire(worker)
        seen.append((first, last, count))
        assert worker.acknowledge(batch(first, last, RELEASE)) == ErrorCode.NONE
    assert seen == [(0, 7, 1), (0, 7, 2), (0, 7, 3), (0, 3, 4), (0, 0, 5)]
    assert acquire(worker) == [(1, 1, 5)]


@pytest.mark.parametrize(("reset", "first"), [("latest", 2), ("by_duration:PT1H", 1)])
def test_a_new_group_starts_where_its_setting_says(broker, open_queue, reset, first):
    queue = open_queue(broker, {"share.auto.offset.reset": reset})
    queue.client.append(queue.topic, build(Record(timestamp=now_ms() - 7_200_000), Record()))

    def next_deliveries():
        deliveries = deliveries_in(queue.worker.fetch(max_wait_ms=100))
        queue.add(1)
        return deliveries

    offset = wait_until(next_deliveries, "a record")[0].offset
    # Kafka may choose `latest` after it has answered the first fetch.
    assert offset == first or (broker.is_kafka and reset == "latest" and offset > first)


@pytest.mark.differs("Kafka chooses again, and skips what came in between")
def test_the_start_that_latest_chose_outlasts_the_session(broker, open_queue):
    queue = open_queue(broker, {"share.auto.offset.reset": "latest"}).add(1)
    assert acquired_in(queue.worker.fetch()) == []
    queue.worker.close_session()
    assert acquire(queue.add(1).worker) == [(1, 1, 1)]


def test_read_committed_leaves_out_aborted_and_open_transactions(broker, open_queue):
    queue = open_queue(broker, {"share.isolation.level": "read_committed"})
    producer = Producer(queue.client).start()
    for value in (b"aborted", b"committed"):
        producer.write(queue.topic, value)
        assert producer.end(value == b"committed").error_code == ErrorCode.NONE
    producer.write(queue.topic, b"open")
    wait_until(lambda: stable_offset(queue.client, queue.topic) == 4, "the markers")
    # The markers are acquired too, and clients acknowledge them as gaps.
    response = queue.worker.wait_for_records()
    assert acquired_in(response) == [(1, 3, 1)]
    assert deliveries_in(response)[1].value == b"committed"
    assert queue.worker.acknowledge(batch(1, 3, GAP, ACCEPT, GAP)) == ErrorCode.NONE
    assert acquired_in(queue.worker.fetch()) == []


def test_delivery_goes_on_from_the_logs_start_when_records_are_deleted(broker, queue):
    worker = queue.add(2, 2, 4).worker
    assert acquire(worker, max_records=4) == [(0, 3, 1)]
    assert worker.acknowledge(batch(0, 1, RELEASE)) == ErrorCode.NONE
    assert queue.client.delete_records(queue.topic, 6).error_code == ErrorCode.NONE
    assert [each.offset for each in worker.take()] == ([4, 5, 6, 7] if broker.is_kafka else [6, 7])
    assert worker.acknowledge(batch(2, 3, ACCEPT)) == ErrorCode.NONE


@pytest.mark.long
def test_a_compacted_topic_gives_each_remaining_record_once(start_broker, open_queue):
    broker = start_broker(PROMPT | {"log.cleaner.backoff.ms": 50})
    configs = {"cleanup.policy": "compact", "segment.ms": 1, "min.cleanable.dirty.ratio": 0}
    queue = open_queue(broker, {"share.partition.max.record.locks": 100}, topic_configs=configs)
    client, topic = queue.client, queue.topic
    for key in (b"kept", *[b"same"] * 4):
        client.append(topic, build(*[Record(key, key)] * 150))

    def is_compacted():
        client.append(topic, build(Record(b"later", b"later")))
        return client.values(topic, 150).count(b"same") == 1

    wait_until(is_compacted, "compaction", 60)
    values = []
    while b"later" not in values:
        response = queue.worker.wait_for_records()
        values += [each.value for each in deliveries_in(response)]
        acks = [batch(first, last, ACCEPT) for first, last, _ in acquired_in(response)]
        assert queue.worker.acknowledge(*acks) == ErrorCode.NONE
    assert values[:3] == [b"kept", b"same", b"later"]
