"""Members come and go, and tasks move between them."""

import pytest

from harness.groups.streams import Thread, as_set, describe, owning, settle
from harness.waiting import wait_until
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.streams_group_heartbeat import Endpoint, KeyValue, TaskOffset

SHUTDOWN, DELAYED, MISSING_TAGS = 4, 5, 6
ALL = {("0", index) for index in range(4)}
ONE_STANDBY = {"streams.num.standby.replicas": "1"}


@pytest.mark.parametrize("version", [0, 1])
def test_a_lone_member_gets_every_task_and_is_described(group, source, stateless, version):
    tags, offsets = [KeyValue(key="zone", value="a")], [TaskOffset(subtopology_id="0", offset=7)]
    thread = Thread(group, stateless, rack_id="r", client_tags=tags, task_offsets=offsets)
    thread.join(version)
    assert (thread.epoch, thread.active, thread.standby, thread.statuses) == (2, ALL, set(), {})
    quiet = thread.beat(version, task_offsets=offsets)
    assert (quiet.active_tasks, quiet.partitions_by_user_endpoint) == (None, None)
    assert (quiet.heartbeat_interval_ms, quiet.task_offset_interval_ms) == (100, 60_000)
    assert quiet.acceptable_recovery_lag == (10_000 if version else -1)
    described = describe(group, version)
    [member], [part] = described.members, described.topology.subtopologies
    assert (described.group_state, described.group_epoch) == ("Stable", 2)
    assert described.assignor_name == ("sticky" if version else None)
    assert (part.subtopology_id, part.source_topics) == ("0", [source])
    assert (member.rack_id, member.process_id, member.client_tags) == ("r", thread.id, tags)
    assert (member.task_offsets, member.assignment) == (offsets, member.target_assignment)
    assert as_set(member.assignment.active_tasks) == ALL


def test_a_task_moves_only_once_its_owner_has_given_it_up(group, stateless):
    first, second = Thread(group, stateless).join(), Thread(group, stateless).join()
    first.beat()
    assert (first.epoch, len(first.active), second.epoch, second.active) == (2, 2, 3, set())
    first.beat(**owning(ALL))
    second.acknowledge()
    assert (second.active, describe(group).group_state) == (set(), "Reconciling")
    first.acknowledge()
    second.acknowledge()
    assert (first.epoch, second.active) == (3, ALL - first.active)
    second.leave()
    first.wait_for(4)


@pytest.mark.differs("Kafka sends an assignment only once")
def test_a_member_that_missed_a_reply_is_told_again(group, stateless):
    first, _ = Thread(group, stateless).join(), Thread(group, stateless).join()
    first.send()
    first.acknowledge()
    assert len(first.active) == 2


def test_standbys_live_in_other_processes_and_take_over(group, stateful, configure):
    configure(ONE_STANDBY)
    twins = [Thread(group, stateful, process_id="shared").join() for _ in range(2)]
    assert [thread.standby for thread in settle(*twins)] == [set(), set()]
    other = Thread(group, stateful).join()
    settle(*twins, other)
    assert other.standby == ALL - other.active == twins[0].active | twins[1].active
    assert twins[0].standby | twins[1].standby == other.active
    for thread in twins:
        thread.leave()
    other.beat()
    assert (other.active, other.standby) == (ALL, set())


def test_a_change_of_the_number_of_standbys_reaches_a_running_group(group, stateful, configure):
    first, second = settle(*(Thread(group, stateful).join() for _ in range(2)))
    configure(ONE_STANDBY)
    first.wait_until(lambda: first.standby == second.active, "its standbys")


def test_a_wrong_epoch_or_request_changes_nothing(group, stateless):
    thread = Thread(group, stateless)
    assert thread.send(member_epoch=1).error_code == ErrorCode.GROUP_ID_NOT_FOUND
    thread.join()
    before = describe(group)
    invalid = [
        {"member_id": ""},
        {"rack_id": " "},
        {"member_epoch": -2},
        {"member_epoch": -3},
        {"member_epoch": 0, **owning()},
        {"topology": stateless},
        {"active_tasks": []},
        owning([("0", 4)]) | {"rack_id": "new"},
        owning([], [("9", 0)]),
    ]
    for fields in invalid:
        assert thread.send(**fields).error_code == ErrorCode.INVALID_REQUEST, fields
    for fields in ({"rebalance_timeout_ms": -1}, owning(ALL), {"topology": None}):
        assert thread.try_join(**fields).error_code == ErrorCode.INVALID_REQUEST, fields
    for epoch in (1, 3):
        assert thread.send(member_epoch=epoch).error_code == ErrorCode.FENCED_MEMBER_EPOCH
    for epoch in (2, -1):
        response = thread.send(member_id="stranger", member_epoch=epoch)
        assert response.error_code == ErrorCode.UNKNOWN_MEMBER_ID
    assert describe(group) == before


