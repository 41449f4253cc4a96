"""What followers copy and undo, and what their fetches count for."""

import errno
import os

import trio

from harness.requests import batches
from ottla.broker.log.syncing.durability import Durability
from ottla.controller.model.commands import DeleteTopics
from ottla.controller.znodes import layout as znodes
from ottla.protocol.errors import ErrorCode
from tests.log.rig import path_of, replace_writes
from tests.replication.cluster import TOPIC, in_cluster, until


def sequence(number):
    return {"producer_id": 7, "producer_epoch": 0, "base_sequence": number}


@in_cluster
async def test_follower_truncates_to_the_epoch_end_not_the_high_watermark(cluster):
    await cluster.create(1, 2, 3)
    await cluster.write(1, "acknowledged")
    cluster.hold("Fetch reply", 2, 3)
    await trio.sleep(1)
    assert cluster.replica(3).high_watermark == 0
    cluster.hold("Fetch", 3)
    await cluster.kill(1)
    await cluster.kill(2)
    assert cluster.state().leader == 3
    assert cluster.values(3) == ["acknowledged"]


@in_cluster
async def test_follower_drops_only_the_tail_that_its_leader_lacks(cluster):
    await cluster.create(1, 2)
    await cluster.write(1, "a")
    await cluster.cut_fetches(2)
    await cluster.write(1, "lost", acks=1)
    await cluster.kill(1)
    cluster.release("Fetch", 2)
    await cluster.write(2, "b")
    cluster.sent.clear()
    await cluster.start(1)
    assert await cluster.converged() == ["a", "b"]
    asked = [r for kind, sender, r in cluster.sent if (kind, sender) == ("Fetch", 1) and r.topics]
    assert min(request.topics[0].partitions[0].fetch_offset for request in asked) == 1


@in_cluster
async def test_truncation_repeats_until_both_sides_agree(cluster):
    """The two logs take turns, so that neither has any epoch of the other's."""
    await cluster.create(1, 2, unclean_leader_election_enable="true")
    await cluster.cut_fetches(1, 2)
    for turn, (leader, other) in enumerate([(1, 2), (2, 1), (1, 2), (2, 1)]):
        if leader not in cluster.nodes:
            await cluster.start(leader)
        if other in cluster.nodes:
            await cluster.kill(other)
        await cluster.write(leader, f"turn {turn}", acks=1)
    cluster.release("Fetch", 1, 2)
    await cluster.start(1)
    assert await cluster.converged() == ["turn 1", "turn 3"]


@in_cluster
async def test_follower_drops_an_epoch_that_its_leader_never_had_though_its_log_is_shorter(cluster):
    await cluster.create(1, 2, unclean_leader_election_enable="true")
    await cluster.write(1, "a")
    await cluster.kill(2)
    await cluster.write(1, "b", "c")
    await cluster.kill(1)
    await cluster.start(2)
    await cluster.write(2, "x")
    await cluster.kill(2)
    await cluster.start(1, 2)
    assert await cluster.converged() == ["a", "b", "c"]


@in_cluster
async def test_follower_truncates_to_its_own_end_of_an_epoch_if_that_comes_first(cluster):
    await cluster.create(1, 2, 3)
    await cluster.write(1, "a")
    await cluster.cut_fetches(2)
    await cluster.write(1, "b", acks=1)
    await cluster.cut_fetches(3)
    await cluster.kill(1)
    for value in "xy":
        await cluster.write(2, value, acks=1)
    await cluster.kill(2)
    await cluster.write(3, "c")
    cluster.release("Fetch", 2, 3)
    await cluster.start(1, 2)
    assert await cluster.converged() == ["a", "b", "c"]


@in_cluster
async def test_fetch_in_another_epoch_is_no_progress(cluster):
    await cluster.create(1, 2, 3, write_caching="true")
    await cluster.kill(1)
    await cluster.cut_fetches(3)
    await cluster.write(2, "a", acks=1)
    for epoch, code in [(0, 74), (2, 75), (-1, 0)]:
        answer = await cluster.fetch(2, 1, follower=3, current_leader_epoch=epoch)
        assert (answer.error_code, cluster.replica(2).high_watermark) == (code, 0)
    await cluster.fetch(2, 1, follower=3, current_leader_epoch=1)
    assert cluster.replica(2).high_watermark == 1


@in_cluster
async def test_fetch_that_has_diverged_is_no_progress(cluster):
    await cluster.create(1, 2, 3)
    await cluster.write(1, "a")
    await cluster.kill(1)
    await cluster.write(2, "b")
    await cluster.cut_fetches(3)
    await cluster.write(2, "c", acks=1)
    await until(lambda: cluster.replica(2).durability.synced_offset == 3)
    answer = await cluster.fetch(2, 3, follower=3, current_leader_epoch=1, last_fetched_epoch=0)
    assert (answer.diverging_epoch.epoch, answer.diverging_epoch.end_offset) == (0, 1)
    assert cluster.replica(2).high_watermark == 2


