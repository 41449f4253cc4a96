"""Lets the consumers that one turn finds at the same offset share a read."""

from ottla.broker.log.files import Region
from ottla.broker.log.log import Log
from ottla.broker.platform.scheduler import Scheduler

# A larger one is sent from its file, by each consumer's own system call.
_MOST_LOADED_AT_ONCE = 16 << 10
_MOST_LOADED_IN_A_TURN = 1 << 20

Read = tuple[Region | bytes | None, int, int]
"""The records, the offset after them, and the bytes that count towards a fetch's minimum."""


class SharedReads:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._reads: dict[tuple[Log, int, int, int, bool], Read] = {}
        self._loaded_bytes = 0

    def read(
        self,
        log: Log,
        offset: int,
        limit_offset: int,
        max_bytes: int,
        at_least_one: bool,
        may_block: bool,
    ) -> Read:
        key = log, offset, limit_offset, max_bytes, at_least_one
        # Between turns, the log may be truncated or compacted.
        read = self._reads.get(key) if self._scheduler.is_in_turn else None
        if read is None:
            region, available = log.read(offset, limit_offset, max_bytes, at_least_one, may_block)
            if region is None:
                return None, offset, available
            # Only a reply's first, so that a fetch that goes on waiting holds little.
            records = self._load(region) if at_least_one else region
            read = records, region.next_offset, available
        elif isinstance(shared := read[0], Region):
            read = self._load(shared), read[1], read[2]
        else:
            return read
        if self._scheduler.is_in_turn:
            if not self._reads:
                self._scheduler.at_turn_end(self._forget)
            self._reads[key] = read
        return read

    def _load(self, region: Region) -> Region | bytes:
        """Its bytes, if there is room to keep them until the turn ends."""
        size = region.size
        if size > _MOST_LOADED_AT_ONCE or self._loaded_bytes + size > _MOST_LOADED_IN_A_TURN:
            return region
        records = region.read()
        if self._scheduler.is_in_turn:
            self._loaded_bytes += size
        return records

    def _forget(self) -> None:
        self._reads.clear()
        self._loaded_bytes = 0
