"""The rules of Streams groups that need a clock, a failing log or many cases."""

import random
from collections import Counter

import pytest

from harness.groups.streams import as_set, owning, subtopology, topology
from ottla.broker.coordinators.groups.streams import assignor, rebalancer, requests
from ottla.broker.coordinators.groups.streams.assignor import Candidate
from ottla.broker.coordinators.groups.streams.kind import StreamsKind
from ottla.broker.coordinators.groups.streams.progress import Tasks
from ottla.broker.coordinators.groups.streams.topology import StatusCode, check_size, make_plan
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.streams_group_heartbeat import (
    CopartitionGroup,
    Endpoint,
    StreamsGroupHeartbeatRequest,
    TopicInfo,
)
from tests.groups.rig import GROUP, Rig, create_topic, grow_topic

SETTINGS = {"group_streams_num_standby_replicas": 1, "group_streams_initial_rebalance_delay_ms": 0}
SHAPE = topology(subtopology("0", "t", changelogs=["log"]), subtopology("1", "u"))
WIDE = topology(subtopology("0", "wide"))
DAY_MS = 86_400_000


class Thread:
    """It takes up a task at once, and gives one up only when it gets round to it."""

    def __init__(self, rig, name, process, shape=SHAPE, **fields):
        self.rig, self.name, self.process, self.shape = rig, name, process, shape
        self.fields, self.epoch = fields, 0
        self.told = self.has = Tasks()

    def send(self, **fields):
        usual = {"member_epoch": self.epoch, **owning(*self.has), **self.fields}
        if not self.epoch:
            usual |= {"topology": self.shape, "process_id": self.process}
            usual |= {"rebalance_timeout_ms": 20_000}
        request = StreamsGroupHeartbeatRequest(
            group_id=GROUP, member_id=self.name, **usual | fields
        )
        return self.rig.shard.kinds.of(StreamsKind).heartbeat(request, 1, "client", "/host")

    def beat(self, is_lost=False):
        try:
            response = self.send()
        except KafkaError as error:
            if error.code != ErrorCode.COORDINATOR_NOT_AVAILABLE:
                self.epoch, self.told, self.has = 0, Tasks(), Tasks()
            return None
        if not is_lost:
            self.epoch = response.member_epoch
            if response.active_tasks is not None:
                active, standby = as_set(response.active_tasks), as_set(response.standby_tasks)
                self.told = Tasks(frozenset(active), frozenset(standby))
                self.has = Tasks(self.has.active | active, (self.has.standby | standby) - active)
        return response

    def comply(self):
        self.has = self.told
        return self.beat()


def assign(*arguments):
    steps = assignor.assign(*arguments)
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value


def new_rig(**settings):
    rig = Rig(**SETTINGS | settings)
    create_topic(rig.metadata, "log")
    return rig


def check_owners(rig, threads):
    members = rig.group.members if rig.state else {}
    live = [each for each in threads if each.name in members]
    active = Counter(task for each in live for task in each.has.active)
    copies = Counter((each.process, task) for each in live for task in each.has.both)
    assert max([*active.values(), *copies.values()], default=1) == 1
    return active, copies


