"""The stored state of share partitions: how it merges, what it writes, and what fences it."""

import random

import pytest
import trio

from ottla.backup.share_state import restored_records
from ottla.broker.coordinators.runtime.future import Future
from ottla.broker.coordinators.shares.state.model import (
    ACKNOWLEDGED,
    ARCHIVED,
    ARCHIVING,
    AVAILABLE,
    NO_OFFSET,
    ShareKey,
    merged,
)
from ottla.broker.coordinators.shares.state.table import StateTable, Stored, to_records
from ottla.controller.model import commands
from ottla.controller.model.metadata import SHARE_STATE_TOPIC
from ottla.protocol.errors import ErrorCode
from ottla.protocol.records.batch import build_batch
from ottla.protocol.records.record import Record
from tests.replication.cluster import CONTROLLER, TOPIC, in_cluster, until

KEY = ShareKey("g", bytes(range(16)), 3)
FORWARD = [AVAILABLE, ARCHIVING, ARCHIVED, ACKNOWLEDGED]


def some_range(rng, span):
    first = rng.randrange(span)
    state = rng.choice(FORWARD)
    return first, first + rng.choice([0, 0, 1, 5]), state, rng.randint(1, 2), rng.choice([0, 99])


def loaded(log):
    """As from a compacted log."""
    latest, table = {}, StateTable()
    for key, value in log:
        latest.pop(key, None)
        latest[key] = value
    for key, value in latest.items():
        table.load(key, value)
    return table.get(KEY)


def test_each_record_gets_its_furthest_state_in_whatever_order_the_writes_come():
    rng = random.Random(1)
    for _ in range(300):
        changes, start = [some_range(rng, 25) for _ in range(8)], rng.randrange(-1, 10)
        by_offset = {}
        for first, last, *facts in sorted(changes, key=lambda r: (FORWARD.index(r[2]), *r[3:])):
            by_offset |= dict.fromkeys(range(max(first, start), last + 1), facts)
        ranges = merged(merged((), changes[:4], NO_OFFSET), changes[4:], start)
        flat = [(o, facts) for first, last, *facts in ranges for o in range(first, last + 1)]
        assert flat == sorted(by_offset.items())
        assert ranges == merged((), reversed(changes), start) == merged(ranges, changes, start)


