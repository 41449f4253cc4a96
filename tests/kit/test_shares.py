"""The kit's faults for share groups and Streams groups."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from harness.commands import Ottla
from harness.groups import streams
from harness.groups.client import Group
from harness.groups.shares import PROMPT
from ottla._client.connection import parse_addresses
from ottla.protocol.errors import ErrorCode
from ottla.testing._sweep.cases import Case
from ottla.testing._sweep.watch import Watch
from tests.kit.inner import flowed, outcome, run_pytest

pytestmark = pytest.mark.long


@pytest.mark.kafka_config(PROMPT)
def test_a_refused_share_request_changes_nothing_and_its_session_goes_on(kafka_broker):
    kafka_broker.seed("jobs", ["a"])
    ottla = Ottla("-b", kafka_broker.bootstrap_servers)
    ottla("groups", "reset", "workers", "--share", "--topic", "jobs", "--to", "beginning")
    moved = kafka_broker.inject("ShareFetch", error="NOT_LEADER_OR_FOLLOWER", topic="jobs", times=2)
    spared = kafka_broker.inject("ShareAcknowledge", drop=True, topic="others")
    kafka_broker.inject("ShareAcknowledge", error="INVALID_RECORD_STATE", topic="jobs")
    first = ottla("consume", "jobs", "--share", "workers", "-n", 1)
    assert first.text == "a\n" and "1 printed record may be delivered again" in first.errors
    fetches = kafka_broker.requests("ShareFetch", topic="jobs")
    assert [each.fields["share_session_epoch"] for each in fetches[:3]] == [0, 1, 2]
    assert (moved.hits, spared.hits) == (2, 0)
    assert ottla("consume", "jobs", "--share", "workers", "--exit").text == "a\n"


def test_the_delays_can_be_set_though_a_broker_does_not_list_them(kafka_broker):
    ottla = Ottla("-b", kafka_broker.bootstrap_servers)
    delays = "share.redelivery.backoff.ms=10000", "share.deliver.at.timestamp.enable=true"
    assert "Set share.redelivery" in ottla("groups", "set", "g", *delays).text
    assert "number" in ottla.fails(1, "groups", "set", "h", "share.redelivery.backoff.ms=1s")
    misspelt = ottla.fails(4, "groups", "set", "h", delays[0], "share.isolation.levl=x")
    assert "Did you mean 'share.isolation.level'" in misspelt


def test_the_sweep_finds_work_that_is_not_safe_to_repeat(tmp_path):
    source = f"""
import pytest
from confluent_kafka import ShareConsumer

@pytest.mark.kafka_config({PROMPT})
@pytest.mark.kafka_faults(skip=["ShareFetch"])
def test_each_job_is_done_once(kafka_broker):
    kafka_broker.seed("jobs", ["a"])
    kafka_broker.configure_group("g", {{"share.auto.offset.reset": "earliest"}})
    worker, done = ShareConsumer(kafka_broker.client_settings() | {{"group.id": "g"}}), []
    worker.subscribe(["jobs"])
    while kafka_broker.committed_offsets("g") != {{("jobs", 0): 1}}:
        done += [each.value() for each in worker.poll(0.1)]
    worker.close()
    assert done == [b"a"]
"""
    output = run_pytest(tmp_path, source)
    assert outcome(output) == "1 failed"
    assert "fails under the fault ShareAcknowledge:1:lock-expires" in output
    assert "acknowledges 0 to 0 of partition 0" in output
    assert "make the work safe to repeat" in flowed(output)


@pytest.mark.kafka_config(streams.PROMPT)
def test_a_rebalance_of_the_sweep_drops_a_streams_member(kafka_broker):
    kafka_broker.create_topic("words")
    broker = SimpleNamespace(address=tuple(parse_addresses(kafka_broker.address(1))[0]))
    with closing(Group(broker, "app")) as group:
        shape = streams.topology(streams.subtopology("0", "words"))
        thread = streams.Thread(group, shape).join().wait_for(1)
        assert len(kafka_broker.requests("StreamsGroupHeartbeat", topic="words")) == 1
        watch = Watch(kafka_broker, Case.parse("OffsetCommit:1:rebalance"), None)
        assert group.commit("words", {0: 0}, **thread.identity()) == [ErrorCode.UNKNOWN_MEMBER_ID]
        watch.end()
