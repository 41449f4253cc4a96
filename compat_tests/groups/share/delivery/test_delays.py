"""The settings by which records wait."""

import pytest

from harness.groups.shares import RELEASE, configure, deliveries_in
from harness.requests.batches import Record, build, now_ms

pytestmark = pytest.mark.differs("Kafka has no such settings")
AT_TIMESTAMP, BACKOFF = "share.deliver.at.timestamp.enable", "share.redelivery.backoff.ms"
SMALL_WINDOW = {"share.partition.max.record.locks": 100}
HALF_AN_HOUR_MS = 1_800_000


def drain(worker):
    offsets = []
    while taken := deliveries_in(worker.fetch()):
        worker.settle(taken)
        offsets += [each.offset for each in taken]
    return offsets


def test_a_released_record_waits_twice_as_long_each_time(broker, open_queue):
    worker = open_queue(broker, {BACKOFF: 100}).add(1).worker
    taken = worker.take()
    for count, wait_ms in ((2, 100), (3, 200)):
        released_ms = now_ms()
        worker.settle(taken, RELEASE)
        taken = worker.take(max_wait_ms=25_000)
        assert (taken[0].count, now_ms() - released_ms >= wait_ms) == (count, True)


def test_a_released_record_holds_up_no_others_and_waits_on_after_a_reload(broker, open_queue):
    queue = open_queue(broker, {BACKOFF: HALF_AN_HOUR_MS} | SMALL_WINDOW).add(1, 100, 100, 100)
    worker = queue.worker
    worker.settle(worker.take(max_records=1), RELEASE)
    assert drain(worker) == list(range(1, 301))
    worker.close_session()
    assert drain(worker) == []
    configure(queue.group, {BACKOFF: 0})
    assert [(each.offset, each.count) for each in worker.take()] == [(0, 2)]


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_records_that_are_due_pass_those_that_wait_for_their_timestamp(broker, open_queue, codec):
    queue = open_queue(broker, {AT_TIMESTAMP: "true"} | SMALL_WINDOW)
    later, worker = Record(timestamp=now_ms() + HALF_AN_HOUR_MS), queue.worker
    for records in ([later], [later] * 200, [Record(), later, Record()], [Record()] * 200):
        queue.client.append(queue.topic, build(*records, codec=codec))
    assert drain(worker) == [201, *range(203, 404)]
    worker.close_session()
    assert drain(worker) == []
    configure(queue.group, {AT_TIMESTAMP: "false"})
    assert drain(worker) == [*range(201), 202]


def test_a_waiting_fetch_gets_a_record_when_its_time_has_come(broker, open_queue):
    queue = open_queue(broker, {AT_TIMESTAMP: "true"})
    due_ms = now_ms() + 300
    records = Record(timestamp=due_ms + HALF_AN_HOUR_MS), Record(timestamp=due_ms)
    queue.client.append(queue.topic, build(*records))
    taken = deliveries_in(queue.worker.fetch(max_wait_ms=25_000))
    assert ([(each.offset, each.count) for each in taken], now_ms() >= due_ms) == ([(1, 1)], True)
