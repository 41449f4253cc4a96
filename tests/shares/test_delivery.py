"""Share partitions on real brokers, when the disk, the coordinator or memory is in their way."""

import trio

from harness.groups.shares import (
    ACCEPT,
    FROM_EARLIEST,
    REJECT,
    RELEASE,
    Worker,
    answers_in,
    batch,
    deliveries_in,
)
from harness.requests.batches import Record, build, now_ms
from ottla.broker.api import share_fetch
from ottla.broker.api.dispatch import RequestContext
from ottla.broker.coordinators.runtime.future import Future
from ottla.broker.coordinators.shares.dead_letters import originals
from ottla.broker.coordinators.shares.delivery import source
from ottla.broker.coordinators.shares.delivery.rules import MOST_WHEN_CROWDED
from ottla.broker.coordinators.shares.state.model import ShareKey
from ottla.broker.coordinators.shares.state.operations import Result
from ottla.broker.platform.disk import Disk
from ottla.broker.platform.pacing import Inflations
from ottla.controller.model import commands
from ottla.controller.model.group_configs import GROUP_CONFIGS, group_config_name
from ottla.controller.model.metadata import SHARE_STATE_TOPIC
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.share_fetch import RECORD_LIMIT, FetchTopic
from ottla.protocol.records.compression import CorruptStreamError
from tests.replication.cluster import CONTROLLER, TOPIC, handle, in_cluster, over_the_wire, until
from tests.shares.test_dead_letters import DLQ, ENABLED, letters

WITH_LETTERS = {
    "errors.deadletterqueue.topic.name": DLQ,
    "errors.deadletterqueue.copy.record.enable": "true",
}


class InnerWorker(Worker):
    """Calls a broker's handlers, for a group whose state `open_queue` has made."""

    def __init__(self, cluster, node_id=1, name="g"):
        self.broker, self.name = cluster[node_id], name
        self.context = RequestContext("PLAINTEXT", "127.0.0.1")
        self.group, self.topic, self.partitions = self, self, [0]
        self.id, self.session_epoch = self.broker.metadata.topics[TOPIC].topic_id, 0

    def _identity(self, fields):
        return super()._identity(fields) | {"member_id": f"{id(self)}"}

    async def call(self, request):
        return over_the_wire(await handle(self.broker, request, context=self.context), 2)

    async def take(self, **fields):
        response = await self.call(self.fetch_request(**fields))
        assert not any(each.error_code for each in answers_in(response).values()), response
        return [each.offset for each in deliveries_in(response)]

    async def fetch_error(self):
        return answers_in(await self.call(self.fetch_request()))[0].error_code

    async def acknowledge(self, *batches):
        return answers_in(await self.call(self.acknowledge_request({0: batches})))[0].error_code

    def hang_up(self):
        for closer in list(self.context.closers):
            closer()

    @property
    def share(self):
        return self.broker.coordinators.queues.by_group[self.name].shares[self.id, 0]


async def create_topics(cluster, *replicas, record_count=4):
    await cluster.create(CONTROLLER, topic=SHARE_STATE_TOPIC, cleanup_policy="compact")
    await cluster.create(*replicas)
    await cluster.write(replicas[0], *map(str, range(record_count)))


def shard_of(cluster):
    return cluster[CONTROLLER].coordinators.share_states.coordinator.loaded_shard("g")


def stored(cluster):
    """The start offset, and the first and last offset of each range."""
    state = shard_of(cluster).table.get(ShareKey("g", cluster.replica(1).log.topic_id, 0))
    return state.start_offset, [each[:2] for each in state.ranges]


async def open_queue(cluster, settings=None, name="g"):
    config = FROM_EARLIEST | (settings or {})
    await cluster.command(
        commands.AlterConfig(GROUP_CONFIGS, group_config_name(name), config, True)
    )
    worker = InnerWorker(cluster, name=name)
    worker.broker.coordinators.share_states.initialize(name, [(worker.id, 0)], done := Future())
    assert await done.wait() == ErrorCode.NONE
    return worker


