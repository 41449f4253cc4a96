"""A log goes only on a record of its deletion or its move, even if its broker was away."""

import json
import shutil

import pytest
import trio

from harness.requests.batches import values_in
from ottla.broker.cluster.rollback_guard import RollbackGuard
from ottla.broker.folder.store_location import StoreLocation
from ottla.broker.repair.site import Site
from ottla.broker.repair.survey import survey
from ottla.broker.settings import BrokerSettings
from ottla.controller.model import commands, metadata
from ottla.controller.model.metadata import NO_LEADER
from ottla.controller.store.interface import Set
from ottla.controller.store.recipes import delete_tree, walk
from ottla.controller.znodes import layout as znodes
from ottla.controller.znodes import tombstones
from tests.replication.cluster import CONTROLLER, TOPIC, in_cluster, until


def folders(cluster, node_id):
    """What has become of each of the partition's."""
    paths = cluster.folder(node_id).glob("t-0*")
    kinds = (path.name.rpartition("-")[2].replace("0", "live") for path in paths)
    return sorted(kind for kind in kinds if kind != "delete")


def set_aside(cluster, node_id):
    [segment] = cluster.folder(node_id).glob("*-stray/*.log")
    return values_in(segment.read_bytes())


async def repair(cluster, *node_ids):
    cluster.patch.setattr(StoreLocation, "open", lambda _: cluster.stores.open())
    for node_id in node_ids:
        given = {"log.dirs": cluster.folder(node_id), "node.id": node_id}
        given["metadata.store.path"] = cluster.stores.path
        settings = BrokerSettings({name: str(value) for name, value in given.items()})
        done = set()
        while findings := await survey(Site(settings)):
            for finding in findings:
                assert finding.description not in done, "This repair did not help."
                done.add(finding.description)
                await finding.fix()


async def refusal(cluster, node_id):
    with pytest.raises(ExceptionGroup) as caught:
        await cluster.start(node_id)
    error = caught.value
    while isinstance(error, ExceptionGroup):
        [error] = error.exceptions
    return str(error)


async def with_a_record(cluster, *replicas):
    await cluster.create(*replicas)
    await cluster.write(replicas[0], "a")
    return cluster.replica(replicas[0]).log.topic_id


async def edit(cluster, path, **changes):
    async with cluster.stores.open() as store:
        fields = json.loads((await store.get(path)).data)
        await store.multi([Set(path, znodes.encode(**fields | changes))])


@pytest.mark.parametrize("is_created_again", [False, True])
@in_cluster
async def test_deletion_reaches_a_broker_that_was_away(cluster, is_created_again):
    topic_id = await with_a_record(cluster, 1, 2)
    await cluster.kill(2)
    await cluster.command(commands.DeleteTopics({TOPIC: topic_id}))
    if is_created_again:
        await cluster[1].controller.create_topic(TOPIC, assignment=[(1, 2)])
    await cluster.kill(CONTROLLER)
    await cluster.start(2)
    assert folders(cluster, 1) == folders(cluster, 2) == []
    assert not any((cluster.folder(2) / ".partitions").iterdir())


@in_cluster
async def test_move_reaches_a_broker_that_was_away(cluster):
    await with_a_record(cluster, 1, 2)
    await cluster.start(3)
    await cluster.kill(2)
    await cluster.reassign((1, 3))
    await until(lambda: cluster.state().replicas == (1, 3))
    await cluster.kill(CONTROLLER)
    await cluster.start(2)
    assert folders(cluster, 2) == []


@in_cluster
async def test_replica_that_is_dropped_without_a_move_is_set_aside(cluster, caplog):
    await with_a_record(cluster, 1, 2)
    await cluster.kill(2)
    await edit(cluster, znodes.topic_path(TOPIC), partitions={"0": [1]})
    await cluster.kill(CONTROLLER)
    await cluster.start(2)
    assert set_aside(cluster, 2) == [b"a"]
    assert "no move is on record" in caplog.text


@in_cluster
async def test_topic_that_vanishes_from_the_store_is_set_aside_and_can_be_adopted(cluster, caplog):
    await with_a_record(cluster, 1, 2)
    await delete_tree(cluster[1].store, znodes.topic_path(TOPIC))
    await cluster.kill(CONTROLLER)
    await until(lambda: folders(cluster, 1) == folders(cluster, 2) == ["stray"])
    assert set_aside(cluster, 1) == [b"a"]
    assert [r.levelname for r in caplog.records if "no deletion" in r.message] == ["ERROR"] * 2
    await cluster.start(CONTROLLER)
    await cluster.kill(1, 2)
    await repair(cluster, 1)
    await cluster.start(1)
    await until(lambda: cluster.state() and cluster.state().leader == 1)
    assert await cluster.converged() == ["a"]


@in_cluster
async def test_record_of_deletions_is_bounded_and_what_it_forgets_is_set_aside(cluster):
    cluster.patch.setattr(tombstones, "_IDS_PER_PAGE", 2)
    for module in (tombstones, metadata):
        cluster.patch.setattr(module, "TOMBSTONES_KEPT", 4)
    topic_id = await with_a_record(cluster, 1, 2)
    await cluster.kill(2)
    for _ in range(12):
        await cluster.command(commands.DeleteTopics({TOPIC: topic_id}))
        await cluster.create(1, topic="brief")
        topic_id = cluster.replica(1, "brief").log.topic_id
    assert len(await cluster[1].store.children(znodes.TOMBSTONES)) == 3
    assert len(cluster[1].metadata.tombstones) == 4
    await cluster.start(2)
    assert set_aside(cluster, 2) == [b"a"]


