"""A damaged replica gives way, and gets back what it lacks without giving up what it has."""

import contextlib
from types import SimpleNamespace

import pytest
import trio

from harness.requests import batches
from ottla.broker.log.files import DamagedLogError
from ottla.broker.log.segments.recent import RecentBatches
from ottla.protocol.errors import ErrorCode
from tests.log.rig import flip, replace_call
from tests.repair.test_records import repair
from tests.replication.cluster import in_cluster, until
from tests.replication.test_disk_faults import hold_syncs


async def write_three(cluster, *replicas):
    cluster.patch.setattr(RecentBatches, "span", lambda *_: None)
    await cluster.create(*replicas)
    for value in "abc":
        await cluster.write(replicas[0], value)


def segment_of(cluster, node_id):
    return min(cluster.folder(node_id).glob("t-0/*.log"))


def damage(cluster, node_id, offset):
    path = segment_of(cluster, node_id)
    flip(path, 8 * (path.stat().st_size // 3 * offset + 65))


@in_cluster
async def test_damaged_leader_gives_way_and_is_kept_out_of_sync_until_it_has_healed(cluster):
    await write_three(cluster, 1, 2)
    cluster.hold("ReadCopy", 1)
    damage(cluster, 1, 1)
    assert (await cluster.fetch(1, 1)).error_code == ErrorCode.KAFKA_STORAGE_ERROR
    await trio.sleep(2)
    await cluster.write(2, "d")
    await trio.sleep(2)
    assert (cluster.state().isr, cluster.replica(1).log.end_offset) == ((2,), 4)
    cluster.release("ReadCopy", 1)
    assert await cluster.converged() == list("abcd")


@in_cluster
async def test_follower_that_nobody_reads_finds_its_own_damage(cluster):
    await write_three(cluster, 1, 2)
    sound = segment_of(cluster, 2).read_bytes()
    damage(cluster, 2, 0)
    await until(lambda: segment_of(cluster, 2).read_bytes() == sound)
    assert await cluster.converged() == list("abc")


@in_cluster
async def test_last_replica_in_sync_heals_from_one_that_is_not(cluster):
    await write_three(cluster, 1, 2)
    await cluster.kill(2)
    damage(cluster, 1, 1)
    await cluster.write(1, "d")
    await cluster.fetch(1, 1)
    await trio.sleep(1)
    assert (await cluster.fetch(1, 1)).error_code == ErrorCode.CORRUPT_MESSAGE
    await cluster.cut_fetches(2)
    await cluster.start(2)
    await until(lambda: not cluster.replica(1).log.is_damaged)
    assert cluster.values(1) == list("abcd")


@in_cluster
async def test_damage_is_not_called_final_on_what_was_known_before_an_election(cluster):
    await write_three(cluster, 1, 2)
    await cluster.kill(2)
    damage(cluster, 1, 1)
    await cluster.fetch(1, 1)
    await trio.sleep(30)  # Healing now asks only every few seconds.
    assert (await cluster.fetch(1, 1)).error_code == ErrorCode.CORRUPT_MESSAGE
    replica = cluster.replica(1)
    replica.update(replica.state._replace(leader_epoch=replica.leader_epoch + 1), True)
    assert (await cluster.fetch(1, 1)).error_code == ErrorCode.KAFKA_STORAGE_ERROR
    await trio.sleep(6)
    assert (await cluster.fetch(1, 1)).error_code == ErrorCode.CORRUPT_MESSAGE


@in_cluster
async def test_another_history_is_no_copy(cluster):
    await write_three(cluster, 1, 2, 3)
    await cluster.cut_fetches(2, 3)
    await cluster.write(1, "x", acks=1)
    cluster.hold("Fetch", 1)
    await cluster.kill(1, 3)
    await cluster.write(2, "d")
    await cluster.start(1)
    path = segment_of(cluster, 2)
    flip(path, 8 * (path.stat().st_size - 3))
    await cluster.fetch(2, 3)
    await trio.sleep(10)
    assert cluster.values(1) == list("abcx")
    assert (await cluster.fetch(2, 3)).error_code == ErrorCode.CORRUPT_MESSAGE


@pytest.mark.parametrize("end", ["stop", "kill"])
@in_cluster
async def test_missing_segment_comes_back_and_moves_no_other_replicas_start(cluster, end):
    await cluster.create(1, 2, internal_segment_bytes=100)
    for value in "abc":
        await cluster.write(1, value)
    await getattr(cluster, end)(2)
    await getattr(cluster, end)(1)
    segment_of(cluster, 1).unlink()
    await cluster.start(1, 2)
    await until(lambda: not cluster.replica(1).log.is_damaged)
    assert await cluster.converged() == list("abc")


@in_cluster
async def test_damage_in_what_the_leader_never_had_is_cut_off(cluster):
    await write_three(cluster, 1, 2)
    await cluster.cut_fetches(2)
    await cluster.write(1, "x", acks=1)
    await trio.sleep(1)
    await cluster.kill(1)
    segment_of(cluster, 1).unlink()
    await cluster.write(2, "d")
    await cluster.start(1)
    assert await cluster.converged() == list("abcd")


def readable(cluster, node_id):
    log, values = cluster.replica(node_id).log, ""
    for offset in range(log.end_offset):
        with contextlib.suppress(DamagedLogError):
            data = log.read(offset, log.end_offset, 1, True, True)[0].read()
            values += "".join(record.value.decode() for record in batches.records_in(data))
    return values


@in_cluster
async def test_all_that_any_replica_has_is_copied_before_the_rest_is_given_up(cluster):
    await write_three(cluster, 1, 2)
    await cluster.stop(2)
    await cluster.stop(1)
    segment_of(cluster, 1).unlink()
    damage(cluster, 2, 1)
    await cluster.start(1, 2)
    await trio.sleep(20)
    assert readable(cluster, 1) == "ac"
    await cluster.stop(1)
    await repair(cluster, 1)
    await cluster.start(1)
    await until(lambda: len(cluster.state().isr) == 2 and not cluster.replica(2).log.is_damaged)
    assert readable(cluster, 1) == readable(cluster, 2) == "ac"


@in_cluster
async def test_replica_that_is_behind_gives_what_it_has_and_rejoins_after_the_repair(cluster):
    await write_three(cluster, 1, 2)
    await cluster.stop(2)
    await cluster.write(1, "d")
    await cluster.stop(1)
    segment_of(cluster, 1).unlink()
    await cluster.start(1, 2)
    await trio.sleep(20)
    await cluster.stop(1)
    await repair(cluster, 1)
    await cluster.start(1)
    await until(lambda: len(cluster.state().isr) == 2)
    await cluster.write(1, "e")
    assert readable(cluster, 1) == readable(cluster, 2) == "abce"


@in_cluster
async def test_healing_waits_for_room_and_does_not_fill_the_disk(cluster, caplog):
    await write_three(cluster, 1, 2)
    with cluster.patch.context() as patch:
        replace_call(patch, "usage", lambda _: SimpleNamespace(free=100))
        damage(cluster, 1, 1)
        await cluster.fetch(1, 1)
        await trio.sleep(30)
    assert caplog.text.count("no room to rebuild") == 1
    await until(lambda: not cluster.replica(1).log.is_damaged)


@pytest.mark.parametrize("held", [1, 2], ids=["leader", "follower"])
@in_cluster
async def test_acks_all_waits_for_the_sync_of_every_replica_in_sync(cluster, held):
    await cluster.create(1, 2)
    released = hold_syncs(cluster, held)
    answers = await cluster.begin(cluster.produce, 1, "a")
    await trio.sleep(1)
    assert not answers
    released.set()
    await until(lambda: answers)
    assert answers[0].error_code == ErrorCode.NONE


@in_cluster
async def test_weak_write_is_synced_within_a_second(cluster):
    await cluster.create(1)
    await cluster.write(1, "a", acks=1)
    assert cluster.replica(1).durability.synced_offset == 0
    await trio.sleep(0.9)
    assert cluster.replica(1).durability.synced_offset == 1