@pytest.mark.parametrize("seed", range(4))
def test_no_task_has_two_owners_and_the_group_settles(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(rebalancer, "_EFFORT_PER_TURN", 1)
    rng, rig, threads = random.Random(seed), new_rig(), []
    for number in range(250):
        event, thread = rng.random(), rng.choice(threads or [None])
        rig.append_error = ErrorCode.COORDINATOR_NOT_AVAILABLE if rng.random() < 0.05 else None
        if thread is None or (event < 0.1 and len(threads) < 6):
            threads.append(Thread(rig, str(number), rng.choice("pqr")))
        elif event < 0.14:
            threads.remove(thread)
        elif event < 0.16:
            rig.log[:] = [each for each in dict(rig.log).items() if each[1] is not None]
            rig.load(**SETTINGS)
        elif event < 0.17:
            grow_topic(rig.metadata, "u")
        elif event < 0.3:
            rig.advance(rng.choice([10, 100, 1000, 15_000]))
            for each in threads:
                if rig.state and each.name not in rig.group.members:
                    each.epoch, each.told, each.has = 0, Tasks(), Tasks()
        elif event < 0.6:
            thread.comply()
        else:
            thread.beat(is_lost=event > 0.9)
        check_owners(rig, threads)
    rig.append_error = None
    threads.append(Thread(rig, "last", "s"))
    for _ in range(16):
        for thread in threads:
            thread.comply()
        rig.advance(5000)
    active, copies = check_owners(rig, threads)
    assert (rig.state, len(active)) == ("Stable", 3 + len(rig.metadata.topics["u"].partitions))
    assert len(copies) == len(active) + 3 * (len(threads) > 1)


@pytest.mark.parametrize("seed", range(40))
def test_assignments_are_whole_balanced_and_sticky(seed):
    rng = random.Random(seed)
    tasks = [(name, index) for name in "012" for index in range(rng.randint(1, 9))]
    stateful, copies = [task for task in tasks if task[0] != "0"], rng.randint(0, 2)
    processes = {str(number): rng.choice("pqrs") for number in range(rng.randint(2, 9))}

    def assigned(before):
        members = [Candidate(m, p, before.get(m, Tasks())) for m, p in processes.items()]
        after = assign(members, tasks, stateful, copies)
        assert sorted(task for each in after.values() for task in each.active) == tasks
        counts = [len(each.active) for each in after.values()]
        assert max(counts) - min(counts) <= 1
        placed = [(processes[m], t) for m, each in after.items() for role in each for t in role]
        standbys = min(copies, len(set(processes.values())) - 1) * len(stateful)
        assert len(set(placed)) == len(placed) == len(tasks) + standbys
        return after

    first = assigned({})
    assert all(each.active == first[m].active for m, each in assigned(first).items())
    del processes["0"]
    assert all(each.active >= first[m].active for m, each in assigned(first).items())


def test_a_large_assignment_is_spread_over_turns_while_members_come_and_go():
    rig = new_rig(group_streams_initial_rebalance_delay_ms=10)
    create_topic(rig.metadata, "wide", 1500)
    first, leaver, late = (Thread(rig, name, name, WIDE) for name in "abc")
    first.beat()
    leaver.beat()
    rig.advance(10)
    assert [each.status_code for each in first.beat().status] == [StatusCode.ASSIGNMENT_DELAYED]
    assert not rig.group.targets
    leaver.send(member_epoch=-1)
    late.beat()
    rig.advance(100)
    assert (list(rig.group.targets), rig.state) == (["a"], "Assigning")


def test_an_assignment_under_way_ends_with_the_last_member_or_a_change_of_name(monkeypatch):
    monkeypatch.setattr(rebalancer, "_EFFORT_PER_TURN", 1)
    rig = new_rig()
    old, new = (Thread(rig, name, "p", instance_id="one") for name in ("old", "new"))
    old.beat()
    old.send(member_epoch=-2)
    new.beat()
    rig.advance(1000)
    new.beat()
    rig.advance(1000)
    assert len(new.beat() and new.has.active) == 6

    grow_topic(rig.metadata, "u")
    new.beat()
    new.send(member_epoch=-1)
    rig.shard.delete_group(GROUP)
    rig.advance(1000)
    assert rig.state is None


def test_tasks_need_room_before_they_are_assigned():
    def growth():
        request = StreamsGroupHeartbeatRequest(member_id="a", member_epoch=thread.epoch)
        return requests.growth(rig.group, request, "client", rig.metadata)

    rig = new_rig()
    thread = Thread(rig, "a", "p", WIDE)
    thread.beat()
    small = rig.group.size
    create_topic(rig.metadata, "wide", 900)
    assert growth() > 900 * 300
    rig.advance(500)
    thread.beat()
    assert (growth(), rig.group.target_of(rig.group.members["a"])) == (0, Tasks())
    assert rig.group.size > 900 * 300
    rig.load(**SETTINGS)
    assert growth() == 0
    thread.send(member_epoch=-1)
    assert rig.group.size < small


def test_a_subtopologys_id_is_short():
    with pytest.raises(KafkaError, match="at most 100 characters"):
        check_size(topology(subtopology("x" * 101, "t")))


def test_a_task_goes_to_its_standby_or_to_the_longest_state_on_disk():
    one, two = ("0", 0), ("0", 1)
    members = [
        Candidate("a", "a"),
        Candidate("b", "b", offsets={one: 5, two: 5}),
        Candidate("c", "c", offsets={one: 9, two: 9}),
        Candidate("d", "d", Tasks(standby=frozenset([one]))),
    ]
    targets = assign(members, [one, two], [], 0)
    assert (targets["d"].active, targets["c"].active) == ({one}, {two})


def test_standbys_go_to_other_racks():
    tasks = [("0", index) for index in range(60)]
    zones = {str(number): "x" if number < 50 else "y" for number in range(55)}
    members = [Candidate(m, m, racks=frozenset([("zone", zone)])) for m, zone in zones.items()]
    targets = assign(members, tasks, tasks, 1)
    for task in tasks:
        assert {zones[m] for m, each in targets.items() if task in each.both} == {"x", "y"}


def test_a_fixed_partition_count_binds_only_the_topics_that_are_joined_with_it():
    join = CopartitionGroup(repartition_source_topics=[0, 1])
    shape = topology(
        subtopology("0", reads=["a", "b"], copartition_groups=[join]),
        subtopology("1", reads=[TopicInfo(name="fixed", partitions=7)]),
        subtopology("2", reads=["first"], writes=["a"]),
        subtopology("3", "t", writes=["first", "fixed"]),
        subtopology("4", "u", writes=["b"]),
    )
    counts = make_plan(shape, {"t": 2, "u": 3}).partition_counts
    assert counts == {"a": 3, "b": 3, "first": 2, "fixed": 7}


def test_a_shutdown_does_not_reach_a_static_members_successor():
    rig = new_rig()
    old = Thread(rig, "old", "p", instance_id="one")
    old.beat()
    old.send(member_epoch=-2, shutdown_application=True)
    assert Thread(rig, "new", "p", instance_id="one").beat().status == []


def test_endpoints_are_sent_again_by_a_new_coordinator_and_for_a_new_partition():
    def partitions_told():
        response = thread.beat()
        thread.fields["endpoint_information_epoch"] = response.endpoint_information_epoch
        told = response.partitions_by_user_endpoint
        return told and {each.topic: len(each.partitions) for each in told[0].active_partitions}

    rig = new_rig()
    grow_topic(rig.metadata, "t")
    shape = topology(subtopology("0", "t", "u"))
    thread = Thread(rig, "a", "p", shape, user_endpoint=Endpoint(host="h", port=1))
    assert (partitions_told(), partitions_told()) == ({"t": 4, "u": 3}, None)
    rig.load(**SETTINGS)
    assert partitions_told() == {"t": 4, "u": 3}
    grow_topic(rig.metadata, "u")
    assert partitions_told() == {"t": 4, "u": 4}


def test_an_empty_group_expires_with_its_offsets_and_leaves_no_record():
    rig = new_rig(offsets_retention_check_interval_ms=DAY_MS)
    thread = Thread(rig, "a", "p")
    thread.beat()
    rig.commit("t", 5)
    thread.send(member_epoch=-1)
    rig.advance(6 * DAY_MS)
    assert rig.offsets() == {"t": 5}
    rig.advance(2 * DAY_MS)
    assert (rig.state, set(dict(rig.log).values())) == (None, {None})
