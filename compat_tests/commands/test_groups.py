"""`ottla groups`, and the lag that it reports."""

import contextlib
import time

import pytest
from confluent_kafka import Consumer, TopicPartition

from harness.commands import Ottla
from harness.topics import committed_offsets
from harness.waiting import wait_until
from ottla._client import groups
from ottla._client.client import Client
from ottla._client.lag import LagMeter

HOUR_MS = 3_600_000


def now_ms():
    return int(time.time() * 1000)


@pytest.fixture
def lag_at(ottla, unique_name):
    """Moves a group that has never had a member to an offset, and describes it."""
    group = unique_name()

    def describe(topic, offset):
        ottla("groups", "reset", group, "--topic", topic, "--to", offset, "--yes")
        return ottla.json("groups", "describe", group)

    return describe


def test_lag_counts_neither_markers_nor_aborted_records(new_topic, transact, lag_at):
    topic = new_topic()
    transactions = (["a", "b"], True), (["x"], False), (["c"], True), (["y"], False)
    transact(topic, *transactions, timestamp_ms=now_ms() - HOUR_MS)
    found = [lag_at(topic, offset) for offset in (0, 1, 2, 6)]
    assert [(each["lag"], each["lag_is_exact"]) for each in found] == [
        (lag, True) for lag in (3, 2, 1, 0)
    ]
    assert 3600 <= found[2]["lag_seconds"] < 3900
    assert found[3]["lag_seconds"] == 0
    assert found[3]["partitions"][0]["end_offset"] == 9


def test_records_held_back_by_an_open_transaction_are_lag(new_topic, transact, lag_at):
    topic = new_topic()
    transact(topic, (["a"], True), (["b", "c"], None), timestamp_ms=now_ms() - HOUR_MS)
    found = lag_at(topic, 1)
    assert found["lag"] == 2 and found["lag_seconds"] >= 3600


def test_lag_of_a_group_that_has_not_committed_is_unknown(ottla, broker, new_topic, unique_name):
    topic, group = new_topic(3), unique_name()
    for partition in (0, 1):
        ottla("produce", topic, "-p", partition, stdin=b"x\n" * 1500)
    settings = {"group.id": group, "enable.auto.commit": False}
    consumer = Consumer({"bootstrap.servers": broker.bootstrap_servers, **settings})
    with contextlib.closing(consumer):
        consumer.subscribe([topic])
        wait_until(lambda: consumer.poll(0.02) or consumer.assignment(), "an assignment", 60)
        found = ottla.json("groups", "describe", group)
        assert (found["lag"], found["lag_seconds"]) == (None, None)
        ends = [(each["end_offset"], each["lag"]) for each in found["partitions"]]
        assert ends == [(1500, None), (1500, None), (0, 0)]
        assert [group, "Stable", "1", "unknown", "-", "classic"] in ottla("groups", "list").rows

        for partition, shown in enumerate(["500+", "1000"]):
            consumer.commit(offsets=[TopicPartition(topic, partition, 1000)], asynchronous=False)
            assert [group, "Stable", "1", shown] in [r[:4] for r in ottla("groups", "list").rows]


def test_stopped_group_is_not_up_to_date_in_a_partition_it_never_read(
    ottla, new_topic, unique_name
):
    topic, group = new_topic(2), unique_name()
    ottla("groups", "reset", group, "--topic", topic, "-p", 0, "--to", "end")
    assert ottla.json("groups", "describe", group)["lag"] == 0
    ottla("produce", topic, "-p", 1, stdin=b"unread\n")
    assert ottla.json("groups", "describe", group)["lag"] is None


def test_lag_in_seconds_is_the_age_of_the_oldest_unread_record(ottla, new_topic, lag_at):
    topic = new_topic()
    ottla.write(topic, [{"timestamp": now_ms() - n * HOUR_MS, "value": ""} for n in (5, 4, 3)])
    found = lag_at(topic, 1)
    assert (found["lag"], round(found["lag_seconds"] / 3600)) == (2, 4)
    assert [found["name"], "Empty", "0", "2", "4h", "classic"] in ottla(
        "groups", "list", "--exact"
    ).rows
    ottla("topics", "trim", topic, "--before", 2, "--yes")
    row = [topic, "0", "1", "3", "1", "3h", "-"]
    assert row in ottla("groups", "describe", found["name"]).rows


def test_backlog_past_the_budget_is_estimated_and_marked(ottla, broker, new_topic, lag_at):
    topic = new_topic()
    for _ in range(3):
        ottla("produce", topic, stdin=b"%01000d\n" % 0 * 20)
    with Client(broker.bootstrap_servers) as client:
        found = groups.describe(client, LagMeter(1), lag_at(topic, 0)["name"])
    assert (found.lag, found.lag_is_exact) == (60, False)


def test_reset_moves_to_a_time_and_a_dry_run_moves_nothing(ottla, broker, new_topic, lag_at):
    topic = new_topic()
    ottla.write(topic, [{"timestamp": now_ms() - n * HOUR_MS, "value": ""} for n in (5, 3, 1)])
    group = lag_at(topic, "end")["name"]
    planned = ottla.json("groups", "reset", group, "--to", "4h", "--dry-run")
    assert planned == [{"topic": topic, "partition": 0, "old_offset": 3, "new_offset": 1}]
    assert "--yes" in ottla.fails(1, "groups", "reset", group, "--to", "4h")
    for time_as_number in (now_ms(), now_ms() // 1000, 20260131):
        assert "For a time" in ottla.fails(
            1, "groups", "reset", group, "--to", time_as_number, "-y"
        )
    assert committed_offsets(broker, group) == {(topic, 0): 3}
    ottla("groups", "reset", group, "--to", "4h", "--yes")
    assert committed_offsets(broker, group) == {(topic, 0): 1}
    assert "Did you mean" in ottla.fails(4, "groups", "describe", group[:-1])
    assert "--yes" in ottla.fails(1, "groups", "delete", group)
    ottla("groups", "delete", group, "--yes")
    ottla.fails(4, "groups", "describe", group)


def test_group_with_an_empty_name_is_listed_like_any_other(start_broker):
    ottla = Ottla("-b", start_broker().bootstrap_servers)
    ottla("produce", "t", stdin=b"a")
    ottla("groups", "reset", "", "--topic", "t", "--to", 0)
    assert ottla("groups", "list").rows[1][:4] == ["-", "Empty", "0", "1"]


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_members_are_shown_and_their_group_is_left_alone(
    ottla, broker, new_topic, unique_name, protocol
):
    topic, group = new_topic(2), unique_name() + "\x1b[31m"
    settings = {"group.id": group, "group.protocol": protocol, "client.id": "till"}
    consumer = Consumer({"bootstrap.servers": broker.bootstrap_servers, **settings})
    with contextlib.closing(consumer):
        consumer.subscribe([topic])
        wait_until(lambda: consumer.poll(0.02) or consumer.assignment(), "an assignment", 60)
        found = ottla.json("groups", "describe", group)
        [member] = found["members"]
        assert (found["protocol"], member["client_id"]) == (protocol, "till")
        assert member["assignment"] == [{"topic": topic, "partition": n} for n in (0, 1)]
        shown = ottla("groups", "describe", group).text + ottla("groups", "list").text
        assert "\x1b" not in shown and "till" in shown
        for command in (["reset", group, "--to", "end"], ["delete", group]):
            assert "Stop its consumers" in ottla.fails(1, "groups", *command, "--yes")