def test_the_previous_epoch_will_do_after_a_lost_reply(group, stateless):
    thread = Thread(group, stateless).join()
    assert thread.send(rack_id="moved").member_epoch == 3
    assert thread.send().error_code == ErrorCode.FENCED_MEMBER_EPOCH
    assert thread.acknowledge().member_epoch == 3


def test_a_full_group_takes_no_newcomer(group, stateless):
    threads = [Thread(group, stateless).join() for _ in range(4)]
    assert Thread(group, stateless).try_join().error_code == ErrorCode.GROUP_MAX_SIZE_REACHED
    threads[0].join()


def test_a_member_that_keeps_its_tasks_too_long_is_dropped(group, stateless):
    slow = Thread(group, stateless, rebalance_timeout_ms=50).join()
    other = Thread(group, stateless).join()
    slow.beat()
    other.wait_for(4)
    assert slow.send().error_code == ErrorCode.UNKNOWN_MEMBER_ID


def test_a_silent_member_is_dropped(group, stateless, configure):
    configure({"streams.session.timeout.ms": "200"})
    Thread(group, stateless).join()
    wait_until(lambda: describe(group).group_state == "Empty", "the session to end")


def test_an_empty_group_waits_for_more_members(group, stateless, configure):
    configure({"streams.initial.rebalance.delay.ms": "100"})
    thread = Thread(group, stateless).join()
    assert (list(thread.statuses), thread.active, thread.epoch) == ([DELAYED], set(), 1)
    assert thread.wait_for(4).statuses == {}


def test_assignments_keep_their_distance(group, stateless, configure):
    configure({"streams.assignment.interval.ms": "15000"})
    first, second = Thread(group, stateless).join(), Thread(group, stateless).join()
    assert (first.active, list(second.statuses)) == (ALL, [DELAYED])
    assert describe(group).group_state == "Assigning"


def test_a_static_members_tasks_wait_for_its_successor(group, stateless):
    same = {"instance_id": "one", "process_id": "kept"}
    old, other = settle(Thread(group, stateless, **same).join(), Thread(group, stateless).join())
    new, epoch = Thread(group, stateless, **same), old.epoch
    assert new.try_join().error_code == ErrorCode.UNRELEASED_INSTANCE_ID
    old.leave(-2)
    assert other.acknowledge().active_tasks is None
    assert (new.join().active, new.epoch, describe(group).group_epoch) == (old.active, epoch, epoch)
    assert old.send(member_epoch=epoch).error_code == ErrorCode.FENCED_INSTANCE_ID
    new.leave()
    other.wait_for(4)


def test_members_learn_which_endpoint_has_which_partitions(group, source, stateful, configure):
    def indexes(topics):
        assert {each.topic for each in topics} == {source}
        return {("0", index) for each in topics for index in each.partitions}

    configure(ONE_STANDBY)
    threads = {p: Thread(group, stateful, user_endpoint=Endpoint(host="h", port=p)) for p in (1, 2)}
    for thread in settle(*(thread.join() for thread in threads.values())):
        thread.beat()
        for port, owner in threads.items():
            assert indexes(thread.endpoints[port].active_partitions) == owner.active
            assert indexes(thread.endpoints[port].standby_partitions) == owner.standby
        assert thread.beat().partitions_by_user_endpoint is None
    threads[2].leave()
    assert list(threads[1].wait_for(4).endpoints) == [1]


def test_a_shutdown_reaches_every_member_and_ends_with_the_last(group, stateless):
    failing, other = Thread(group, stateless).join(), Thread(group, stateless).join()
    failing.leave(shutdown_application=True)
    other.beat()
    assert failing.id in other.statuses[SHUTDOWN]
    other.leave()
    assert Thread(group, stateless).join().statuses == {}


def test_a_member_is_told_of_the_tags_that_it_lacks(group, stateless, configure):
    configure({"streams.rack.aware.assignment.tags": "zone"})
    thread = Thread(group, stateless).join()
    assert "zone" in thread.statuses[MISSING_TAGS]
    assert thread.beat(0).status == []
    assert thread.beat(client_tags=[KeyValue(key="zone", value="a")]).status == []