@pytest.mark.long
@pytest.mark.parametrize("field", ["topic_id", "partitions", "leader_epoch"])
@in_cluster
async def test_flipped_bit_in_a_znode_costs_no_replica(cluster, field):
    topic_id = await with_a_record(cluster, 1, 2, 3)
    for _ in range(8):
        await cluster.kill(leader := cluster.state().leader)
        await cluster.start(leader)
        await cluster.converged()
    await cluster.kill(CONTROLLER, 1, 2, 3)
    if field == "leader_epoch":
        await edit(cluster, znodes.state_path(TOPIC, 0), leader_epoch=0)
    else:
        flipped = metadata.format_id(topic_id[:-1] + bytes([topic_id[-1] ^ 1]))
        value = flipped if field == "topic_id" else {"0": [1, 2, 7]}
        await edit(cluster, znodes.topic_path(TOPIC), **{field: value})
    assert "`ottla repair" in await refusal(cluster, 1)
    assert [folders(cluster, node_id) for node_id in (1, 2, 3)] == [["live"]] * 3
    await repair(cluster, 1, 2, 3)
    await cluster.start(1, 2, 3)
    assert await cluster.converged() == ["a"]
    assert cluster.replica(1).log.topic_id == topic_id


@in_cluster
async def test_broker_with_an_outdated_view_does_not_lead_after_its_repair(cluster):
    await with_a_record(cluster, 1, 2)
    async with cluster.stores.open() as store:
        backup = await walk(store, "/")
    await cluster.kill(2)
    await cluster.start(2)
    await cluster.converged()
    await cluster.kill(1)
    await cluster.write(2, "only on 2")
    await cluster.kill(2, CONTROLLER)
    async with cluster.stores.open() as store:
        await store.multi([Set(path, node.data) for path, node in backup if not node.owner])
    await repair(cluster, 1)
    await cluster.start(1)
    await trio.sleep(30)
    assert cluster.state().leader == NO_LEADER
    assert "newer than" in await refusal(cluster, 2)
    await repair(cluster, 2)
    await cluster.start(2)
    assert await cluster.converged() == ["a", "only on 2"]


@pytest.mark.parametrize("is_last_to_stop", [False, True])
@pytest.mark.parametrize("lost", ["t-0", "."], ids=["folder", "disk"])
@in_cluster
async def test_lost_replica_heals_from_a_sound_one(cluster, lost, is_last_to_stop):
    await with_a_record(cluster, 1, 2)
    await cluster.create(1, 2, topic="unused")
    for node_id in (2, 1) if is_last_to_stop else (1, 2):
        await cluster.stop(node_id)
    shutil.rmtree(cluster.folder(1) / lost)
    await cluster.start(1, 2)
    assert await cluster.converged() == ["a"]
    await until(lambda: len(cluster.state("unused").isr) == 2)
    assert cluster.replica(1, "unused").log.end_offset == 0
    assert not cluster[1].logs.inventory.losses


@in_cluster
async def test_accepting_a_loss_never_costs_the_records_of_another_replica(cluster):
    await with_a_record(cluster, 1, 2)
    await cluster.stop(2)
    await cluster.stop(1)
    shutil.rmtree(cluster.folder(1) / "t-0")
    await repair(cluster, 1)
    await cluster.start(1)
    await trio.sleep(30)
    assert cluster.state().leader == NO_LEADER
    await cluster.start(2)
    assert await cluster.converged() == ["a"]


@pytest.mark.parametrize("lost", ["t-0", "."], ids=["folder", "disk"])
@pytest.mark.parametrize("shared", [[], ["shared"]], ids=["empty", "behind"])
@in_cluster
async def test_replica_that_lacks_records_does_not_stand_in_for_the_lost_one(cluster, shared, lost):
    await cluster.create(1, 2)
    for value in shared:
        await cluster.write(1, value)
    await cluster.kill(2)
    await cluster.write(1, "a")
    await cluster.kill(1)
    shutil.rmtree(cluster.folder(1) / lost)
    await cluster.start(1, 2)
    await trio.sleep(30)
    assert cluster.state().leader == NO_LEADER
    await cluster.stop(1)
    await repair(cluster, 1)
    await cluster.start(1)
    await until(lambda: len(cluster.state().isr) == 2)
    assert (await cluster.produce(cluster.state().leader, "b")).base_offset > 2
    await trio.sleep(2)
    for node_id in (1, 2):
        segments = sorted(cluster.folder(node_id).glob("t-0/*.log"))
        kept = values_in(b"".join(path.read_bytes() for path in segments))
        assert kept == [*map(str.encode, shared), b"b"]


@in_cluster
async def test_lone_replica_commits_only_once_the_controller_knows_that_it_is_alone(cluster):
    await with_a_record(cluster, 1, 2)
    await cluster.kill(2)
    cluster.hold("HoldAlone", 1)
    answers = await cluster.begin(cluster.produce, 1, "b", timeout_ms=30_000)
    await trio.sleep(2)
    assert answers == []
    cluster.release("HoldAlone", 1)
    await until(lambda: answers)
    assert (answers[0].error_code, cluster.state().only_copy_on) == (0, (1,))
    await cluster.start(2)
    await cluster.converged()
    assert cluster.state().only_copy_on == ()


@in_cluster
async def test_leader_steps_down_without_waiting_for_its_own_disk(cluster):
    await with_a_record(cluster, 1, 2)
    await cluster.reassign((2, 1))
    cluster.patch.setattr(RollbackGuard, "_raise_mark", lambda *_: trio.sleep(60))
    await cluster.controller.execute(commands.ElectLeaders(False, ((TOPIC, 0),)))
    assert cluster.state().leader == 2
    assert not cluster.replica(1).is_leader