@in_cluster
async def test_follower_acknowledges_by_its_next_fetch_and_consumers_wait_for_it(cluster):
    await cluster.create(1, 2)
    cluster.hold("Fetch reply", 2)
    answers = await cluster.begin(cluster.produce, 1, "a")
    await trio.sleep(1)
    assert not answers
    assert not (await cluster.fetch(1, 0)).records
    cluster.release("Fetch reply", 2)
    await until(lambda: answers)
    assert answers[0].error_code == 0
    assert batches.records_in((await cluster.fetch(1, 0)).records)[0].value == b"a"


@in_cluster
async def test_follower_acknowledges_only_after_the_sync_that_the_topic_asks_for(cluster):
    await cluster.create(1, 2, flush_messages=1)
    async with cluster.replica(2).durability.lock:
        assert (await cluster.produce(1, "a")).error_code == ErrorCode.REQUEST_TIMED_OUT
    await until(lambda: cluster.replica(1).high_watermark == 1)


@in_cluster
async def test_follower_that_takes_over_knows_a_retry_even_after_a_crash(cluster):
    await cluster.create(1, 2)
    await cluster.write(1, "a", **sequence(0))
    await cluster.kill(1)
    assert (await cluster.produce(2, "a", **sequence(0))).base_offset == 0
    await cluster.kill(2)
    await cluster.start(2)
    await until(lambda: cluster.replica(2).is_leader)
    assert (await cluster.produce(2, "a", **sequence(0))).base_offset == 0
    assert cluster.values(2) == ["a"]


@in_cluster
async def test_batch_that_was_truncated_is_not_taken_for_a_retry(cluster):
    await cluster.create(1, 2)
    await cluster.write(1, "a", **sequence(0))
    await cluster.cut_fetches(2)
    await cluster.write(1, "b", acks=1, **sequence(1))
    await cluster.kill(1)
    await cluster.write(2, "other")
    await cluster.start(1)
    await cluster.converged()
    await cluster.kill(2)
    await cluster.write(1, "b", **sequence(1))
    assert cluster.values(1) == ["a", "other", "b"]


@in_cluster
async def test_deduplicated_retry_still_waits_for_the_high_watermark(cluster):
    await cluster.create(1, 2)
    await cluster.cut_fetches(2)
    for _ in range(2):
        answer = await cluster.produce(1, "a", timeout_ms=500, **sequence(0))
        assert answer.error_code == ErrorCode.REQUEST_TIMED_OUT
    cluster.release("Fetch", 2)
    await cluster.write(1, "a", **sequence(0))
    assert await cluster.converged() == ["a"]


@in_cluster
async def test_deleted_topic_never_returns_under_its_old_name(cluster):
    await cluster.create(1, 2)
    await cluster.write(1, "old")
    await cluster.kill(2)
    await cluster[1].controller.call(DeleteTopics({TOPIC: cluster.replica(1).log.topic_id}))
    await cluster[1].controller.create_topic(TOPIC, assignment=[(1, 2)])
    await cluster.write(1, "new")
    await cluster.start(2)
    assert await cluster.converged() == ["new"]


def fill_disk(cluster, node_id):
    """Returns a function that makes room again."""
    folder = cluster.folder(node_id)

    def write_or_fail(handle, data, position):
        path = path_of(handle)
        if path.parent.parent == folder:
            os.pwrite(handle, data[: len(data) // 2], position)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return os.pwrite(handle, data, position)

    replace_writes(cluster.patch, write_or_fail)
    return lambda: replace_writes(cluster.patch, os.pwrite)


@in_cluster
async def test_leader_with_a_full_disk_acknowledges_nothing_and_gives_up_leadership(cluster):
    await cluster.create(1, 2)
    await cluster.write(1, "a")
    make_room = fill_disk(cluster, 1)
    assert (await cluster.produce(1, "refused")).error_code == ErrorCode.KAFKA_STORAGE_ERROR
    await until(lambda: cluster.replica(2).is_leader, within_s=1)
    await cluster.write(2, "b")
    make_room()
    assert await cluster.converged() == ["a", "b"]


@in_cluster
async def test_follower_with_a_full_disk_leaves_the_isr_before_anything_is_acknowledged(cluster):
    await cluster.create(1, 2)
    await cluster.write(1, "a")
    make_room = fill_disk(cluster, 2)
    await cluster.write(1, "b")
    assert (cluster.state().isr, cluster.values(2)) == ((1,), ["a"])
    make_room()
    assert await cluster.converged() == ["a", "b"]


@in_cluster
async def test_exit_is_not_marked_clean_unless_every_log_was_synced(cluster):
    async def fail(_):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    async def exit_told():
        await cluster.stop(1)
        await cluster.start(1)
        node = await cluster[1].store.get(znodes.broker_path(1))
        return znodes.decode_registration(1, node).previous_exit

    await cluster.create(1)
    await cluster.write(1, "a")
    assert await exit_told() is znodes.Exit.CLEAN
    await cluster.write(1, "b")
    cluster.patch.setattr(Durability, "checkpoint", fail)
    assert await exit_told() is not znodes.Exit.CLEAN
    assert "Stopped without a checkpoint" in str(cluster.failures.pop())
