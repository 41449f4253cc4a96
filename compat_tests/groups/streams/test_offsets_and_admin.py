"""A Streams group's offsets, its change of protocol, and what administrators can do with it."""

import pytest

from compat_tests.groups.producer import Producer
from harness.groups.member import Consumer
from harness.groups.streams import PROMPT, Thread, describe, settle, subtopology, topology
from harness.java import java_command
from harness.processes import run
from harness.topics import create_topic
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.offset_fetch import OffsetFetchRequest, OffsetFetchRequestGroup
from ottla.protocol.messages.streams_group_heartbeat import Endpoint
from ottla.protocol.messages.streams_group_topology_description_update import (
    StreamsGroupTopologyDescriptionUpdateRequest,
)

OK, STALE, UNKNOWN = ErrorCode.NONE, ErrorCode.STALE_MEMBER_EPOCH, ErrorCode.UNKNOWN_MEMBER_ID


def test_an_older_epoch_commits_only_for_tasks_held_ever_since(group, source, stateless):
    first, second = settle(*(Thread(group, stateless).join() for _ in range(2)))
    (_, kept), (_, moved) = min(first.active), min(second.active)
    assert group.commit(source, {kept: 1}, **first.identity(2)) == [OK]
    assert group.commit(source, {moved: 2}, **second.identity()) == [OK]
    for identity in (first.identity(2), first.identity(4), second.identity(2)):
        assert group.commit(source, {moved: 9}, **identity) == [STALE]
    assert group.commit(source, {kept: 9}, 8, **first.identity()) == [ErrorCode.UNSUPPORTED_VERSION]
    assert group.commit(source, {kept: 9}) == [UNKNOWN]
    assert group.offsets() == {(source, kept): 1, (source, moved): 2}
    for epoch, error in ((3, OK), (2, STALE)):
        asked = OffsetFetchRequestGroup(group_id=group.name, member_id=first.id, member_epoch=epoch)
        assert group.call(OffsetFetchRequest(groups=[asked]), 9).groups[0].error_code == error


@pytest.mark.parametrize(("version", "refusal"), [(5, ErrorCode.ILLEGAL_GENERATION), (6, STALE)])
def test_a_transaction_cannot_commit_for_a_task_that_has_moved(
    group, source, stateless, version, refusal
):
    first, second = settle(*(Thread(group, stateless).join() for _ in range(2)))
    (_, kept), (_, moved) = min(first.active), min(second.active)
    producer = Producer(group, version)
    assert producer.send(source, {kept: 1}, **first.identity(2)) == [OK]
    assert producer.send(source, {moved: 9}, **first.identity(2)) == [refusal]
    second.leave()
    assert producer.send(source, {moved: 9}, **second.identity(3)) == [UNKNOWN]
    producer.end()
    assert group.offsets() == {(source, kept): 1}


def test_a_stopped_application_changes_protocol_and_keeps_its_offsets(group, source, stateless):
    [classic], thread = group.stabilize(group.member()), Thread(group, stateless)
    assert classic.commit(source, {0: 5}) == [OK]
    assert thread.try_join().error_code == ErrorCode.GROUP_ID_NOT_FOUND
    classic.leave()
    thread.join().wait_for(4)
    assert (group.listed().group_type, group.offsets()) == ("streams", {(source, 0): 5})
    assert group.member().try_join().error_code == ErrorCode.INCONSISTENT_GROUP_PROTOCOL
    assert Consumer(group, source).try_join().error_code == ErrorCode.GROUP_ID_NOT_FOUND
    thread.leave()
    [classic] = group.stabilize(group.member())
    assert (group.listed().group_type, group.offsets()) == ("classic", {(source, 0): 5})
    assert describe(group).error_code == ErrorCode.GROUP_ID_NOT_FOUND
    classic.leave()
    Thread(group, topology(subtopology("changed", source))).join().wait_for(4)


def test_only_an_empty_group_can_be_reset_or_deleted(group, source, stateless):
    thread = Thread(group, stateless).join()
    listed = group.listed(states_filter=["stable"], types_filter=["streams"])
    assert (listed.protocol_type, listed.group_state) == ("streams", "Stable")
    assert group.delete() == ErrorCode.NON_EMPTY_GROUP
    assert group.delete_offsets(source, 0) == (OK, {0: ErrorCode.GROUP_SUBSCRIBED_TO_TOPIC})
    thread.leave()
    assert group.commit(source, {0: 1, 1: 1}) == [OK, OK]
    assert group.delete_offsets(source, 0) == (OK, {0: OK})
    assert (group.delete(), group.listed(), group.offsets()) == (OK, None, {})


@pytest.mark.long
def test_a_group_outlasts_a_restart_in_the_middle_of_a_rebalance(start_broker, open_group):
    broker = start_broker(PROMPT | {"group.streams.num.standby.replicas": 1})
    create_topic(broker, "in", 4)
    group, shape = open_group(broker), topology(subtopology("0", "in", changelogs=["log"]))
    first = Thread(group, shape, user_endpoint=Endpoint(host="h", port=1)).join().wait_for(4)
    second, since = Thread(group, shape).join(), first.epoch
    first.beat()
    before = describe(group)
    broker.stop()
    broker.start()
    group.reconnect()
    second.acknowledge()
    after = describe(group)
    for described in (before, after):
        described.members.sort(key=lambda member: member.member_id)
    assert (after, second.active) == (before, set())
    settle(first, second)
    assert (first.standby, second.standby) == (second.active, first.active)
    assert group.commit("in", {min(first.active)[1]: 1}, **first.identity(since)) == [OK]
    unwanted = StreamsGroupTopologyDescriptionUpdateRequest(group_id=group.name, member_id=first.id)
    assert group.call(unwanted).error_code == ErrorCode.UNSUPPORTED_VERSION


@pytest.mark.java
def test_kafkas_tool_describes_resets_and_deletes_a_group(broker, group, source):
    def tool(*arguments):
        name = "org.apache.kafka.tools.streams.StreamsGroupCommand"
        where = "--bootstrap-server", broker.bootstrap_servers, "--group", group.name
        return run(java_command(name, *where, *arguments))

    changelog = f"{group.name}-store-changelog"
    thread = Thread(group, topology(subtopology("0", source, changelogs=[changelog])))
    thread.join().wait_for(4)
    assert group.commit(source, {0: 5}, **thread.identity()) == [OK]
    shown = tool("--describe", "--members", "--verbose")
    assert thread.id in shown
    assert "0:[0,1,2,3]" in shown
    thread.leave()
    tool("--reset-offsets", "--all-input-topics", "--to-earliest", "--execute")
    assert group.offsets()[source, 0] == 0
    assert "successful" in tool("--delete", "--delete-all-internal-topics")
    assert (group.listed(), group.topic_id(changelog)) == (None, bytes(16))
