"""The commands on share groups and Streams groups."""

from contextlib import closing

import pytest
from confluent_kafka import Producer

from compat_tests.conftest import running_broker
from harness.groups import streams
from harness.groups.client import Group
from harness.groups.shares import PROMPT, REJECT, Worker
from harness.groups.streams import Thread, settle, subtopology, topology
from harness.requests.client import Client
from harness.waiting import wait_until
from ottla.protocol.messages.share_fetch import RECORD_LIMIT


@pytest.fixture(scope="module")
def broker(pytestconfig, tmp_path_factory):
    settings = PROMPT | streams.PROMPT
    with running_broker(pytestconfig, tmp_path_factory.mktemp("broker"), settings) as running:
        yield running


def reject_the_first(broker, topic):
    with closing(Group(broker, "workers")) as group, closing(Worker(group, topic)) as worker:
        worker.settle(worker.join().take(max_records=1, share_acquire_mode=RECORD_LIMIT), REJECT)
        worker.close_session()
        worker.leave()


@pytest.mark.long
def test_records_are_worked_on_given_up_sent_back_and_repeated(broker, ottla):
    work = "consume", "jobs", "--share", "workers"
    with Client(broker.address) as client:
        topic = client.new_topic(name="jobs")
    ottla("topics", "create", "dlq.jobs", "-c", "errors.deadletterqueue.group.enable=true")
    ottla("groups", "set", "workers", "errors.deadletterqueue.topic.name=dlq.jobs")
    producer = Producer({"bootstrap.servers": broker.bootstrap_servers, "transactional.id": "p"})
    producer.init_transactions(60)
    for values in (["poison", "a"], ["b", "c"]):
        producer.begin_transaction()
        for value in values:
            producer.produce("jobs", value, "key", headers={"trace": value})
        producer.commit_transaction(60)
    ottla("groups", "reset", "workers", "--share", "--topic", "jobs", "--to", "beginning")

    def lag():
        return ottla.json("groups", "describe", "workers")["lag"]

    wait_until(lambda: lag() == 4, "the lag, without the markers", 60)
    reject_the_first(broker, topic)
    assert ottla(*work, "-n", 2).text == "a\nb\n"
    assert ottla(*work, "--exit").text == "c\n"
    assert lag() == 0

    wait_until(lambda: ottla.json("groups", "redrive", "workers", "--dry-run"), "the letter", 60)
    assert [ottla.json("groups", "redrive", "workers", "--yes") for _ in range(2)][1] == []
    again = ottla(*work, "--exit", "-f", "{key} {value} {headers}")
    assert again.text == "key poison trace=poison\n"

    ottla("groups", "reset", "workers", "--to", 4, "--yes")
    assert ottla(*work, "--exit").text == "c\npoison\n"
    ottla("groups", "delete", "workers", "--yes")
    ottla.fails(4, "groups", "describe", "workers")


def test_a_dead_letter_topic_that_takes_no_letters_is_pointed_out(ottla):
    def advice(topic):
        return ottla("groups", "set", "g", f"errors.deadletterqueue.topic.name={topic}").errors

    enable = "errors.deadletterqueue.group.enable=true"
    ottla("topics", "create", "dlq.closed")
    ottla("topics", "create", "dlq.open", "-c", enable)
    ottla("topics", "create", "dead", "-c", enable)
    assert f"Create it, with {enable}" in advice("dlq.missing")
    assert f"Set {enable} on it" in advice("dlq.closed")
    assert "must start with 'dlq.'" in advice("dead")
    assert not advice("dlq.open")


@pytest.mark.long
def test_a_streams_group_shows_its_tasks_and_lag_and_moves_once_stopped(broker, ottla):
    ottla("topics", "create", "words", "-p", 2)
    ottla("topics", "create", "rare", "-p", 1)
    ottla("produce", "words", "-p", 0, stdin=b"a\nb\nc\n")
    ottla("groups", "set", "counter", "streams.num.standby.replicas=1")
    shape = topology(subtopology("0", "words", "rare", changelogs=["counter-changelog"]))
    with closing(Group(broker, "counter")) as group:
        threads = [Thread(group, shape).join() for _ in range(2)]
        wait_until(lambda: all(each.standby for each in settle(*threads)), "standbys", 60)
        found = ottla.json("groups", "describe", "counter")
        assert (found["protocol"], found["state"]) == ("streams", "Stable")
        tasks = sorted((m["tasks"]["active"], m["tasks"]["standby"]) for m in found["members"])
        assert tasks == [(["0_0"], ["0_1"]), (["0_1"], ["0_0"])]
        read = [(each["topic"], each["partition"]) for each in found["partitions"]]
        assert read == [("rare", 0), ("words", 0), ("words", 1)]
        assert ["0_0", "0_1", "-"] in [r[-3:] for r in ottla("groups", "describe", "counter").rows]
        moving = "groups", "reset", "counter", "--topic", "words", "--to", 1, "--yes"
        assert "2 members" in ottla.fails(1, *moving)
        for each in threads:
            each.leave()
    ottla(*moving)
    listed = [(*row[:4], row[-1]) for row in ottla("groups", "list").rows]
    assert ("counter", "Empty", "0", "2", "streams") in listed
    ottla("groups", "delete", "counter", "--yes")
    ottla.fails(4, "groups", "describe", "counter")
