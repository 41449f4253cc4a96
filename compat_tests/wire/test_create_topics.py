"""CreateTopics."""

import pytest

from harness.requests.client import Client, creatable, new_name, versions
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.create_topics import CreateTopicsRequest
from ottla.protocol.schema import ZERO_ID

TOPIC_SOURCE, DEFAULT_SOURCE = 1, 5
BY_HAND = {"partitions": -1, "replication_factor": -1}
BAD_ASSIGNMENT = ErrorCode.INVALID_REPLICA_ASSIGNMENT

REFUSALS = {
    "no partitions": ({"partitions": 0}, ErrorCode.INVALID_PARTITIONS),
    "negative partitions": ({"partitions": -2}, ErrorCode.INVALID_PARTITIONS),
    "no replicas": ({"replication_factor": 0}, ErrorCode.INVALID_REPLICATION_FACTOR),
    "negative replicas": ({"replication_factor": -2}, ErrorCode.INVALID_REPLICATION_FACTOR),
    "more replicas than brokers": ({"replication_factor": 2}, ErrorCode.INVALID_REPLICATION_FACTOR),
    "both counts wrong": (
        {"partitions": 0, "replication_factor": 0},
        ErrorCode.INVALID_REPLICATION_FACTOR,
    ),
    "assignment and partitions": (
        {"replication_factor": -1, "assignments": [(0, [1])]},
        ErrorCode.INVALID_REQUEST,
    ),
    "assignment and replicas": (
        {"partitions": -1, "assignments": [(0, [1])]},
        ErrorCode.INVALID_REQUEST,
    ),
    "partition assigned twice": ({**BY_HAND, "assignments": [(0, [1]), (0, [1])]}, BAD_ASSIGNMENT),
    "gap in the partitions": ({**BY_HAND, "assignments": [(0, [1]), (2, [1])]}, BAD_ASSIGNMENT),
    "no partition zero": ({**BY_HAND, "assignments": [(1, [1])]}, BAD_ASSIGNMENT),
    "no brokers": ({**BY_HAND, "assignments": [(0, [])]}, BAD_ASSIGNMENT),
    "unknown broker": ({**BY_HAND, "assignments": [(0, [7])]}, BAD_ASSIGNMENT),
    "broker twice": ({**BY_HAND, "assignments": [(0, [1, 1])]}, BAD_ASSIGNMENT),
    "unknown setting": ({"configs": {"no.such": 1}}, ErrorCode.INVALID_CONFIG),
    "bad setting": ({"configs": {"retention.ms": "soon"}}, ErrorCode.INVALID_CONFIG),
    "null setting": ({"configs": {"retention.ms": None}}, ErrorCode.INVALID_CONFIG),
    "bad setting and count": (
        {"partitions": 0, "configs": {"no.such": 1}},
        ErrorCode.INVALID_CONFIG,
    ),
}


def create(client, *topics, version=None, **fields):
    return client.call(CreateTopicsRequest(topics=list(topics), **fields), version).topics


def assert_not_created(client, name):
    client.new_topic()  # Metadata that shows this topic shows all that came before it.
    assert client.describe(name).partitions == []


@pytest.mark.parametrize("version", versions(0, 7, kafka_from=2))
def test_every_version_creates_a_topic(client, version):
    name = new_name()
    [result] = create(client, creatable(name, partitions=3), version=version)
    assert (result.name, result.error_code, result.topic_config_error_code) == (name, 0, 0)
    described = client.wait_for_topic(name)
    assert len(described.partitions) == 3
    if version >= 1:
        assert result.error_message is None
    if version >= 5:
        assert (result.num_partitions, result.replication_factor) == (3, 1)
    if version >= 7:
        assert result.topic_id == described.topic_id != ZERO_ID


def test_minus_one_means_the_brokers_default(client):
    [result] = create(client, creatable(new_name(), -1, -1))
    assert (result.error_code, result.num_partitions, result.replication_factor) == (0, 1, 1)


def test_replicas_can_be_assigned_by_hand_in_any_order(client):
    name = new_name()
    [result] = create(client, creatable(name, **BY_HAND, assignments=[(1, [1]), (0, [1])]))
    assert (result.error_code, result.num_partitions, result.replication_factor) == (0, 2, 1)
    assert [p.replica_nodes for p in client.wait_for_topic(name).partitions] == [[1], [1]]


def test_the_reply_lists_every_setting_in_name_order(client):
    [result] = create(client, creatable(new_name(), configs={"retention.ms": 12345}))
    settings = {
        c.name: (c.value, c.config_source, c.read_only, c.is_sensitive) for c in result.configs
    }
    assert list(settings) == sorted(settings)
    assert settings["retention.ms"] == ("12345", TOPIC_SOURCE, False, False)
    assert settings["cleanup.policy"] == ("delete", DEFAULT_SOURCE, False, False)
    assert settings["max.message.bytes"] == ("1048588", DEFAULT_SOURCE, False, False)