@in_cluster
async def test_records_that_miss_the_page_cache_come_once_a_thread_has_read_them(cluster):
    await create_topics(cluster, 1)
    worker, warmed = await open_queue(cluster), []
    cluster.replica(1).log.recent.forget()
    cluster.patch.setattr(Disk, "is_cached", lambda *_: False)
    cluster.patch.setattr(Disk, "cache", lambda *_: warmed.append(True))
    assert await worker.take(max_wait_ms=0) == [0, 1, 2, 3]
    assert warmed


@in_cluster
async def test_a_write_that_fails_is_made_later_and_other_locks_hold_meanwhile(cluster):
    await create_topics(cluster, 1, record_count=40)
    worker = await open_queue(cluster)
    await worker.take()
    unavailable = Result(error_code=ErrorCode.COORDINATOR_NOT_AVAILABLE)
    shard_of(cluster).apply = lambda _, done: done(unavailable)
    for offset in range(1, 4):
        assert await worker.acknowledge(batch(offset, offset, ACCEPT)) == unavailable.error_code
    assert await InnerWorker(cluster).take() == []
    await until(lambda: [each[:2] for each in worker.share.window.changes] == [(1, 3)])
    assert stored(cluster) == (0, [])
    del shard_of(cluster).apply
    await until(lambda: stored(cluster) == (0, [(1, 3)]))
    assert await worker.acknowledge(batch(0, 0, ACCEPT)) == ErrorCode.NONE


@in_cluster
async def test_a_leader_that_was_replaced_unawares_neither_delivers_nor_confirms(cluster):
    await create_topics(cluster, 1, 2)
    await cluster.write(1, "4")
    holder, other = await open_queue(cluster), await open_queue(cluster, name="other")
    assert await holder.take(max_records=1) == await other.take(max_records=1) == [0, 1, 2, 3]
    for name in ("g", "other"):  # As the next leader does first.
        cluster[2].coordinators.share_states.read(ShareKey(name, holder.id, 0), 1, done := Future())
        await done.wait()
    assert await holder.acknowledge(batch(0, 3, ACCEPT)) == ErrorCode.NOT_LEADER_OR_FOLLOWER
    assert await other.fetch_error() == ErrorCode.NOT_LEADER_OR_FOLLOWER
    assert stored(cluster) == (0, [])


@in_cluster
async def test_a_partition_that_is_named_twice_has_all_its_acknowledgements_stored(cluster):
    await create_topics(cluster, 1)
    worker = await open_queue(cluster)
    await worker.take()
    request = worker.acknowledge_request({0: [batch(0, 1, ACCEPT)], 1: [batch(2, 3, ACCEPT)]})
    request.topics[0].partitions[1].partition_index = 0
    assert answers_in(await worker.call(request))[0].error_code == ErrorCode.NONE
    assert stored(cluster) == (4, [])


@in_cluster
async def test_a_letter_outlasts_its_record_and_its_leader_and_needs_no_worker(cluster):
    await create_topics(cluster, 1)
    worker = await open_queue(cluster, WITH_LETTERS)
    await worker.take()
    assert await worker.acknowledge(batch(1, 1, REJECT)) == ErrorCode.NONE
    cluster.replica(1).log.advance_start(3)
    assert await worker.take() == []
    assert await worker.acknowledge(batch(2, 3, ACCEPT)) == ErrorCode.NONE
    await cluster.kill(1, CONTROLLER)
    await cluster.start(CONTROLLER, 1)
    await cluster.create(1, topic=DLQ, **ENABLED)
    await until(lambda: shard_of(cluster) and stored(cluster) == (4, []))
    assert [offset for offset, _ in letters(cluster)] == [1]
    await until(lambda: not cluster[1].coordinators.queues.by_group)


@in_cluster
async def test_a_record_that_cannot_be_parsed_gets_a_letter_without_a_copy(cluster):
    def fail(*_):
        raise CorruptStreamError

    await create_topics(cluster, 1)
    await cluster.create(1, topic=DLQ, **ENABLED)
    worker = await open_queue(cluster, WITH_LETTERS)
    cluster.patch.setattr(originals, "skim_records", fail)
    await worker.take()
    await worker.acknowledge(batch(0, 0, REJECT))
    await until(lambda: letters(cluster) == [(0, None)])


