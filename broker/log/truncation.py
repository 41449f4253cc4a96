"""Cuts off the end of a follower's log, where it differs from the leader's."""

import os
from collections.abc import Callable

import trio

from ottla.broker.log.directory import LogDirectory
from ottla.broker.log.durability import Durability
from ottla.broker.log.log import Log
from ottla.broker.log.producers import Producer, Producers

_FIRST_WINDOW_OFFSETS = 1024
_HEADERS_PER_SLICE = 2000


async def truncate(
    logs: LogDirectory,
    log: Log,
    durability: Durability,
    offset: int,
    is_still_wanted: Callable[[], bool],
) -> None:
    """Drops the batch that holds `offset` and all later ones, in one step that nothing interrupts.

    The log must still start before that batch.
    """
    async with durability.lock:
        if not is_still_wanted():
            return
        number = log.segment_number(offset)
        segment = log.segments[number]
        position = segment.position_of(offset)
        for _, header in segment.walk(position, segment.size):
            offset = min(offset, header.base_offset)
            break
        survivors = await _producers_before(log, offset)
        await durability.withdraw_checkpoint(offset)
        if not is_still_wanted():
            return
        # Newest first, so that a crash leaves a shorter log and never one with a gap.
        while len(log.segments) > number + 1:
            _delete(logs, log)
        segment.truncate(position, offset)
        log.rewind(offset, survivors)
        durability.synced_offset = min(durability.synced_offset, offset)


def _delete(logs: LogDirectory, log: Log) -> None:
    segment = log.segments[-1]
    # The name must be free at once, and unlike that of any earlier segment that had it.
    suffix = f".{os.urandom(4).hex()}.deleted"
    for file in segment.files:
        file.rename(file.name + suffix)
    log.segments.pop()
    log.end_offset = segment.base_offset
    logs.discard(segment, 0)


async def _producers_before(log: Log, offset: int) -> dict[int, Producer | None]:
    """The state at `offset` of each producer that wrote after it. None is for one that was new."""
    found: dict[int, Producer | None] = {}
    for producer_id, producer in log.producers.by_id.items():
        kept = tuple(batch for batch in producer.batches if batch.base_offset < offset)
        if kept != producer.batches:
            found[producer_id] = producer._replace(batches=kept) if kept else None
    missing = {
        producer_id: producer
        for producer_id, producer in log.producers.by_id.items()
        if found.get(producer_id, producer) is None
        and (producer.epoch or producer.batches[0].base_sequence)
    }
    end, window = offset, _FIRST_WINDOW_OFFSETS
    while missing and end > log.start_offset:
        start = max(end - window, log.start_offset)
        seen = await _replay_producers(log, start, end, missing)
        found |= seen.by_id
        missing = {key: value for key, value in missing.items() if key not in seen.by_id}
        end, window = start, window * 4
    return found


async def _replay_producers(
    log: Log, start: int, end: int, wanted: dict[int, Producer]
) -> Producers:
    seen = Producers()
    for segment in log.segments[log.segment_number(start) : log.segment_number(end - 1) + 1]:
        batches = segment.walk(segment.position_of(start), segment.size)
        for count, (_, header) in enumerate(batches, 1):
            if header.base_offset >= end:
                break
            if header.producer_id in wanted:
                seen.note(header, header.base_offset, wanted[header.producer_id].last_write_ms)
            if count % _HEADERS_PER_SLICE == 0:
                await trio.lowlevel.checkpoint()
    return seen