def test_the_last_record_of_each_key_gives_the_state_through_reloads_and_deletions():
    rng, stored = random.Random(2), Stored(7, 1, 0)
    log = to_records(KEY, stored, 0)
    for step in range(400):
        stored = stored.after(step // 8, [some_range(rng, 150)])
        log += to_records(KEY, stored, 0)
        assert loaded(log)[:4] == stored[:4]
        if step % 17 == 0:
            stored = loaded(log)
    assert loaded(log + to_records(KEY, None, 0)) is None
    fresh = to_records(KEY, None, 0) + to_records(KEY, Stored(9, -1, 5), 0)
    assert loaded(log + fresh)[:4] == (9, -1, 5, [])


def test_a_small_change_to_a_scattered_state_is_a_small_write():
    stored = Stored(0, 0, 0, [(n, n, ACKNOWLEDGED, 1, 0) for n in range(1, 2000, 2)])
    [(_, snapshot)], written = to_records(KEY, stored, 0), 0
    for offset in range(0, 200, 2):
        stored = stored.after(0, [(offset, offset, AVAILABLE, 1, 0)])
        written += sum(len(value) for _, value in to_records(KEY, stored, 0))
    assert written / 100 < len(snapshot) / 20


def test_the_stored_records_keep_their_bytes():
    key = "0001 67 000102030405060708090a0b0c0d0e0f 00000003"
    snapshot = "0000 00000000 00000007 00000001 0000000000000002" + " 0000000000000009" * 2
    snapshot += " 02 0000000000000004 0000000000000005 02 0001 00 00"
    update = "0000 00000000 00000001 0000000000000003"
    update += " 02 0000000000000006 0000000000000006 00 0002 01 904e 08 0000000000000063 00"
    log = [(f"0000 {key}", snapshot), (f"0001 {key}", update)]
    stored = loaded([tuple(map(bytes.fromhex, record)) for record in log])
    assert stored[:4] == (7, 1, 3, [(4, 5, ACKNOWLEDGED, 1, 0), (6, 6, AVAILABLE, 2, 99)])


def test_a_restore_says_nothing_of_offsets_that_the_backup_lacks():
    def restored(stored, end_offsets):
        records = [Record(0, 0, *each) for each in to_records(KEY, stored, 0)]
        return loaded(restored_records([build_batch(records)], end_offsets, 0))

    stored = Stored(7, 4, 2, [(3, 6, ACKNOWLEDGED, 1, 0), (8, 9, ARCHIVED, 1, 0)])
    assert restored(stored, {KEY[1:]: 5})[:4] == (7, -1, 2, [(3, 4, ACKNOWLEDGED, 1, 0)])
    assert restored(stored, {KEY[1:]: 1})[2:4] == (1, [])
    assert restored(stored, {}) is None


class Leader:
    """Stands in for a share partition on one broker."""

    def __init__(self, cluster, node_id, leader_epoch=0):
        self.states = cluster[node_id].coordinators.share_states
        self.key = ShareKey("g", cluster[node_id].metadata.topics[TOPIC].topic_id, 0)
        self.leader_epoch, self.state_epoch = leader_epoch, None

    async def initialize(self):
        self.states.initialize("g", [self.key[1:]], done := Future())
        assert await done.wait() == ErrorCode.NONE
        return self

    async def read(self, *epoch_starts):
        self.states.read(self.key, self.leader_epoch, done := Future(), epoch_starts)
        state = await done.wait()
        self.state_epoch = state.state_epoch
        return state

    def write(self, start_offset, *ranges):
        epochs = self.leader_epoch, self.state_epoch
        self.states.write(self.key, *epochs, start_offset, ranges, done := Future())
        return done.wait()


async def create_topics(cluster, *state_replicas):
    await cluster.create(*state_replicas, topic=SHARE_STATE_TOPIC, cleanup_policy="compact")
    await cluster.create(1)


@in_cluster
async def test_a_confirmed_write_and_its_fence_outlive_the_coordinator(cluster):
    await create_topics(cluster, 2, 3)
    old, new = await Leader(cluster, 1).initialize(), Leader(cluster, CONTROLLER, 1)
    assert (await old.read()).start_offset == NO_OFFSET
    await cluster.cut_fetches(3)
    waiting = await cluster.begin(old.write, 2, (4, 5, ACKNOWLEDGED, 1, 0))
    assert not waiting
    cluster.release("Fetch", 3)
    await until(lambda: waiting)
    assert waiting == [ErrorCode.NONE]
    await new.read()

    await cluster.kill(2)
    assert await old.write(9) == ErrorCode.FENCED_LEADER_EPOCH
    assert (await old.read()).error == ErrorCode.FENCED_LEADER_EPOCH
    assert (await new.read())[2:] == (2, [(4, 5, ACKNOWLEDGED, 1, 0)])
    cluster.hold("ShareState", CONTROLLER)
    assert await new.write(9) == ErrorCode.COORDINATOR_NOT_AVAILABLE


@in_cluster
async def test_a_reset_fences_what_was_read_before_it_and_tells_the_leader(cluster):
    await create_topics(cluster, 2)
    leader, operator, told = await Leader(cluster, 1).initialize(), Leader(cluster, 2).states, []
    leader.states.on_reset = told.append
    await leader.read()
    assert await leader.write(8, (9, 9, ACKNOWLEDGED, 1, 0)) == ErrorCode.NONE
    await leader.initialize()
    assert (await leader.read()).start_offset == 8

    assert await operator.alter("g", {leader.key[1:]: 3}) == {leader.key[1:]: ErrorCode.NONE}
    assert await leader.write(10) == ErrorCode.FENCED_STATE_EPOCH
    assert (await leader.read())[2:] == (3, [])
    assert await operator.delete_topics("g", None) == {leader.key.topic_id}
    assert await leader.write(10) == ErrorCode.FENCED_STATE_EPOCH
    await leader.initialize()
    assert await leader.write(10) == ErrorCode.FENCED_STATE_EPOCH
    assert told == [leader.key] * 2


@in_cluster
async def test_offsets_that_a_later_leader_gave_to_other_records_are_not_done_with(cluster):
    await create_topics(cluster, 1)
    leader = await Leader(cluster, 1).initialize()
    await leader.read((0, 0))
    leader.leader_epoch = 1  # With the same leader, which need not read again.
    assert await leader.write(6, (8, 12, ARCHIVED, 0, 0)) == ErrorCode.NONE
    leader.leader_epoch = 3
    assert (await leader.read((0, 0), (1, 2), (2, 10), (3, 20)))[2:] == (
        6,
        [(8, 9, ARCHIVED, 0, 0)],
    )
    leader.leader_epoch = 4
    assert (await leader.read((1, 2), (4, 5)))[2:] == (5, [])


@in_cluster
async def test_the_writes_of_a_turn_are_one_record_and_a_deleted_topic_leaves_none(cluster):
    await create_topics(cluster, 1)
    leader, log = await Leader(cluster, 1).initialize(), cluster.replica(1, SHARE_STATE_TOPIC).log
    await leader.read()
    await cluster.write(1, *"abcdefghij")
    before = log.end_offset
    waits = [leader.write(1, (n, n, ACKNOWLEDGED, 1, 0)) for n in (2, 3, 7)]
    assert [await each for each in waits] == [ErrorCode.NONE] * 3
    assert log.end_offset == before + 1
    [found] = (await Leader(cluster, CONTROLLER).states.describe("g")).values()
    assert (found.start_offset, found.finished_count, found.end_offset) == (1, 3, 10)

    await cluster.command(commands.DeleteTopics({TOPIC: leader.key.topic_id}))
    await trio.sleep(1)
    assert await leader.states.describe("g") == {}
    assert await leader.write(5) == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION


@pytest.mark.long
@in_cluster
async def test_the_state_topic_gains_replicas_as_brokers_join(cluster):
    await cluster[CONTROLLER].controller.create_topic(TOPIC, assignment=[[CONTROLLER]])
    await cluster[CONTROLLER].controller.create_topic(SHARE_STATE_TOPIC, assignment=[[CONTROLLER]])
    await cluster.start(1, 2)
    await until(lambda: len(cluster.state(SHARE_STATE_TOPIC).isr) == 3, 600)
