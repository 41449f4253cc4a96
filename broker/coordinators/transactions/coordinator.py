"""The coordinator of `__transaction_state`: runs steps on its shards, and finishes transactions."""

import contextlib
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

import trio

from ottla.broker.cluster.producer_ids import NoProducerIdError, ProducerIds
from ottla.broker.cluster.witnesses import Witnesses
from ottla.broker.coordinators.runtime.coordinator import Coordinator, Runtime
from ottla.broker.coordinators.runtime.journal import RETRY_MS, Journal
from ottla.broker.coordinators.runtime.room import Room
from ottla.broker.coordinators.runtime.timers import Timers
from ottla.broker.coordinators.transactions.markers import Markers
from ottla.broker.coordinators.transactions.shard import Decision, TransactionShard
from ottla.broker.coordinators.transactions.state import State
from ottla.controller.model.metadata import TRANSACTIONS_TOPIC
from ottla.protocol.errors import ErrorCode, KafkaError

T = TypeVar("T")

_HOLD_S = 1.0
"""How long a producer's request waits for its last transaction to end, before it must retry."""
_COMMIT_TIMEOUT_MS = 5000
_LONGEST_BACKUP_HOLD_S = 3
# Apart from a few tries in a row, holds take no more than this share of the time.
_HELD_SHARE, _HOLD_CREDIT_S = 0.05, 120
_IDS_PER_SLICE = 200


