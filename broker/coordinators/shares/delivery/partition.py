"""One share group's progress through one partition, for as long as this broker leads it."""

import math
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Protocol

import trio

from ottla.broker.coordinators.runtime.future import Future
from ottla.broker.coordinators.shares.delivery.rules import (
    MOST_UNFINISHED,
    MOST_WHEN_CROWDED,
    Rules,
)
from ottla.broker.coordinators.shares.delivery.services import Services
from ottla.broker.coordinators.shares.delivery.source import LogSource, due_times
from ottla.broker.coordinators.shares.delivery.spans import DYING
from ottla.broker.coordinators.shares.delivery.window import Demand, Letter, Window
from ottla.broker.coordinators.shares.state.model import (
    NO_OFFSET,
    Range,
    ShareKey,
    ShareState,
    merged,
)
from ottla.broker.log.files import ColdReadError, DamagedLogError, Region, warm_up
from ottla.broker.log.reading.timestamps import first_at_or_after
from ottla.broker.platform.limits import warn_of_limit
from ottla.broker.platform.scheduler import Timer
from ottla.broker.replication.partition import Partition
from ottla.broker.settings import GroupSettings
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.share_acknowledge import AcknowledgementBatch
from ottla.protocol.messages.share_fetch import AcquiredRecords
from ottla.protocol.schema import Records

Outcome = Callable[[ErrorCode], None]

_RETRY_S = 0.1
_EPOCHS_SHOWN = 32
_LONGEST_SLEEP_S = 1.0
"""While records wait for a time of day, as that clock can be set."""
# What the state's coordinator can say that ends a share partition, and what clients are told.
_FINAL_ERRORS = {
    ErrorCode.FENCED_LEADER_EPOCH: ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ErrorCode.FENCED_STATE_EPOCH: ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ErrorCode.UNKNOWN_TOPIC_OR_PARTITION: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
    ErrorCode.INVALID_REQUEST: ErrorCode.UNKNOWN_SERVER_ERROR,
}


class Waiter(Protocol):
    is_overdue: bool
    """It has to hear of the end of a preparation, even if that found nothing."""

    def on_offer(self) -> int:
        """Something has changed. Returns how many records it is about to take, if not at once."""


class Group(Protocol):
    settings: GroupSettings
    rules: Rules

    @property
    def has_sessions(self) -> bool: ...

    def forget(self, share: "SharePartition") -> None: ...


