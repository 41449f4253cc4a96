"""One replica of a partition: its log, its role, and those who wait on it."""

import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence

import trio

from ottla.broker.log.durability import Durability
from ottla.broker.log.log import Log
from ottla.broker.log.producers import StoredBatch
from ottla.broker.log.replay import replay
from ottla.broker.log.upkeep import checkpoint_or_warn
from ottla.broker.replication.rules import batch_rules
from ottla.broker.settings import TopicSettings
from ottla.controller.metadata import NO_LEADER, PartitionState
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.records.batch import BatchHeader, build_batch
from ottla.protocol.records.record import Record

logger = logging.getLogger(__name__)

NO_EPOCH = -1
_NEVER_MS = 1 << 53
_SYNC_RETRY_S = 0.1
_NO_STATE = PartitionState((), NO_LEADER, NO_EPOCH, ())

Watcher = Callable[[], None]


class Partition:
    def __init__(
        self, topic: str, index: int, log: Log, durability: Durability, nursery: trio.Nursery
    ) -> None:
        self.topic = topic
        self.index = index
        self.log = log
        self.durability = durability
        self.state = _NO_STATE
        self.is_leader = False
        self.leader_epoch = NO_EPOCH
        self.rules = batch_rules(log.settings)
        self.watchers: set[Watcher] = set()
        """Called when the high watermark, the synced offset or the role changes."""
        self.revision = 0
        """Counts those calls."""
        self.sync_wanted = 0
        """The offset up to which `flush.messages` requires a sync."""
        self._nursery = nursery
        self._is_syncing = False
        self._has_flush_timer = False
        self._disk_error: str | None = None

    def __str__(self) -> str:
        return f"{self.topic}-{self.index}"

    @property
    def high_watermark(self) -> int:
        return self.log.high_watermark

    def configure(self, settings: TopicSettings) -> None:
        self.log.settings = settings
        self.log.is_configured = True
        self.rules = batch_rules(settings)
        self._start_flush_timer()

    def update(self, state: PartitionState, is_leader: bool) -> bool:
        """Takes the controller's word, and returns whether a term as leader began or ended."""
        is_new_term = is_leader != self.is_leader or (
            is_leader and state.leader_epoch != self.leader_epoch
        )
        self.state, self.is_leader, self.leader_epoch = state, is_leader, state.leader_epoch
        if is_leader:
            self.log.epochs.assign(state.leader_epoch, self.log.end_offset)
            self._advance_high_watermark()
        self._wake()
        return is_new_term

    def check_leader(self, expected_epoch: int = NO_EPOCH) -> None:
        if expected_epoch != self.leader_epoch and expected_epoch != NO_EPOCH:
            is_stale = expected_epoch < self.leader_epoch
            raise KafkaError(
                ErrorCode.FENCED_LEADER_EPOCH if is_stale else ErrorCode.UNKNOWN_LEADER_EPOCH
            )
        if not self.is_leader:
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)

    def append(self, batch: memoryview, header: BatchHeader, now_ms: int) -> int | StoredBatch:
        """Writes a valid batch and returns its base offset, or returns the one that it repeats."""
        log = self.log
        if not self.is_leader:
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)
        if len(batch) > log.segment_bytes:
            raise KafkaError(
                ErrorCode.RECORD_LIST_TOO_LARGE,
                f"The batch has {len(batch)} bytes, and segment.bytes is {log.segment_bytes}.",
            )
        if header.producer_id >= 0 and (original := log.producers.check(header, log.end_offset)):
            return original
        segment_count = len(log.segments)
        try:
            base_offset = log.append(batch, header, self.leader_epoch, now_ms)
        except OSError as error:
            raise self.storage_error(error) from None
        self._disk_error = None
        if len(log.segments) != segment_count:
            self._nursery.start_soon(checkpoint_or_warn, log, self.durability)
        self._flush_as_configured()
        self._advance_high_watermark()
        return base_offset

    def append_records(self, records: Sequence[tuple[bytes | None, bytes | None]]) -> int:
        """Writes the broker's own keys and values as one batch, and returns the next offset."""
        now_ms = int(time.time() * 1000)
        batch, header = build_batch([Record(0, now_ms, key, value) for key, value in records])
        if len(batch) > self.rules.max_bytes:
            raise KafkaError(ErrorCode.MESSAGE_TOO_LARGE)
        self.append(batch, header, now_ms)
        return self.log.end_offset

    def storage_error(self, error: Exception) -> KafkaError:
        """Logs a fault once, however often clients run into it."""
        cause = getattr(error, "strerror", None) or str(error)
        if cause != self._disk_error:
            self._disk_error = cause
            logger.error("Cannot use %s: %s.", self.log.folder.path, cause)
        return KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, f"Disk error: {cause}.")

    async def wait_committed(self, end_offset: int, timeout_ms: float) -> None:
        """Waits until the records before `end_offset`, written in this term, are committed."""
        deadline = trio.current_time() + timeout_ms / 1000
        await self.wait_for(lambda: self.high_watermark >= end_offset, self.leader_epoch, deadline)

    async def wait_for(self, condition: Callable[[], bool], epoch: int, deadline: float) -> None:
        """Raises if that term as leader ends first: a successor may have other records there."""
        while self.is_leader and self.leader_epoch == epoch:
            if condition():
                return
            changed = trio.Event()
            self.watchers.add(changed.set)
            try:
                with trio.move_on_at(deadline):
                    await changed.wait()
            finally:
                self.watchers.discard(changed.set)
            if not changed.is_set():
                raise KafkaError(ErrorCode.REQUEST_TIMED_OUT)
        raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)

    def replay(self) -> AsyncIterator[Record]:
        return replay(self.log)

    def _advance_high_watermark(self) -> None:
        log = self.log
        synced_offset = self.durability.synced_offset
        end_offset = log.end_offset if self.sync_wanted <= synced_offset else synced_offset
        if end_offset > log.high_watermark and self.is_leader:
            log.high_watermark = end_offset
            self._wake()

    def _wake(self) -> None:
        self.revision += 1
        for watcher in self.watchers:
            watcher()

    def _flush_as_configured(self) -> None:
        log = self.log
        synced_offset = self.durability.synced_offset
        if log.end_offset - max(synced_offset, self.sync_wanted) >= log.settings.flush_messages:
            self.sync_wanted = log.end_offset
            if not self._is_syncing:
                self._is_syncing = True
                self._nursery.start_soon(self._sync_while_wanted)
        elif log.settings.flush_ms < _NEVER_MS:
            self._start_flush_timer()

    def _start_flush_timer(self) -> None:
        flush_ms = self.log.settings.flush_ms
        is_dirty = self.durability.synced_offset < self.log.end_offset
        if is_dirty and flush_ms < _NEVER_MS and not self._has_flush_timer:
            self._has_flush_timer = True
            self._nursery.start_soon(self._sync_after, flush_ms)

    async def _sync_while_wanted(self) -> None:
        """Whatever is written during one sync shares the next."""
        while self.sync_wanted > self.durability.synced_offset and not self.durability.is_closed:
            await self._sync()
        self._is_syncing = False

    async def _sync_after(self, delay_ms: int) -> None:
        await trio.sleep(delay_ms / 1000)
        await self._sync()
        self._has_flush_timer = False
        if not self.durability.is_closed:
            self._start_flush_timer()

    async def _sync(self) -> None:
        try:
            await self.durability.sync()
        except OSError as error:
            self.storage_error(error)
            await trio.sleep(_SYNC_RETRY_S)
        self._advance_high_watermark()
        self._wake()