@pytest.mark.parametrize("validate_only", [False, True])
def test_each_topic_is_checked_by_itself(client, validate_only):
    stem, good = new_name(), new_name()
    names = {f"{stem}-{index}": fault for index, fault in enumerate(REFUSALS)}
    wanted = [creatable(name, **REFUSALS[fault][0]) for name, fault in names.items()]
    *refused, accepted = create(client, *wanted, creatable(good), validate_only=validate_only)
    assert {names[r.name]: r.error_code for r in refused} == {
        fault: error for fault, (_, error) in REFUSALS.items()
    }
    for result in refused:
        assert result.error_message
        assert (result.num_partitions, result.replication_factor) == (-1, -1)
        assert (result.topic_id, result.configs) == (ZERO_ID, [])
    assert (accepted.name, accepted.error_code) == (good, 0)
    client.new_topic()
    assert not any(client.describe(name).partitions for name in names)


def test_validate_only_answers_in_full_and_creates_nothing(client):
    name = new_name()
    [result] = create(client, creatable(name, partitions=2), validate_only=True)
    assert result.topic_id != ZERO_ID
    assert (result.error_code, result.num_partitions, result.replication_factor) == (0, 2, 1)
    assert result.configs
    assert_not_created(client, name)


@pytest.mark.parametrize("faults", [{}, {"partitions": 0}, {"configs": {"no.such": 1}}], ids=str)
def test_an_existing_topic_is_reported_before_any_other_fault(client, topic, faults):
    [result] = create(client, creatable(topic.name, **faults))
    assert result.error_code == ErrorCode.TOPIC_ALREADY_EXISTS
    assert result.error_message == f"Topic '{topic.name}' already exists."


@pytest.mark.parametrize("name", ["", ".", "..", "a/b", "a b", "é", "line\n", "x" * 250], ids=repr)
def test_an_illegal_name_is_refused(client, name):
    [result] = create(client, creatable(name))
    assert result.error_code == ErrorCode.INVALID_TOPIC_EXCEPTION


def test_the_longest_name_can_be_created_and_deleted(client):
    client.delete_topic(client.new_topic(name=f"...{new_name()}_-".ljust(249, "Z")))


def test_names_that_differ_only_by_dot_and_underscore_collide(client):
    stem = new_name()
    client.new_topic(name=f"{stem}.a_b")
    [result] = create(client, creatable(f"{stem}_a.b"))
    assert result.error_code == ErrorCode.INVALID_TOPIC_EXCEPTION
    assert f"collides with existing topic: {stem}.a_b" in result.error_message


def test_a_name_given_twice_is_refused_once(client):
    twice, once = new_name(), new_name()
    results = create(client, creatable(twice), creatable(once), creatable(twice, 2))
    assert [(r.name, r.error_code) for r in results] == [
        (once, 0),
        (twice, ErrorCode.INVALID_REQUEST),
    ]
    assert_not_created(client, twice)


def test_the_name_of_kafkas_metadata_log_is_reserved(client):
    [result] = create(client, creatable("__cluster_metadata"))
    assert result.error_code == ErrorCode.INVALID_REQUEST


@pytest.mark.parametrize("counts", [(10_001,), (2**31 - 1,), (6000, 1, 6000)], ids=str)
def test_too_many_partitions_fail_the_whole_request(client, counts):
    wanted = [creatable(new_name(), count) for count in counts]
    results = create(client, *wanted)
    assert [r.error_code for r in results] == [ErrorCode.POLICY_VIOLATION] * len(counts)
    assert_not_created(client, wanted[0].name)


@pytest.mark.differs("Kafka answers REQUEST_TIMED_OUT")
@pytest.mark.parametrize("timeout_ms", [0, -1])
def test_a_request_that_will_not_wait_still_creates_the_topic(client, timeout_ms):
    name = new_name()
    [result] = create(client, creatable(name), timeout_ms=timeout_ms)
    assert result.error_code == 0
    assert client.wait_for_topic(name).error_code == 0


@pytest.mark.differs("Kafka lets a client create its internal topics")
def test_only_the_broker_creates_internal_topics(start_broker):
    with Client(start_broker().address) as client:
        [result] = create(client, creatable("__transaction_state"))
    assert result.error_code == ErrorCode.INVALID_REQUEST


def test_the_offsets_topic_exists_like_any_other(client):
    [result] = create(client, creatable(client.offsets_topic().name))
    assert result.error_code == ErrorCode.TOPIC_ALREADY_EXISTS


@pytest.mark.differs("these settings have an effect in Kafka")
def test_a_setting_without_effect_is_accepted_with_a_warning(broker, client):
    name = client.new_topic({"preallocate": "true", "retention.ms": 5000}).name
    [warning] = [line for line in broker.output().splitlines() if f"{name} has settings" in line]
    assert "preallocate" in warning
    assert "retention.ms" not in warning