class SharePartition:
    window: Window
    """Once it is loaded."""

    def __init__(
        self, services: Services, group: Group, key: ShareKey, partition: Partition
    ) -> None:
        services.budget.add_partition()
        self._budget, self._weight = services.budget, 0
        self._services, self._group, self.key, self.partition = services, group, key, partition
        self._states, runtime = services.states, services.runtime
        self._scheduler, self._nursery = runtime.scheduler, runtime.nursery
        self._wall_ms = runtime.platform.clock.wall_ms
        self._leader_epoch, self._state_epoch = partition.leader_epoch, -1
        self.error: KafkaError | None = None
        """Why it has ended."""
        self.is_loaded = False
        self.waiters: dict[Waiter, None] = {}
        """In the order in which they came, which is that in which they are served."""
        self._is_working = self._is_wake_due = self._may_block = False
        self._awaits_sync = False
        self._write_count = 0
        self._timer: Timer | None = None
        self._timer_at = math.inf
        self._record_bytes = 1000
        self._prepare(partial(self._load, partition.high_watermark))

    @property
    def is_preparing(self) -> bool:
        """There may be records, as soon as the disk or the state's coordinator has answered."""
        return self._is_working or self._awaits_sync

    @property
    def has_rivals(self) -> bool:
        """Whether another broker could lead by now. Only a write's success shows that none does."""
        return len(self.partition.state.replicas) > 1

    # Its life

    async def _load(self, latest: int) -> None:
        while True:
            reading: Future[ShareState] = Future()
            epoch_starts = self.partition.log.epochs.entries[-_EPOCHS_SHOWN:]
            self._states.read(self.key, self._leader_epoch, reading, epoch_starts)
            state = await reading.wait()
            if not await self._must_retry(state.error):
                break
        if self.error:
            return
        self._state_epoch, start_offset = state.state_epoch, state.start_offset
        if start_offset == NO_OFFSET:
            start_offset = await self._first_offset(latest)
            # Stored before any delivery, or the next leader would choose a later one.
            while not self.error:
                writing: Future[ErrorCode] = Future()
                epochs = self._leader_epoch, self._state_epoch
                self._states.write(self.key, *epochs, start_offset, (), writing)
                if not await self._must_retry(await writing.wait()):
                    break
        self.window, self.is_loaded = Window(self._group.rules, start_offset, state.ranges), True
        letters, self.window.letters = self.window.letters, []
        self._send(letters)
        self._on_time()

    async def _must_retry(self, code: ErrorCode) -> bool:
        if code == ErrorCode.INVALID_REQUEST:
            self.end(_FINAL_ERRORS[code], "No member of the group has been assigned it yet.")
        elif code in _FINAL_ERRORS:
            self.end(_FINAL_ERRORS[code])
        elif code and not self._group.has_sessions:
            self.end(ErrorCode.NOT_LEADER_OR_FOLLOWER)
        elif code:
            await trio.sleep(_RETRY_S)
        return bool(code) and not self.error

    async def _first_offset(self, latest: int) -> int:
        settings, partition = self._group.settings, self.partition
        if settings.share_auto_offset_reset == "earliest":
            return partition.log.start_offset
        if (duration_ms := settings.share_reset_duration_ms) is None:
            return latest
        since_ms, turns = max(self._wall_ms() - duration_ms, 0), self._services.searches
        found = await first_at_or_after(partition.log, since_ms, turns)
        return min(found.offset, latest) if found else latest

    def _prepare(self, work: Callable[[], Awaitable[None]]) -> None:
        """Nothing is delivered meanwhile."""

        async def run() -> None:
            try:
                await work()
            except (OSError, DamagedLogError, ValueError) as error:
                failure = self.partition.storage_error(error)
                self.end(failure.code, failure.message)
            self._is_working = False
            self.wake()
            self.end_if_idle()

        self._is_working = True
        self._nursery.start_soon(run)

    def review(self) -> None:
        """Follows the partition's leadership, and the group's settings."""
        partition = self.partition
        if (
            self.is_loaded
            and partition.is_leader
            and partition.leader_epoch == self._leader_epoch + 1
        ):
            self._leader_epoch += 1  # Nobody else has led, so the locks hold.
            self.store()
        if partition.leader_epoch != self._leader_epoch or not self._services.hosts(partition):
            self.end(ErrorCode.NOT_LEADER_OR_FOLLOWER)
        elif self.is_loaded and self.window.rules != self._group.rules:
            self.window.configure(self._group.rules)
            self.wake()

    def end_if_idle(self) -> None:
        is_used = self._group.has_sessions or self._write_count or self._is_working
        if not (is_used or (self.is_loaded and self.window.spans.record_counts[DYING])):
            self.end(ErrorCode.NOT_LEADER_OR_FOLLOWER)

    def end(self, code: ErrorCode, message: str | None = None) -> None:
        if not self.error:
            self.error = KafkaError(code, message)
            if self._timer:
                self._timer.cancel()
            self.partition.watchers.discard(self.wake)
            if self.is_loaded:  # An idle session may refer to it for long, outside the budget.
                self.window = Window(self.window.rules, self.window.start)
            self._budget.partition_count -= 1
            self._reweigh()
            self._group.forget(self)
            self.wake()

    def _reweigh(self) -> None:
        weight = 0 if self.error else self.window.weight
        self._budget.weight += weight - self._weight
        self._weight = weight

    def _is_crowded(self) -> bool:
        return self._budget.is_spent() or self._states.is_full(self.key.group_id)

    # Delivering

    def next_offset(self) -> int | None:
        """Where a fetch would begin, if there is anything for it. Raises what it should be told."""
        partition = self.partition
        if self.error:
            raise KafkaError(self.error.code, self.error.message)
        partition.check_leader()
        if self._is_working:
            return None
        window, log = self.window, partition.log
        if log.start_offset > window.log_start:
            start_offset = window.start
            window.drop_before(log.start_offset)
            self._after_change(start_offset)
        window.is_crowded = self._is_crowded()
        limit_offset, self._awaits_sync = self._visible_offset(), False
        offset = window.next_offset(limit_offset)
        if offset is not None and offset >= partition.readable_offset:
            partition.flusher.sync_now()
            offset, self._awaits_sync = None, True
        elif offset is None and len(window.spans.ordered) >= MOST_UNFINISHED:
            warn_of_limit(
                f"new records of {partition} to share group {self.key.group_id!r} for now",
                f"it has {MOST_UNFINISHED:,} ranges there that wait or are unfinished",
            )
        return offset

    def _visible_offset(self) -> int:
        log = self.partition.log
        if not self.window.rules.is_read_committed:
            return log.high_watermark
        if log.unknown_state_offset is None:
            return log.last_stable_offset
        # Past damage, nobody can tell which transactions were aborted.
        if self.window.start >= log.unknown_state_offset:
            raise self.partition.unknown_state_error()
        return min(log.last_stable_offset, log.unknown_state_offset)

    def _limit_offset(self) -> int:
        return min(self._visible_offset(), self.partition.readable_offset)

    def offered_count(self) -> int:
        return self.window.offered_count(self._limit_offset())

    def available_bytes(self, offset: int, enough: int) -> int:
        """From `offset` on, counted only as far as is `enough`."""
        try:
            return self.partition.log.read(offset, self._limit_offset(), enough, True, False)[1]
        except (ColdReadError, OSError, DamagedLogError):
            return enough  # The read that follows runs into it again, and knows what to do.

    def acquire(
        self, demand: Demand, max_records: int, max_bytes: int, is_first: bool
    ) -> tuple[list[AcquiredRecords], Records]:
        """Call after `next_offset`, and answer at once: the locks' time runs from now."""
        window, start_offset = self.window, self.window.start
        source = LogSource(
            self.partition,
            self._limit_offset(),
            max_bytes,
            is_first,
            self._record_bytes,
            self._may_block,
            self._wall_ms(),
        )
        if not is_first:  # The reply's other partitions have taken memory since `next_offset`.
            window.is_crowded = self._is_crowded()
        acquired = window.acquire(demand, max_records, source, trio.current_time())
        self._record_bytes, self._may_block = source.record_bytes, False
        if window.changes or window.start != start_offset:
            self.store()
        self._reweigh()
        self._set_timer()
        if source.untimed:
            self._prepare(partial(self._read_timestamps, source.untimed))
        elif source.cold:
            self._prepare(partial(self._warm_up, source.cold))
        elif source.has_paused:
            self._prepare(trio.lowlevel.checkpoint)
        if acquired:
            return acquired, source.records()
        if source.error:
            raise source.error
        return acquired, b""

    async def _warm_up(self, region: Region) -> None:
        await warm_up(region)
        self._may_block = True

    def _most_ranges(self) -> int:
        return MOST_WHEN_CROWDED if self._is_crowded() else MOST_UNFINISHED

    async def _read_timestamps(self, batches: list[memoryview]) -> None:
        for batch in batches:
            runs = await due_times(
                batch, self._wall_ms(), self._most_ranges, self._services.searches
            )
            for first, end, due_ms in runs if self.window.rules.waits_for_timestamp else ():
                self.window.defer(first, end, due_ms)
            self._reweigh()
        self._on_time()

    # Waiting

    def add_waiter(self, waiter: Waiter) -> None:
        self.waiters[waiter] = None
        if not self.error:
            self.partition.watchers.add(self.wake)

    def wake(self) -> None:
        if self.waiters and not self._is_wake_due:
            self._is_wake_due = True
            self._scheduler.soon(self._offer)

    def _offer(self) -> None:
        """Tells only as many waiters as there are records for."""
        self._is_wake_due, promised = False, 0
        waiters = list(self.waiters)
        try:
            while waiters and self.next_offset() is not None and promised < self.offered_count():
                promised += waiters.pop(0).on_offer()
            waiters = [] if self.is_preparing else [each for each in waiters if each.is_overdue]
        except KafkaError:
            pass  # Each finds that for itself.
        for waiter in waiters:
            waiter.on_offer()
        if self.waiters and not self.error:
            self.partition.watchers.add(self.wake)

    def _set_timer(self) -> None:
        window = self.window
        at = window.next_expiry_s
        if waiting := window.spans.next_waiting():
            wait_s = min((waiting.due - self._wall_ms()) / 1000, _LONGEST_SLEEP_S)
            at = min(at, trio.current_time() + wait_s)
        if at < self._timer_at and not self.error:
            if self._timer:
                self._timer.cancel()
            self._timer_at, self._timer = at, self._scheduler.call_at(at, self._on_time)

    def _on_time(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_at, start_offset = math.inf, self.window.start
        self.window.pass_time(trio.current_time(), self._wall_ms())
        if self._states.is_full(self.key.group_id):
            self.store()  # Only the answer to a write tells that there is room again.
        self._after_change(start_offset)

    def _after_change(self, old_start_offset: int) -> None:
        if self.window.changes or self.window.start != old_start_offset:
            self.store()
        self._reweigh()
        self._set_timer()
        self.wake()

    # Settling

    def acknowledge(
        self, member_id: str, batches: Sequence[AcknowledgementBatch], done: Outcome
    ) -> None:
        """Raises, or else reports later, once the outcome is stored."""
        self.partition.check_leader()
        if not self.is_loaded:
            raise KafkaError(ErrorCode.INVALID_RECORD_STATE, "The member holds no record here.")
        self.window.acknowledge(member_id, batches, trio.current_time(), self._wall_ms())
        self.store(done)
        self._reweigh()
        self._set_timer()
        self.wake()

    def release_all(self, member_id: str) -> None:
        if self.is_loaded:
            start_offset = self.window.start
            self.window.release_all(member_id)
            self._after_change(start_offset)

    def store(self, done: Outcome | None = None) -> None:
        """Writes what has changed, if only nothing. What fails to be written is written again."""
        window = self.window
        changes, letters, window.changes, window.letters = window.changes, window.letters, [], []
        self._write_count += 1
        self._states.write(
            self.key,
            self._leader_epoch,
            self._state_epoch,
            window.start,
            changes,
            partial(self._on_stored, self._leader_epoch, changes, letters, done),
        )

    def _on_stored(
        self,
        leader_epoch: int,
        changes: list[Range],
        letters: list[Letter],
        done: Outcome | None,
        code: ErrorCode,
    ) -> None:
        self._write_count -= 1
        if code == ErrorCode.FENCED_LEADER_EPOCH and leader_epoch < self._leader_epoch:
            code = ErrorCode.COORDINATOR_NOT_AVAILABLE  # Its own next epoch overtook it.
        if not code:
            if letters:
                self._send(letters)
        elif code in _FINAL_ERRORS:
            self.end(code := _FINAL_ERRORS[code])
        elif not self.error:
            # Merged, or they would pile up for as long as the coordinator is away.
            self.window.changes = merged((), changes + self.window.changes, self.window.start)
            self.window.letters += letters
            if not self._write_count:
                self._write_count += 1
                self._scheduler.call_at(trio.current_time() + _RETRY_S, self._store_again)
        if done:
            done(code)
        if not self._write_count and not self.error:
            if self.window.changes:
                self.store()
            self.end_if_idle()

    def _store_again(self) -> None:
        self._write_count -= 1
        if not self.error:
            self.store()

    def _send(self, letters: list[Letter]) -> None:
        for letter in letters if not self.error else ():
            self._services.dead_letters().send(
                self.key.group_id,
                self.partition,
                letter.first,
                letter.end - 1,
                letter.delivery_count,
                letter.was_rejected,
                lambda: not self.error,
                partial(self._on_buried, letter),
            )

    def _on_buried(self, letter: Letter) -> None:
        if not self.error:
            start_offset = self.window.start
            self.window.bury(letter)
            self._after_change(start_offset)
