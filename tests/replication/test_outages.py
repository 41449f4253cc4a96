"""What a broker does between two sessions with the store."""

import pytest
import trio

from ottla.broker.api.cluster_view import ClusterView
from ottla.controller.model import commands
from ottla.controller.model.metadata import NO_LEADER, OFFSETS_TOPIC, TRANSACTIONS_TOPIC
from ottla.controller.store.interface import Create
from ottla.controller.znodes import layout as znodes
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.end_txn import EndTxnRequest
from ottla.protocol.messages.init_producer_id import InitProducerIdRequest
from ottla.protocol.messages.offset_fetch import OffsetFetchRequest
from tests.replication.cluster import CONTROLLER, LAG_S, handle, in_cluster, until
from tests.replication.inline_store import InlineStore

NOT_LEADER = ErrorCode.NOT_LEADER_OR_FOLLOWER


async def lose_store(cluster, *node_ids):
    """By default all do, at once."""
    for node_id in node_ids or cluster.nodes:
        cluster.stores.away_from.add(node_id)
        cluster[node_id].store.end()
    await trio.sleep(0.5)


async def depose_unseen(cluster):
    """Broker 2 takes over from broker 1, which does not hear of it."""
    cluster.hold("FollowFeed", 1)
    await lose_store(cluster, 1)
    assert cluster.replica(1).is_leader and cluster.replica(2).is_leader


def leader_told_by(cluster, node_id, topic="t"):
    return ClusterView(cluster[node_id], "PLAINTEXT").leader_id(
        cluster.replica(node_id, topic).state
    )


@pytest.mark.parametrize("replicas", [(1,), (1, 2)])
@in_cluster
async def test_service_goes_on_without_the_store_and_after_its_return(cluster, replicas):
    await cluster.create(*replicas, min_insync_replicas=2)
    await lose_store(cluster)
    await trio.sleep(2 * LAG_S)
    await cluster.write(1, "a")
    await cluster.write(1, "b", acks=1)
    assert (await cluster.latest(1)).offset == 2
    assert (await cluster.fetch(1, 0)).records and leader_told_by(cluster, 1) == 1
    cluster.stores.away_from.clear()
    await trio.sleep(2)
    assert await cluster.converged() == ["a", "b"]


@in_cluster
async def test_deposed_leader_acknowledges_no_write_under_acks_1(cluster):
    await cluster.create(1, 2)
    await depose_unseen(cluster)
    answer = await cluster.produce(1, "lost", acks=1, timeout_ms=1000)
    assert answer.error_code == ErrorCode.REQUEST_TIMED_OUT


@in_cluster
async def test_deposed_leader_gives_no_stale_end_and_resets_no_reader(cluster):
    await cluster.create(1, 2)
    await depose_unseen(cluster)
    await cluster.write(2, "a")
    assert (await cluster.latest(1)).error_code == ErrorCode.OFFSET_NOT_AVAILABLE
    assert (await cluster.fetch(1, 1)).error_code == NOT_LEADER
    assert cluster.replica(1).is_leader


@in_cluster
async def test_deposed_coordinator_gives_no_stale_offsets(cluster):
    async def error_at(node_id):
        request = OffsetFetchRequest(group_id="g", topics=None)
        return (await handle(cluster[node_id], request, 7)).error_code

    await cluster.create(1, 2)
    await cluster.create(1, 2, topic=OFFSETS_TOPIC)
    await depose_unseen(cluster)
    assert [await error_at(1), await error_at(2)] == [ErrorCode.NOT_COORDINATOR, 0]


@in_cluster
async def test_deposed_coordinator_refuses_no_producer_of_its_successor(cluster):
    await cluster.create(1, 2)
    await cluster.create(1, 2, topic=TRANSACTIONS_TOPIC)
    await depose_unseen(cluster)
    asking = InitProducerIdRequest(transactional_id="x", transaction_timeout_ms=60_000)
    granted = await handle(cluster[2], asking, 4)
    ending = EndTxnRequest(
        transactional_id="x", producer_id=granted.producer_id, producer_epoch=granted.producer_epoch
    )
    answer = await handle(cluster[1], ending, 4)
    assert (granted.error_code, answer.error_code) == (0, ErrorCode.NOT_COORDINATOR)


