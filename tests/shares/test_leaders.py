"""What workers can rely on when a partition's leader changes, also behind its back."""

from types import SimpleNamespace

import trio

from harness.groups import shares
from harness.groups.shares import ACCEPT, RELEASE, RENEW, batch
from harness.requests.client import Topic
from ottla.broker.coordinators.runtime.future import Future
from ottla.controller.model import commands
from ottla.controller.model.group_configs import GROUP_CONFIGS, group_config_name
from ottla.controller.model.metadata import SHARE_STATE_TOPIC
from ottla.protocol.errors import ErrorCode
from tests.replication.cluster import TOPIC, handle, in_cluster, until

NOT_LEADER = ErrorCode.NOT_LEADER_OR_FOLLOWER


class Worker:
    def __init__(self, cluster, node_id):
        self._broker = cluster[node_id]
        group = SimpleNamespace(name="g", connect=lambda: None)
        topic = Topic(TOPIC, self._broker.metadata.topics[TOPIC].topic_id)
        self._requests = shares.Worker(group, topic)

    async def fetch(self):
        """Pairs of an offset and a delivery count, one at most."""
        request = self._requests.fetch_request(max_records=1, max_wait_ms=500)
        response = await handle(self._broker, request)
        return [(first, count) for first, _, count in shares.acquired_in(response)]

    async def answer(self, offset, kind):
        acks = {0: [batch(offset, offset, kind)]}
        request = self._requests.acknowledge_request(acks, is_renew_ack=kind == RENEW)
        return shares.answers_in(await handle(self._broker, request))[0].error_code


async def fill_queue(cluster):
    """Brokers 1 and 2 have three records, and 3 and 4 have the group's state."""
    await cluster.create(3, 4, topic=SHARE_STATE_TOPIC, cleanup_policy="compact")
    await cluster.create(1, 2)
    for value in "abc":
        await cluster.write(1, value)
    name = group_config_name("g")
    await cluster.command(commands.AlterConfig(GROUP_CONFIGS, name, shares.FROM_EARLIEST, True))
    partition = cluster[1].metadata.topics[TOPIC].topic_id, 0
    cluster[1].coordinators.share_states.initialize("g", [partition], done := Future())
    assert await done.wait() == ErrorCode.NONE


async def depose_unseen(cluster):
    """Broker 1 keeps its session with the store, and so has no cause for doubt."""
    await cluster.reassign((2, 1))
    cluster.hold("FollowFeed reply", 1)
    await cluster.begin(cluster.controller.execute, commands.ElectLeaders(False, ((TOPIC, 0),)))
    await until(lambda: cluster.replica(2).is_leader)
    assert cluster.replica(1).is_leader and cluster[1].standing.has_lease


@in_cluster
async def test_a_deposed_leader_hands_out_nothing_that_its_successor_had_accepted(cluster):
    await fill_queue(cluster)
    old, new = Worker(cluster, 1), Worker(cluster, 2)
    assert await old.fetch() == [(0, 1)]
    assert await old.answer(0, ACCEPT) == ErrorCode.NONE
    await depose_unseen(cluster)
    assert await new.fetch() == [(1, 1)]
    assert await new.answer(1, ACCEPT) == ErrorCode.NONE
    assert await old.fetch() == []


@in_cluster
async def test_a_deposed_leader_renews_no_lock(cluster):
    await fill_queue(cluster)
    old, new = Worker(cluster, 1), Worker(cluster, 2)
    assert await old.fetch() == [(0, 1)]
    await depose_unseen(cluster)
    assert await new.fetch() == [(0, 1)]
    assert await old.answer(0, RENEW) == NOT_LEADER


@in_cluster
async def test_an_answer_is_confirmed_once_committed_and_binds_the_next_leader(cluster):
    await fill_queue(cluster)
    worker = Worker(cluster, 1)
    assert [await worker.fetch() for _ in range(3)] == [[(0, 1)], [(1, 1)], [(2, 1)]]
    assert await worker.answer(0, RELEASE) == ErrorCode.NONE
    await cluster.cut_fetches(4)
    outcome = await cluster.begin(worker.answer, 1, ACCEPT)
    await trio.sleep(1)
    assert outcome == []
    cluster.release("Fetch", 4)
    await until(lambda: outcome)
    assert outcome == [ErrorCode.NONE]
    await cluster.kill(1, 3)
    successor = Worker(cluster, 2)
    assert [await successor.fetch() for _ in range(3)] == [[(0, 2)], [(2, 1)], []]


@in_cluster
async def test_a_lock_is_one_workers_until_its_renewed_time_is_up(cluster):
    await fill_queue(cluster)
    holder, rival = Worker(cluster, 1), Worker(cluster, 1)
    assert await holder.fetch() == [(0, 1)]
    await trio.sleep(20)
    assert await rival.fetch() == [(1, 1)]
    assert await rival.answer(0, RELEASE) == ErrorCode.INVALID_RECORD_STATE
    assert await holder.answer(0, RENEW) == ErrorCode.NONE
    await trio.sleep(20)
    assert await rival.fetch() == [(2, 1)]
    await trio.sleep(11)
    assert await rival.fetch() == [(0, 2)]
