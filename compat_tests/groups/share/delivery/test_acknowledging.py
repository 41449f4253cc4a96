"""What an acknowledgement does, and when it is refused."""

import pytest

from harness.groups.shares import (
    ACCEPT,
    GAP,
    PROMPT,
    REJECT,
    RELEASE,
    RENEW,
    Worker,
    acquired_in,
    answers_in,
    batch,
)
from ottla.protocol.errors import ErrorCode

NO_RECORDS = {"max_bytes": 0, "min_bytes": 0, "max_records": 0}


@pytest.mark.parametrize("version", [1, 2])
def test_only_a_released_record_comes_again(queue, version):
    worker = queue.add(5).worker
    worker.take()
    acks = batch(0, 3, ACCEPT, RELEASE, REJECT, GAP), batch(4, 4, RELEASE)
    assert worker.acknowledge(*acks, version=version) == ErrorCode.NONE
    assert acquired_in(worker.wait_for_records()) == [(1, 1, 2), (4, 4, 2)]


def test_a_fetch_carries_acknowledgements_and_reports_on_them_apart(queue):
    worker = queue.add(2, 2, 2).worker
    worker.take(max_records=2)
    response = worker.fetch({0: [batch(0, 1, ACCEPT)]}, max_records=2, max_wait_ms=5000)
    assert (answers_in(response)[0].acknowledge_error_code, acquired_in(response)) == (
        0,
        [(2, 3, 1)],
    )
    queue.another_worker().take()
    answer = answers_in(worker.fetch({0: [batch(4, 5, ACCEPT)]}))[0]
    assert (answer.error_code, answer.acknowledge_error_code) == (0, ErrorCode.INVALID_RECORD_STATE)


def test_a_refused_acknowledgement_changes_nothing(queue):
    worker, other = queue.add(4, 2).worker, queue.another_worker()
    worker.take(max_records=4)
    other.take()
    assert worker.acknowledge(batch(3, 3, ACCEPT)) == ErrorCode.NONE
    good = batch(0, 0, ACCEPT)
    refused = {
        ErrorCode.INVALID_RECORD_STATE: [
            [good, batch(4, 5, ACCEPT)],
            [good, batch(2, 3, RELEASE)],
            [good, batch(0, 1, ACCEPT)],
        ],
        ErrorCode.INVALID_REQUEST: [
            [good, batch(6, 6, ACCEPT)],
            [good, batch(1, 2**62, ACCEPT)],
            [good, batch(2, 1, ACCEPT)],
            [batch(1, 2, ACCEPT), good],
            [good, batch(1, 2)],
            [batch(0, 2, ACCEPT, ACCEPT)],
            [good, batch(1, 1, 5)],
            [good, batch(1, 1, -1)],
            [good, batch(1, 1, RENEW)],
        ],
    }
    for code, requests in refused.items():
        assert [worker.acknowledge(*acks) for acks in requests] == [code] * len(requests)
    stale = worker.session_epoch - 1
    assert (
        worker.acknowledge(good, share_session_epoch=stale) == ErrorCode.INVALID_SHARE_SESSION_EPOCH
    )
    assert worker.acknowledge(good, partition=1) == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    assert worker.acknowledge(batch(0, 2, RELEASE)) == ErrorCode.NONE
    assert acquired_in(worker.wait_for_records()) == [(0, 2, 2)]
    assert other.acknowledge(batch(4, 5, ACCEPT)) == ErrorCode.NONE


def test_a_renewal_in_a_fetch_must_ask_for_no_records(queue):
    worker, acks = queue.add(1, 1).worker, {0: [batch(0, 0, RENEW)]}
    worker.take(max_records=1)
    response = worker.fetch(acks, is_renew_ack=True, **NO_RECORDS)
    assert (answers_in(response)[0].acknowledge_error_code, acquired_in(response)) == (0, [])
    assert worker.fetch(acks, is_renew_ack=True).error_code == ErrorCode.INVALID_REQUEST


def test_a_group_can_forbid_renewals(broker, open_queue):
    worker = open_queue(broker, {"share.renew.acknowledge.enable": "false"}).add(1).worker
    worker.take()
    error = worker.acknowledge(batch(0, 0, RENEW), is_renew_ack=True)
    assert error == ErrorCode.INVALID_RECORD_STATE


def test_a_lock_ends_unless_it_is_renewed(broker, open_queue):
    queue = open_queue(broker, {"share.record.lock.duration.ms": 2000}).add(2)
    worker, other = queue.worker, queue.another_worker()
    kept, _ = worker.take()
    other.connection.send(other.fetch_request(max_wait_ms=25_000))
    while not other.connection.has_response(0.1):
        worker.settle([kept], RENEW)
    assert acquired_in(other.connection.receive()) == [(1, 1, 2)]
    assert worker.acknowledge(batch(1, 1, ACCEPT)) == ErrorCode.INVALID_RECORD_STATE
    worker.settle([kept])


@pytest.mark.long
def test_what_was_confirmed_outlasts_a_kill(start_broker, open_queue):
    broker = start_broker(PROMPT)
    queue = open_queue(broker).add(6)
    queue.worker.take()
    acks = batch(0, 2, ACCEPT, RELEASE, REJECT), batch(4, 4, ACCEPT)
    assert queue.worker.acknowledge(*acks) == ErrorCode.NONE
    broker.kill()
    broker.start()
    queue.group.reconnect()
    taken = Worker(queue.group, queue.topic).take()
    assert [(each.offset, each.count) for each in taken] == [(1, 2), (3, 1), (5, 1)]