@in_cluster
async def test_all_groups_together_stay_within_the_brokers_limits(cluster, caplog):
    cluster.settings = {"group.share.max.records": 50, "group.share.max.partitions": 2}
    await create_topics(cluster, 1, record_count=60)
    hog, modest, third = [await open_queue(cluster, name=name) for name in ("g", "h", "i")]
    assert len(await hog.take()) == 60
    for first in (0, MOST_WHEN_CROWDED):
        assert await modest.take() == list(range(first, first + MOST_WHEN_CROWDED))
        assert await modest.take() == []
        await modest.acknowledge(batch(first, first + MOST_WHEN_CROWDED - 1, ACCEPT))
    assert "group.share.max.records is 50" in caplog.text
    assert await third.fetch_error() == ErrorCode.POLICY_VIOLATION
    await hog.acknowledge(batch(0, 59, RELEASE))
    assert len(await hog.take()) == 60, "a retry takes no more memory"

    hog.hang_up()
    await trio.sleep(1)
    assert len(await modest.take()) == 60 - 2 * MOST_WHEN_CROWDED
    assert await third.fetch_error() == ErrorCode.NONE
    modest.hang_up()
    third.hang_up()
    await trio.sleep(1)
    budget = hog.broker.coordinators.queues.services.budget
    assert (budget.partition_count, budget.weight) == (0, 0)


@in_cluster
async def test_delivery_slows_while_stored_progress_leaves_groups_no_room(cluster):
    await cluster.kill(CONTROLLER)
    cluster.settings = {"groups.max.bytes": 1 << 20}
    await cluster.start(CONTROLLER)
    await create_topics(cluster, 1, record_count=4400)
    hog, modest = await open_queue(cluster), await open_queue(cluster, name="h")
    await handle(hog.broker, hog.fetch_request())
    await hog.acknowledge(batch(0, 4399, *[RELEASE, ACCEPT] * 2200))
    await trio.sleep(1)
    assert len(await modest.take()) == MOST_WHEN_CROWDED

    await hog.broker.coordinators.share_states.delete_topics("g", None)
    await trio.sleep(1)
    await modest.acknowledge(batch(0, 0, ACCEPT))
    assert len(await modest.take(max_records=50, share_acquire_mode=RECORD_LIMIT)) == 50


@in_cluster
async def test_a_reply_with_many_ranges_leaves_further_partitions_to_the_next(cluster):
    await create_topics(cluster, 1)
    await cluster.write(1, "4")
    await cluster[1].controller.create_topic("other", assignment=[[1]])
    worker = await open_queue(cluster)
    other_id = worker.broker.metadata.topics["other"].topic_id
    cluster.replica(1, "other").append_records([(None, b"job")])
    worker.broker.coordinators.share_states.initialize("g", [(other_id, 0)], lambda _: None)
    await trio.sleep(1)
    opening = worker.fetch_request(min_bytes=1 << 20, max_wait_ms=1000, batch_size=1)
    opening.topics.append(FetchTopic(topic_id=other_id, partitions=opening.topics[0].partitions))
    cluster.patch.setattr(share_fetch, "_ENOUGH_RANGES", 2)
    first, second = (await worker.call(opening)).responses
    assert [len(each.partitions[0].acquired_records) for each in (first, second)] == [2, 0]
    assert await worker.take() == [0]


def test_a_batch_of_scattered_timestamps_becomes_a_bounded_number_of_ranges():
    latest_ms = now_ms() // 100 * 100 + 60_000
    records = [Record(timestamp=at_ms) for at_ms in [1, latest_ms - 100] * 20 + [latest_ms]]
    arguments = memoryview(build(*records)), now_ms(), lambda: 3, Inflations().searches
    assert trio.run(source.due_times, *arguments) == [
        (0, 1, None),
        (1, 2, latest_ms - 100),
        (2, 3, None),
        (3, 41, latest_ms),
    ]