@in_cluster
async def test_new_session_is_no_lease_on_the_roles_of_the_old_one(cluster):
    await cluster.create(1, 2)
    await depose_unseen(cluster)
    cluster.stores.away_from.clear()
    await until(lambda: cluster[1].store)
    await trio.sleep(LAG_S)
    assert (await cluster.produce(1, "lost", acks=1)).error_code


@in_cluster
async def test_writes_stop_where_an_unclean_election_could_go_unnoticed(cluster):
    await cluster.create(1, 2, unclean_leader_election_enable="true")
    await cluster.kill(2)
    await cluster.write(1, "a")
    await lose_store(cluster)
    assert (await cluster.produce(1, "b")).error_code == NOT_LEADER


@in_cluster
async def test_writes_are_refused_once_a_follower_that_cannot_be_removed_lags(cluster):
    await cluster.create(1, 2)
    await lose_store(cluster)
    await cluster.cut_fetches(2)
    assert (await cluster.produce(1, "a", acks=1)).error_code == ErrorCode.REQUEST_TIMED_OUT
    await trio.sleep(LAG_S)
    assert (await cluster.produce(1, "b", acks=1)).error_code == NOT_LEADER
    cluster.release("Fetch", 2)
    await trio.sleep(2)
    await cluster.write(1, "c", acks=1)


@in_cluster
async def test_broker_resigns_when_the_controller_has_gone_on_without_it(cluster):
    await cluster.create(1)
    await lose_store(cluster, 1)
    await until(lambda: not cluster.replica(1).is_leader, within_s=3)
    assert leader_told_by(cluster, 1) == NO_LEADER


@in_cluster
async def test_broker_that_reaches_nobody_keeps_only_its_sole_replicas(cluster):
    await cluster.create(1)
    await cluster.create(1, 2, topic="shared")
    cluster.hold("FollowFeed", 1)
    await lose_store(cluster, 1)
    await until(lambda: not cluster.replica(1, "shared").is_leader, within_s=LAG_S)
    assert [leader_told_by(cluster, 1, topic) for topic in ("t", "shared")] == [1, NO_LEADER]
    await cluster.write(1, "a")
    cluster.release("FollowFeed", 1)
    cluster.stores.away_from.clear()
    await trio.sleep(2)
    assert await cluster.converged() == ["a"]


@in_cluster
async def test_idle_follower_rejoins_after_a_new_session_that_the_controller_saw_at_once(cluster):
    await cluster.create(1, 2)
    released = trio.Event()

    async def delayed(operations, apply):
        if operations[0].path == znodes.CONTROLLER_EPOCH:
            await released.wait()
        return apply()

    cluster.stores.around_write = delayed
    await cluster.begin(cluster.command, commands.AllocateProducerIds(1, 1))
    cluster[2].store.end()
    await trio.sleep(2)
    released.set()
    await trio.sleep(2)
    assert await cluster.converged() == []


@in_cluster
async def test_running_broker_outwaits_its_own_old_session(cluster):
    await cluster.create(1)
    old = cluster[1].store
    cluster.patch.setattr(old.session, "close", lambda: None)
    old.end()
    await trio.sleep(3 * old.timeout_s)
    await cluster.write(1, "a")
    cluster.stores.sessions[-1].end()  # The one that waits.
    await trio.sleep(1)
    type(old.session).close(old.session)
    cluster.stores.notify()
    await until(lambda: cluster[1].store)


@in_cluster
async def test_restart_waits_for_the_timeout_that_the_store_granted(cluster):
    async def expire_late():
        await trio.sleep(1.4 * predecessor.timeout_s)
        predecessor.end()

    cluster.settings["zookeeper.session.timeout.ms"] = 1000
    predecessor = InlineStore(cluster.stores)
    await predecessor.multi([Create(znodes.broker_path(1), b"{}", ephemeral=True)])
    cluster.nursery.start_soon(expire_late)
    await cluster.start(1)
    assert 1 in cluster[CONTROLLER].metadata.brokers
