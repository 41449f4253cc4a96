"""Describing, altering and deleting a share group's offsets, and finding their coordinator."""

import base64
import json

import pytest

from harness.groups.share_offsets import alter, delete, describe, progress
from harness.groups.shares import FROM_EARLIEST, PROMPT, REJECT, RELEASE, Worker, configure
from harness.java import java_command
from harness.processes import run
from harness.requests.batches import build
from harness.requests.client import Client, Topic
from harness.waiting import wait_until
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.find_coordinator import FindCoordinatorRequest
from ottla.protocol.schema import ZERO_ID

OK, UNKNOWN = ErrorCode.NONE, ErrorCode.UNKNOWN_TOPIC_OR_PARTITION


@pytest.fixture
def client(broker):
    with Client(broker.address) as connection:
        yield connection


@pytest.fixture
def topic(client):
    """Two partitions, of which the first has ten records."""
    topic = client.new_topic(partitions=2)
    client.append(topic, build(*(b"%d" % n for n in range(10))))
    return topic


def finish(worker):
    """Kafka keeps what it has read of the state until the last worker hangs up."""
    worker.close_session()
    worker.close()
    worker.leave()


def test_lag_counts_the_records_that_are_not_done_with(group, topic):
    configure(group, FROM_EARLIEST)
    worker = Worker(group, topic).join()
    assert progress(group, {topic.name: [0]}) == {(topic.name, 0): (-1, -1)}
    taken = worker.take()
    worker.settle(taken[:2] + taken[5:7])
    worker.settle(taken[8:9], REJECT)
    worker.settle(taken[2:3], RELEASE)
    expected = {(topic.name, 0): (2, 5), (topic.name, 1): (-1, -1)}
    wait_until(lambda: progress(group) == expected, "the lag")


def test_what_does_not_exist_has_no_offset_and_no_error(group, topic):
    assert describe(group) == []
    wanted = {"no-such-topic": [0], topic.name: [0, 1]}
    assert [each.topic_id for each in describe(group, wanted)] == [topic.id, ZERO_ID]
    assert list(progress(group, wanted).values()) == [(-1, -1)] * 3


@pytest.mark.differs("Kafka keeps trying to find it")
def test_a_partition_that_the_topic_lacks_has_no_offset(group, topic):
    assert progress(group, {topic.name: [7]}) == {(topic.name, 7): (-1, -1)}


def test_altering_creates_the_group_and_decides_where_it_starts(group, topic):
    assert alter(group, topic, {0: 7, 2: 0}) == [OK, UNKNOWN]
    assert alter(group, Topic.unknown(), {0: 0}) == [UNKNOWN]
    assert progress(group) == {(topic.name, 0): (7, 3)}
    assert [each.offset for each in Worker(group, topic).join().take()] == [7, 8, 9]


def test_altering_brings_back_accepted_records_but_only_in_an_empty_group(group, topic):
    configure(group, FROM_EARLIEST)
    worker = Worker(group, topic).join()
    worker.settle(worker.take())
    assert alter(group, topic, {0: 0}) == delete(group, topic) == ErrorCode.NON_EMPTY_GROUP
    finish(worker)
    assert alter(group, topic, {0: 8}) == [OK]
    assert [(d.offset, d.count) for d in Worker(group, topic).join().take()] == [(8, 1), (9, 1)]


def test_a_group_starts_afresh_with_a_topic_whose_offsets_were_deleted(group, topic, client):
    assert delete(group, topic) == ErrorCode.GROUP_ID_NOT_FOUND
    configure(group, FROM_EARLIEST)
    worker, unread, missing = Worker(group, topic).join(), client.new_topic(), Topic.unknown()
    worker.settle(worker.take())
    finish(worker)
    assert delete(group, unread, missing, topic) == [
        (topic.name, topic.id, OK),
        (unread.name, ZERO_ID, UNKNOWN),
        (missing.name, ZERO_ID, UNKNOWN),
    ]
    assert progress(group) == {}
    assert len(Worker(group, topic).join().take()) == 10


def test_deleting_the_group_deletes_its_offsets(group, topic):
    assert alter(group, topic, {0: 7}) == [OK]
    assert group.delete() == OK
    assert progress(group, {topic.name: [0]}) == {(topic.name, 0): (-1, -1)}


def test_another_kind_of_group_and_an_empty_id_are_refused(broker, open_group, group, topic):
    group.commit(topic.name, {0: 1})
    assert alter(group, topic, {0: 0}) == delete(group, topic) == ErrorCode.GROUP_ID_NOT_FOUND
    nameless = open_group(broker, "")
    assert alter(nameless, topic, {0: 0}) == delete(nameless, topic) == ErrorCode.INVALID_GROUP_ID


def test_a_share_key_finds_the_leader_of_the_internal_state_topic(client, topic):
    def find(key, version=6):
        request = FindCoordinatorRequest(key_type=2, coordinator_keys=[key])
        return client.call(request, version).coordinators[0]

    key = f"a:group:{base64.urlsafe_b64encode(topic.id).decode().rstrip('=')}:0"
    wait_until(lambda: find(key).node_id == 1, "a coordinator")
    assert client.describe("__share_group_state").is_internal
    assert find(key, 5).error_code == find("a:group").error_code == ErrorCode.INVALID_REQUEST


@pytest.mark.java
def test_progress_outlives_a_kill_in_records_that_kafkas_formatter_reads(start_broker, open_group):
    broker = start_broker(PROMPT)
    group = open_group(broker)
    with Client(broker.address) as client:
        topic = client.new_topic()
        client.append(topic, build(*[b"job"] * 10))
    configure(group, FROM_EARLIEST)
    worker = Worker(group, topic).join()
    taken = worker.take()
    worker.settle(taken[:2] + taken[5:7])
    broker.kill()
    broker.start()
    group.reconnect()
    assert [each.offset for each in Worker(group, topic).take()] == [2, 3, 4, 7, 8, 9]

    command = java_command(
        "org.apache.kafka.tools.consumer.ConsoleConsumer",
        *("--bootstrap-server", broker.bootstrap_servers, "--topic", "__share_group_state"),
        *("--partition", 0, "--offset", "earliest", "--max-messages", 1, "--formatter"),
        "org.apache.kafka.tools.consumer.group.share.ShareGroupStateMessageFormatter",
    )
    record = json.loads(run(command))
    assert record["key"]["data"]["groupId"] == group.name
    assert record["value"]["data"]["startOffset"] == -1