class TransactionCoordinator(Coordinator[TransactionShard]):
    TOPIC = TRANSACTIONS_TOPIC
    RELOADS_FOR_EACH_EPOCH = True  # The leader epoch is the coordinator epoch of its markers.

    def __init__(
        self, runtime: Runtime, producer_ids: ProducerIds, markers: Markers, witnesses: Witnesses
    ) -> None:
        super().__init__(runtime, _COMMIT_TIMEOUT_MS)
        self._producer_ids = producer_ids
        self._markers, self._witnesses = markers, witnesses
        self.room = Room(
            runtime.settings,
            "transactions.max.bytes",
            lambda: sum(each.size for each in self.loaded_shards),
        )
        self._endings: dict[str, trio.Event] = {}
        """By transactional id, where a request waits for the last transaction to end."""
        self._holder: object = None
        self._held_at = self._may_hold_at = self._holds_paid_at = -math.inf

    @property
    def id_count(self) -> int:
        return sum(len(shard.transactions) for shard in self.loaded_shards)

    def new_shard(self, journal: Journal, timers: Timers) -> TransactionShard:
        epoch, clock = journal.partition.leader_epoch, self.runtime.platform.clock
        return TransactionShard(
            journal, epoch, self._producer_ids.take_now, clock.wall_ms, self.room.take
        )

    def on_loaded(self, shard: TransactionShard, tasks: trio.Nursery) -> None:
        def finish_decided(committed_offset: int) -> None:
            for decision in shard.take_decisions(committed_offset):
                tasks.start_soon(self._finish, shard, decision)

        shard.journal.on_committed = finish_decided
        finish_decided(shard.journal.committed_offset)
        settings = self.runtime.settings.current
        interval_ms = settings.transaction_abort_timed_out_transaction_cleanup_interval_ms
        tasks.start_soon(
            self._sweep, shard, interval_ms, shard.timed_out_ids, shard.abort_if_timed_out
        )
        interval_ms = settings.transaction_remove_expired_transaction_cleanup_interval_ms
        forget = partial(
            shard.forget_if_idle, expiration_ms=settings.transactional_id_expiration_ms
        )
        tasks.start_soon(self._sweep, shard, interval_ms, shard.transactions.keys, forget)

    def on_unloaded(self, shard: TransactionShard) -> None:
        for transactional_id in [each for each in self._endings if each in shard.transactions]:
            self._endings.pop(transactional_id).set()

    async def ask(
        self, transactional_id: str, step: Callable[[TransactionShard], T], hold_s: float = _HOLD_S
    ) -> T:
        """Runs a step, and passes on its result or error once the state behind it is committed.

        While that id's last transaction is ending, the step is put off for up to `hold_s`.
        """
        if not transactional_id:
            raise KafkaError(ErrorCode.INVALID_REQUEST)
        shard = await self.shard_of(transactional_id)
        deadline, old_end_offset = trio.current_time() + hold_s, shard.journal.end_offset
        while True:
            try:
                result = await self._step(shard, partial(step, shard))
            except KafkaError as error:
                is_early = error.code == ErrorCode.CONCURRENT_TRANSACTIONS
                if is_early and await self._wait_ended(transactional_id, deadline):
                    continue
                await self._confirm(shard.journal, old_end_offset)
                raise
            await self._confirm(shard.journal, old_end_offset)
            return result

    async def _confirm(self, journal: Journal, old_end_offset: int) -> None:
        """A replaced coordinator would fence a producer that its successor knows to be right."""
        has_written = journal.end_offset > old_end_offset
        await journal.committed()
        if not has_written and await self._witnesses.unconfirmed([journal.partition]):
            raise KafkaError(ErrorCode.NOT_COORDINATOR)

    async def ask_all(self, step: Callable[[TransactionShard], T]) -> list[T]:
        results = []
        for shard in await self.all_shards():
            result = step(shard)
            try:
                await shard.journal.committed()
                results.append(result)
            except KafkaError as error:
                if error.code != ErrorCode.NOT_COORDINATOR:
                    raise
        return results

    async def hold_commits(self, holder: object) -> None:
        """Puts off new commits, and returns once those under way are in all their partitions.

        The hold ends by itself, and commits get most of the time, whatever a client asks.
        """
        shards = await self.all_shards()
        now = trio.current_time()
        if self._holder is not None or now < self._may_hold_at:
            message = "Another backup is starting, or has just held up commits. Try again later."
            raise KafkaError(ErrorCode.COORDINATOR_NOT_AVAILABLE, message)
        self._holder, self._held_at = holder, now
        deadline = now + _LONGEST_BACKUP_HOLD_S
        self._hold_timer = self.runtime.scheduler.call_at(deadline, self._end_hold)
        committing = []
        for shard in shards:
            shard.holds_commits = True
            states = shard.transactions.items()
            committing += [(shard, key) for key, t in states if t.state is State.PREPARE_COMMIT]
        for shard, key in committing:
            while (t := shard.transactions.get(key)) and t.state is State.PREPARE_COMMIT:
                if shard.journal.is_closed or not await self._wait_ended(key, deadline):
                    message = "A transaction cannot finish its commit."
                    raise KafkaError(ErrorCode.COORDINATOR_NOT_AVAILABLE, message)

    def release_commits(self, holder: object) -> dict[int, int]:
        """Returns the leader epoch of each partition that was held all the while."""
        if holder is not self._holder:
            return {}
        held = [shard.journal.partition for shard in self.loaded_shards if shard.holds_commits]
        self._hold_timer.cancel()
        self._end_hold()
        return {partition.index: partition.leader_epoch for partition in held}

    def _end_hold(self) -> None:
        now = trio.current_time()
        held_s = now - self._held_at
        self._holds_paid_at = max(self._holds_paid_at, self._held_at) + held_s / _HELD_SHARE
        self._may_hold_at = max(now + held_s, self._holds_paid_at - _HOLD_CREDIT_S)
        self._holder = None
        for shard in self.loaded_shards:
            shard.holds_commits = False
        while self._endings:
            self._endings.popitem()[1].set()

    async def _step(self, shard: TransactionShard, step: Callable[[], T]) -> T:
        while not shard.journal.is_closed:
            with contextlib.suppress(NoProducerIdError):
                return step()
            try:
                await self._producer_ids.refill()
            except KafkaError:
                raise KafkaError(ErrorCode.COORDINATOR_LOAD_IN_PROGRESS) from None
        raise KafkaError(ErrorCode.NOT_COORDINATOR)

    async def _wait_ended(self, transactional_id: str, deadline: float) -> bool:
        ended = self._endings.setdefault(transactional_id, trio.Event())
        with trio.move_on_at(deadline):
            await ended.wait()
        return ended.is_set()

    async def _finish(self, shard: TransactionShard, decision: Decision) -> None:
        await self._markers.deliver(decision)
        while True:
            with contextlib.suppress(KafkaError):
                shard.complete(decision.transactional_id)
                break
            await trio.sleep(RETRY_MS / 1000)
        if (ended := self._endings.pop(decision.transactional_id, None)) is not None:
            ended.set()

    async def _sweep(
        self,
        shard: TransactionShard,
        interval_ms: int,
        ids: Callable[[], Iterable[str]],
        step: Callable[[str], object],
    ) -> None:
        """What cannot be written now is left for the next time."""
        while True:
            await trio.sleep(interval_ms / 1000)
            for count, transactional_id in enumerate(list(ids())):
                if count % _IDS_PER_SLICE == 0:
                    await trio.lowlevel.checkpoint()
                with contextlib.suppress(KafkaError):
                    await self._step(shard, partial(step, transactional_id))
