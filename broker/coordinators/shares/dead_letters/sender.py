"""Sends each share partition's dead letters, and keeps trying for as long as they are wanted."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice

import trio

from ottla.broker.coordinators.runtime.coordinator import Runtime
from ottla.broker.coordinators.shares.dead_letters.destination import Destinations
from ottla.broker.coordinators.shares.dead_letters.letters import (
    EXHAUSTED,
    REJECTED,
    Dead,
    letters_for,
)
from ottla.broker.coordinators.shares.dead_letters.originals import read_originals
from ottla.broker.platform.pacing import Turns
from ottla.broker.replication.partition import Partition
from ottla.broker.settings import GroupSettings
from ottla.controller.model.group_configs import GROUP_CONFIGS, group_config_name
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.records.batch import build_batch

logger = logging.getLogger(__name__)

_LETTERS_PER_BATCH = 500
_BATCHES_AT_ONCE = 16
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.02, 1.0


@dataclass(slots=True)
class _Range:
    next_offset: int
    last_offset: int
    delivery_count: int
    cause: str
    is_wanted: Callable[[], bool]
    done: Callable[[], None]


class DeadLetters:
    def __init__(self, runtime: Runtime, destinations: Destinations, turns: Turns) -> None:
        self._runtime, self.destinations, self._turns = runtime, destinations, turns
        self._waiting: dict[tuple[str, Partition], list[_Range]] = {}
        self._batch_slots = trio.CapacityLimiter(_BATCHES_AT_ONCE)

    def on_metadata_changed(self) -> None:
        self.destinations.calls.drop_departed()

    def send(
        self,
        group_id: str,
        partition: Partition,
        first_offset: int,
        last_offset: int,
        delivery_count: int,
        was_rejected: bool,
        is_wanted: Callable[[], bool],
        done: Callable[[], None],
    ) -> None:
        """Calls `done` once the letters are committed, or the group no longer has such a topic."""
        if (group_id, partition) not in self._waiting:
            self._waiting[group_id, partition] = []
            self._runtime.nursery.start_soon(self._send_all, group_id, partition)
        cause = REJECTED if was_rejected else EXHAUSTED
        dead = _Range(first_offset, last_offset, delivery_count, cause, is_wanted, done)
        self._waiting[group_id, partition].append(dead)

    async def _send_all(self, group_id: str, partition: Partition) -> None:
        ranges, pause_s = self._waiting[group_id, partition], _FIRST_PAUSE_S
        while ranges:
            try:
                async with self._batch_slots:
                    await self._send_batch(group_id, partition, ranges)
                pause_s = _FIRST_PAUSE_S
            except KafkaError as error:
                if error.code == ErrorCode.INVALID_CONFIG or pause_s == _LONGEST_PAUSE_S:
                    self._warn(group_id, partition, error)
                await trio.sleep(pause_s)
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
            for each in ranges:
                if each.next_offset > each.last_offset:
                    self._runtime.scheduler.soon(partial(_report, each))
            ranges[:] = [r for r in ranges if r.next_offset <= r.last_offset and r.is_wanted()]
        del self._waiting[group_id, partition]

    async def _send_batch(self, group_id: str, partition: Partition, ranges: list[_Range]) -> None:
        """Moves each range's `next_offset` past what needs no more sending."""
        settings = self._settings_of(group_id)
        if not (name := settings.errors_deadletterqueue_topic_name):
            for each in ranges:
                each.next_offset = each.last_offset + 1
            return
        topic, of_topic = await self.destinations.find(name)
        max_bytes = min(of_topic.max_message_bytes, of_topic.segment_bytes)
        ranges.sort(key=lambda each: each.next_offset)
        pending = (
            (Dead(offset, each.delivery_count, each.cause), each)
            for each in ranges
            if each.is_wanted()
            for offset in range(each.next_offset, each.last_offset + 1)
        )
        if not (chosen := list(islice(pending, _LETTERS_PER_BATCH))):
            return
        offsets = [each.offset for each, _ in chosen]
        wants_copies = settings.errors_deadletterqueue_copy_record_enable
        copies, markers, count = await read_originals(
            partition, offsets, wants_copies, max_bytes, self._turns
        )
        dead = [each for each, _ in chosen[:count] if each.offset not in markers]
        source, now_ms = (partition.topic, partition.index), self._runtime.platform.clock.wall_ms()
        if letters := letters_for(group_id, source, dead, copies, now_ms, max_bytes):
            index = partition.index % len(topic.partitions)
            await self.destinations.write(topic, index, build_batch(letters)[0])
        if len(letters) < len(dead):
            count = offsets.index(dead[len(letters)].offset)
        for sent, of_range in chosen[:count]:
            of_range.next_offset = sent.offset + 1

    def _settings_of(self, group_id: str) -> GroupSettings:
        overrides = self._runtime.metadata.config(GROUP_CONFIGS, group_config_name(group_id))
        return GroupSettings(self._runtime.settings.static, overrides)

    def _warn(self, group_id: str, partition: Partition, error: KafkaError) -> None:
        name = self._settings_of(group_id).errors_deadletterqueue_topic_name
        logger.warning(
            "Share group %r cannot write its dead letters to %r, so they hold up %s. %s",
            *(group_id, name, partition, error),
            extra={"repeats": f"dead letters to {name}: {error.code.name}"},
        )


def _report(sent: _Range) -> None:
    if sent.is_wanted():
        sent.done()
