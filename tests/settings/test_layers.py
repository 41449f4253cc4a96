import pytest

from ottla.broker.settings import (
    BrokerSettings,
    ConfigSource,
    TopicSettings,
    describe_broker,
    describe_topic,
    inert_broker_settings,
    inert_topic_settings,
    validate_topic_overrides,
)
from ottla.protocol.errors import ErrorCode, KafkaError


def by_name(entries):
    return {entry.name: entry for entry in entries}


def test_broker_defaults_agree_with_the_topic_declarations():
    assert BrokerSettings().for_topic({}) == TopicSettings()


@pytest.mark.parametrize(
    ("given", "retention_ms"),
    [
        ({"log.retention.hours": "2"}, 7_200_000),
        ({"log.retention.hours": "2", "log.retention.minutes": "3"}, 180_000),
        ({"log.retention.minutes": "3", "log.retention.ms": "4"}, 4),
        ({"log.retention.hours": "-1"}, -1),
    ],
)
def test_the_finest_unit_wins(given, retention_ms):
    assert BrokerSettings(given).for_topic({}).retention_ms == retention_ms


def test_each_layer_beats_the_one_below_and_can_be_taken_away():
    static = BrokerSettings({"message.max.bytes": "1"})
    cluster = static.with_dynamic({"message.max.bytes": "2"}, {})
    own = cluster.with_dynamic({"message.max.bytes": "2"}, {"message.max.bytes": "3"})
    assert [s.for_topic({}).max_message_bytes for s in (static, cluster, own)] == [1, 2, 3]
    assert own.for_topic({"max.message.bytes": "4"}).max_message_bytes == 4
    assert own.with_dynamic({}, {}) == static


def test_topics_without_overrides_share_one_immutable_object():
    settings = BrokerSettings()
    assert settings.for_topic({}) is settings.for_topic({})
    with pytest.raises(AttributeError, match="immutable"):
        settings.for_topic({}).retention_ms = 1
    with pytest.raises(AttributeError, match="immutable"):
        settings.node_id = 2


def test_internal_segment_bytes_has_no_minimum_and_wins():
    overrides = validate_topic_overrides(
        {"internal.segment.bytes": "9", "segment.bytes": "2000000"}
    )
    assert BrokerSettings().for_topic(overrides).segment_bytes == 9


def test_bad_stored_topic_values_fall_back_with_one_warning_each(caplog):
    settings = BrokerSettings({"log.retention.ms": "5"})
    stored = {"retention.ms": "soon", "old.setting": "1", "flush.ms": "7"}
    for _ in range(3):
        topic = settings.for_topic(stored)
    assert (topic.retention_ms, topic.flush_ms) == (5, 7)
    assert len(caplog.messages) == 2
    described = by_name(describe_topic(settings, stored))
    assert described["retention.ms"][1:3] == ("5", ConfigSource.STATIC_BROKER_CONFIG)
    assert (described["old.setting"].value, described["old.setting"].is_sensitive) == (None, True)


def test_bad_or_read_only_stored_broker_values_are_ignored(caplog):
    stored = {"message.max.bytes": "big", "num.partitions": "9"}
    assert BrokerSettings().with_dynamic({}, stored) == BrokerSettings()
    assert len(caplog.messages) == 2


def test_a_stored_secret_is_not_described():
    settings = BrokerSettings().with_dynamic({}, {"listener.name.a.ssl.key.password": "hunter2"})
    assert "hunter2" not in repr(describe_broker(settings))


def test_both_spellings_are_described_as_set():
    described = by_name(describe_broker(BrokerSettings({"broker.id": "7", "log.dir": "/k"})))
    assert described["node.id"][1:3] == ("7", ConfigSource.STATIC_BROKER_CONFIG)
    assert described["log.dirs"][1:3] == ("/k", ConfigSource.STATIC_BROKER_CONFIG)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"retention.ms": None}, "Null value not supported for topic configs: retention.ms"),
        (
            {"retenton.ms": "1"},
            "Unknown topic config name: retenton.ms (did you mean retention.ms?)",
        ),
        ({"message.max.bytes": "1"}, "(did you mean max.message.bytes?)"),
        ({"retention.ms": "1_000"}, "Invalid value 1_000 for configuration retention.ms"),
        ({"compression.gzip.level": "0"}, "from 1 to 9, or -1"),
        ({"leader.replication.throttled.replicas": "0:1," * 9000}, "longer than 32767 bytes"),
    ],
)
def test_a_refused_override_names_the_cause(overrides, message):
    with pytest.raises(KafkaError) as caught:
        validate_topic_overrides(overrides)
    assert caught.value.code == ErrorCode.INVALID_CONFIG
    assert message in caught.value.message


def test_settings_without_effect_say_so():
    overrides = {"retention.ms": "1", "preallocate": "true", "cleanup.policy": "compact,delete"}
    assert inert_topic_settings(overrides) == ["preallocate"]
    assert inert_broker_settings({"log.roll.ms": "1", "num.io.threads": "2"}) == ["num.io.threads"]
    described = by_name(describe_topic(BrokerSettings(), {}))
    assert "no effect" in described["preallocate"].documentation
    assert "no effect" not in described["retention.ms"].documentation
