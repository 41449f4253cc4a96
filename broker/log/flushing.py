"""Syncs a log as often as `flush.messages` and `flush.ms` ask."""

import logging
from collections.abc import Callable

import trio

from ottla.broker.log.durability import Durability
from ottla.broker.log.log import Log
from ottla.broker.log.upkeep import checkpoint_or_warn

logger = logging.getLogger(__name__)

_NEVER_MS = 1 << 53
_RETRY_S = 1


class Flusher:
    __slots__ = (
        "_durability",
        "_has_timer",
        "_is_syncing",
        "_log",
        "_newest_segment",
        "_nursery",
        "_on_synced",
        "wanted_offset",
    )

    def __init__(
        self, log: Log, durability: Durability, nursery: trio.Nursery, on_synced: Callable[[], None]
    ) -> None:
        self._log = log
        self._durability = durability
        self._nursery = nursery
        self._on_synced = on_synced
        self._is_syncing = self._has_timer = False
        self._newest_segment = log.segments[-1]
        self.wanted_offset = 0
        """`flush.messages` requires a sync up to here before anything is acknowledged."""

    @property
    def settled_offset(self) -> int:
        """The end of the records that wait for no sync."""
        synced_offset = self._durability.synced_offset
        return self._log.end_offset if self.wanted_offset <= synced_offset else synced_offset

    def after_append(self) -> None:
        log = self._log
        if log.segments[-1] is not self._newest_segment:
            self._newest_segment = log.segments[-1]
            self.checkpoint_soon()
        self.sync_if_due()

    def sync_if_due(self) -> None:
        """Also for what an earlier process left unsynced, or earlier settings did."""
        log = self._log
        unsynced = log.end_offset - max(self._durability.synced_offset, self.wanted_offset)
        if unsynced >= log.settings.flush_messages and log.is_on_disk:
            self.wanted_offset = log.end_offset
            if not self._is_syncing:
                self._is_syncing = True
                self._nursery.start_soon(self._sync_while_wanted)
        elif log.settings.flush_ms < _NEVER_MS:
            self._start_timer()

    def _start_timer(self) -> None:
        flush_ms = self._log.settings.flush_ms
        is_dirty = self._durability.synced_offset < self._log.end_offset
        if (
            is_dirty
            and flush_ms < _NEVER_MS
            and not (self._has_timer or self._durability.is_closed)
        ):
            self._has_timer = True
            self._nursery.start_soon(self._sync_after, flush_ms)

    def checkpoint_soon(self) -> None:
        self._nursery.start_soon(self._checkpoint)

    async def _checkpoint(self) -> None:
        await checkpoint_or_warn(self._log, self._durability)
        self._on_synced()

    async def _sync_while_wanted(self) -> None:
        """Whatever is written during one sync shares the next."""
        while self.settled_offset < self._log.end_offset and not self._durability.is_closed:
            await self._sync()
        self._is_syncing = False

    async def _sync_after(self, delay_ms: int) -> None:
        await trio.sleep(delay_ms / 1000)
        await self._sync()
        self._has_timer = False
        self._start_timer()

    async def _sync(self) -> None:
        try:
            await self._durability.sync()
        except OSError as error:
            logger.error("Could not open %s to sync it: %s.", self._log.folder.path, error.strerror)
            await trio.sleep(_RETRY_S)
        self._on_synced()
