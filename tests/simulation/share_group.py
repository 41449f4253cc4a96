"""In some runs, the topics are read as a queue. This chooses the group's settings, and its end."""

from typing import NamedTuple

import trio

from harness.histories import queues, share_requests
from harness.requests.client import creatable
from ottla.controller.model.metadata import SHARE_STATE_TOPIC
from ottla.protocol.messages.create_topics import CreateTopicsRequest
from ottla.protocol.messages.share_group_heartbeat import ShareGroupHeartbeatRequest
from tests.simulation import workers
from tests.simulation.clients import DEAD_LETTERS, GROUPS, Client, label


class QueuePlan(NamedTuple):
    worker_count: int
    delivery_limit: int
    has_dead_letters: bool
    copies_dead_records: bool
    retry_delay_s: float
    waits_for_timestamps: bool

    @classmethod
    def chosen(cls, choose):
        has_dead_letters = choose.random() < 0.4
        return cls(
            choose.choice([2, 2, 3]),
            # Without dead letters, a low limit would excuse most losses.
            choose.choice([2, 3, 5] if has_dead_letters else [3, 10, 10]),
            has_dead_letters,
            choose.random() < 0.5,
            choose.choice([0, 0, 0.4]),
            choose.random() < 0.25,
        )

    def settings(self, min_insync_replicas):
        return {
            "group.share.assignment.interval.ms": 0,
            "group.share.min.heartbeat.interval.ms": 500,
            "group.share.heartbeat.interval.ms": workers.HEARTBEAT_S * 1000,
            "group.share.min.session.timeout.ms": 1000,
            "group.share.session.timeout.ms": 2500,
            "group.share.min.record.lock.duration.ms": 1000,
            "share.coordinator.state.topic.num.partitions": 1,
            "share.coordinator.state.topic.min.isr": min_insync_replicas,
            "share.coordinator.write.timeout.ms": 1000,
        }


class ShareGroup(Client):
    def __init__(self, world, partitions):
        super().__init__(world, "operator")
        self._plan, self._partitions = world.plan.queue, partitions
        self._queue = queues.Queue(
            list(map(label, partitions)),
            self._plan.delivery_limit,
            workers.LOCK_S,
            DEAD_LETTERS if self._plan.has_dead_letters else None,
            self._plan.retry_delay_s,
        )

    async def set_up(self):
        world, plan, call = self.world, self._plan, self.world.network.call
        self.record(self._queue)
        if plan.has_dead_letters:
            config = {"errors.deadletterqueue.group.enable": "true"}
            topic = creatable(DEAD_LETTERS, 1, world.plan.replica_count, config)
            [created] = (await call(1, CreateTopicsRequest(topics=[topic]), 7)).topics
            assert not created.error_code, created
        more_settings = {
            "errors.deadletterqueue.copy.record.enable": plan.copies_dead_records,
            "share.deliver.at.timestamp.enable": plan.waits_for_timestamps,
            "share.redelivery.backoff.max.ms": 1000,
        }
        request = share_requests.settings_request(workers.GROUP, self._queue, more_settings)
        [altered] = (await call(1, request, 1)).responses
        assert not altered.error_code, altered
        # Another group has the topic of states made, so that this one's start can meet faults.
        request = ShareGroupHeartbeatRequest(
            group_id="first", member_id="first", subscribed_topic_names=[self._partitions[0][0]]
        )
        await self.ask(GROUPS, request, 1)
        await world.until(lambda: (SHARE_STATE_TOPIC, 0) in world.oracle.states, "share states")
        # No repair brings back a group's settings, so the store never returns to before them.
        world.store.backups.clear()

    async def start_workers(self, nursery):
        for number in range(self._plan.worker_count):
            nursery.start_soon(workers.work, self.world, f"worker-{number}", self._partitions)
        await trio.sleep(self.random.choice([0, 0.5, 0.5]))  # So that most faults meet locks.

    async def wait_until_done(self, patience_s):
        deadline, lags = trio.current_time() + patience_s, None
        request = share_requests.lag_request(workers.GROUP)
        while lags != dict.fromkeys(self._queue.partitions, 0):
            assert trio.current_time() < deadline, f"The share group's lag stays at {lags}."
            await trio.sleep(0.5)
            response = await self.call(GROUPS, request, share_requests.LAG_VERSION)
            lags = response and share_requests.lags_in(response)
