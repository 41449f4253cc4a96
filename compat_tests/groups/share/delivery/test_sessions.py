"""How share sessions begin, go on and end."""

import pytest

from harness.groups.shares import ACCEPT, PROMPT, Worker, acquired_in, answers_in, batch
from harness.requests import quotas
from harness.requests.batches import build
from harness.requests.client import Topic
from harness.waiting import wait_until
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.share_fetch import ForgottenTopic


def test_a_request_out_of_its_sessions_order_is_refused(queue):
    worker, ack = queue.worker, batch(0, 0, ACCEPT)
    for epoch in (3, -1):
        assert (
            worker.fetch(share_session_epoch=epoch).error_code == ErrorCode.SHARE_SESSION_NOT_FOUND
        )
        assert (
            worker.acknowledge(ack, share_session_epoch=epoch) == ErrorCode.SHARE_SESSION_NOT_FOUND
        )
    assert worker.acknowledge(ack, share_session_epoch=0) == ErrorCode.INVALID_SHARE_SESSION_EPOCH
    assert worker.fetch({0: [ack]}, share_session_epoch=0).error_code == ErrorCode.INVALID_REQUEST
    assert worker.fetch(share_session_epoch=0).error_code == ErrorCode.NONE
    assert worker.fetch(share_session_epoch=2).error_code == ErrorCode.INVALID_SHARE_SESSION_EPOCH
    assert worker.fetch().error_code == ErrorCode.NONE


def test_a_request_needs_a_group_and_a_short_member_id(queue):
    for fields in ({"group_id": None}, *({"member_id": each} for each in (None, "", "m" * 37))):
        response = queue.worker.fetch(share_session_epoch=0, **fields)
        assert response.error_code == ErrorCode.INVALID_REQUEST
        assert queue.worker.acknowledge(**fields) == ErrorCode.INVALID_REQUEST


@pytest.mark.parametrize("ending", ["acknowledge", "fetch", "disconnect"])
def test_the_end_of_a_session_releases_what_it_has_not_acknowledged(queue, ending):
    worker, other, ack = queue.add(2).worker, queue.another_worker(), batch(0, 0, ACCEPT)
    worker.take()
    other.fetch()
    other.connection.send(other.fetch_request(max_wait_ms=25_000))
    if ending == "acknowledge":
        assert worker.acknowledge(ack, share_session_epoch=-1) == ErrorCode.NONE
    elif ending == "fetch":
        assert answers_in(worker.fetch({0: [ack]}, share_session_epoch=-1))[0].error_code == 0
    else:
        assert worker.acknowledge(ack) == ErrorCode.NONE
        worker.close()
        worker.connection = queue.group.connect()
    assert acquired_in(other.connection.receive()) == [(1, 1, 2)]
    assert worker.fetch().error_code == ErrorCode.SHARE_SESSION_NOT_FOUND


def test_a_new_session_keeps_the_members_locks_when_the_old_connection_ends(queue):
    worker = queue.add(1).worker
    taken, old_connection = worker.take(), worker.connection
    worker.connection = queue.group.connect()
    assert acquired_in(worker.fetch(share_session_epoch=0)) == []
    old_connection.close()
    assert acquired_in(worker.fetch(max_wait_ms=50)) == []
    worker.settle(taken)


def test_a_forgotten_partition_is_no_longer_fetched(broker, open_queue):
    queue = open_queue(broker, partitions=2)
    queue.worker.fetch()
    queue.worker.fetch(
        forgotten_topics_data=[ForgottenTopic(topic_id=queue.topic.id, partitions=[0])]
    )
    queue.add(1).add(1, partition=1)
    assert [each.partition for each in queue.worker.take()] == [1]
    assert queue.worker.fetch().responses == []


def test_each_partition_that_cannot_be_fetched_has_its_error(queue):
    def error_of(topic, index):
        response = Worker(queue.group, topic, [index]).fetch(max_wait_ms=1000)
        return answers_in(response)[index].error_code

    assert error_of(Topic.unknown(), 0) == ErrorCode.UNKNOWN_TOPIC_ID
    assert error_of(queue.topic, 1) == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    assert error_of(queue.client.new_topic(), 0) == ErrorCode.UNKNOWN_SERVER_ERROR


def test_a_worker_over_its_fetch_quota_is_told_to_wait(queue, unique_name):
    worker, entity = queue.worker, {quotas.CLIENT: unique_name()}
    worker.connection.client_id = entity[quotas.CLIENT]
    for _ in range(3):
        queue.client.append(queue.topic, build(bytes(100_000)))
    quotas.set_quotas(queue.client, quotas.entry(entity, {quotas.FETCH_RATE: 1000}))
    responses = iter(lambda: worker.fetch(max_records=1, max_wait_ms=100), None)
    throttled = wait_until(lambda: (r := next(responses)).throttle_time_ms and r, "a throttle")
    assert (throttled.error_code, acquired_in(throttled)) == (0, [])
    quotas.set_quotas(queue.client, quotas.entry(entity, {quotas.FETCH_RATE: None}))


@pytest.mark.long
def test_sessions_beyond_the_limit_are_refused_until_one_ends(start_broker, open_queue):
    limits = {"group.share.max.share.sessions": 1, "group.share.max.size": 1}
    queue = open_queue(start_broker(PROMPT | limits))
    other = queue.another_worker()
    assert queue.worker.fetch().error_code == ErrorCode.NONE
    assert other.fetch(max_wait_ms=10).error_code == ErrorCode.SHARE_SESSION_LIMIT_REACHED
    queue.worker.close_session()
    assert other.fetch(share_session_epoch=0).error_code == ErrorCode.NONE
