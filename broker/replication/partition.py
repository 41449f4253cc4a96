"""Writing to a partition that this broker leads.

Clients' batches are queued, and those of one turn are checked against the producers' state and
written together. The broker's own records and markers are written at once.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from time import perf_counter
from typing import NamedTuple

import trio

from ottla.broker.log.state.producers import Verification
from ottla.broker.replication.followers import Followers
from ottla.broker.replication.replica import SYNC_PATIENCE_S, Replica
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.records.batch import TRANSACTIONAL, BatchHeader, batch_of_pairs
from ottla.protocol.records.markers import Marker, build_marker

logger = logging.getLogger(__name__)

ALL_ACKS = -1
_WRITTEN = memoryview(b"")
_batch_and_header = attrgetter("batch", "header")


@dataclass(slots=True)
class Append:
    """A client's valid batch, from when it is queued until its `acks` is met."""

    batch: memoryview
    header: BatchHeader
    acks: int
    timeout_ms: int
    verification: Verification | None
    base_offset: int = -1
    retried_timestamp: int | None = None
    """Set if the log had it already."""
    refusal: KafkaError | None = None
    busy_s: float = 0

    def on_outcome(self, error: KafkaError | None) -> None:
        raise NotImplementedError


class InTransaction(NamedTuple):
    """On whose behalf the broker writes."""

    producer_id: int
    producer_epoch: int
    verification: Verification | None


class Partition(Replica):
    _queued: list[Append] | None = None

    def append(self, append: Append) -> None:
        """It is written at the end of this turn, with the others that have come by then."""
        if self._queued is None:
            self._queued = []
            self._scheduler.soon(partial(self._write_queued, self._queued))
        self._queued.append(append)

    def _write_queued(self, queued: list[Append]) -> None:
        self._queued, began = None, perf_counter()
        try:
            self._check_and_write(queued)
        except Exception:
            logger.exception("An internal error ended a write to %s.", self)

        busy_s, log = (perf_counter() - began) / len(queued), self.log
        is_all_confirmed = (
            log.high_watermark == log.end_offset
            and self.flusher.wanted_offset <= self.durability.synced_offset
        )
        for append in queued:
            append.batch, append.busy_s = _WRITTEN, busy_s
            if append.base_offset < 0:
                append.on_outcome(append.refusal or KafkaError(ErrorCode.UNKNOWN_SERVER_ERROR))
            elif is_all_confirmed or not append.acks:
                append.on_outcome(None)
            else:
                self._confirm(append)

    def _check_and_write(self, queued: list[Append]) -> None:
        """Gives each its base offset, or else its refusal."""
        run: list[Append] = []
        producer_ids: set[int] = set()
        checked_acks, log = None, self.log
        segment_bytes = log.segment_bytes
        for append in queued:
            try:
                if append.acks != checked_acks or len(append.batch) > segment_bytes:
                    self._check_write(append.batch, append.acks == ALL_ACKS)
                    checked_acks = append.acks
                if (producer_id := append.header.producer_id) >= 0:
                    if producer_id in producer_ids or producer_id not in log.producers.by_id:
                        # Its checks depend on the batches before it.
                        self._write_run(run)
                        run, producer_ids = [], set()
                    if self._is_retry(append):
                        continue
                    producer_ids.add(producer_id)
                run.append(append)
            except KafkaError as error:
                append.refusal = error.with_traceback(None)
        self._write_run(run)

    def _is_retry(self, append: Append) -> bool:
        """Raises if the batch is out of its producer's turn, or of its transaction."""
        if original := self.log.producers.check(append.header):
            self.flusher.sync_if_due(must_survive=append.acks == ALL_ACKS)
            append.base_offset = original.base_offset
            append.retried_timestamp = original.max_timestamp
            return True
        self._check_transaction(append.header, append.verification)
        return False

    def _write_run(self, run: list[Append]) -> None:
        must_survive = any(
            each.acks == ALL_ACKS or each.header.attributes & TRANSACTIONAL for each in run
        )
        while run:
            offset, now_ms = self.log.end_offset, self._clock.wall_ms()
            try:
                count = self._write(list(map(_batch_and_header, run)), now_ms, must_survive)
            except KafkaError as error:
                for append in run:
                    append.refusal = error.with_traceback(None)
                return
            for append in run[:count]:
                append.base_offset = offset
                offset += append.header.record_count
            run = run[count:]

    def _confirm(self, append: Append) -> None:
        end_offset, flusher = append.base_offset + append.header.record_count, self.flusher
        timeout_ms: float = append.timeout_ms
        if len(self.state.isr) == 1:
            # As in Kafka, the request's timeout is for other replicas, and not for the disk.
            timeout_ms = max(timeout_ms, SYNC_PATIENCE_S * 1000)
        # Without followers, Kafka shows a write as soon as it has acknowledged it.
        is_alone = len(self.state.replicas) == 1
        # A leader that may have been replaced has only the commit to show that it has not.
        waits_for_commit = append.acks == ALL_ACKS or is_alone or self.rivals
        if waits_for_commit and self.log.high_watermark < end_offset:
            self.when_committed(end_offset, timeout_ms, append.on_outcome)
            return
        wanted = min(
            flusher.wanted_offset if waits_for_commit else flusher.flush_offset, end_offset
        )
        if wanted > self.durability.synced_offset:
            deadline = trio.current_time() + timeout_ms / 1000
            self._sync_waiters.add(wanted, deadline, append.on_outcome)
        else:
            append.on_outcome(None)

    def append_records(
        self,
        records: Sequence[tuple[bytes | None, bytes | None]],
        transaction: InTransaction | None = None,
    ) -> int:
        """Writes the broker's own keys and values as one batch, and returns the next offset."""
        now_ms = self._clock.wall_ms()
        batch, header = batch_of_pairs(records, now_ms, transaction and transaction[:2])
        if len(batch) > self.rules.max_bytes:
            raise KafkaError(ErrorCode.MESSAGE_TOO_LARGE)
        self._check_write(batch, needs_all=True)
        if transaction is not None:
            self.log.producers.check_epoch(*transaction[:2])
            self._check_transaction(header, transaction.verification)
        self._write([(batch, header)], now_ms)
        return self.log.end_offset

    def append_marker(self, marker: Marker, raises_epoch: bool) -> int:
        """Ends the producer's transaction here, and returns the next offset.

        Where each marker `raises_epoch`, one that does not is a late copy of an earlier one.
        """
        now_ms, log = self._clock.wall_ms(), self.log
        batch, header = build_marker(marker, now_ms, self.rules.uses_log_append_time)
        self._check_write(batch, needs_all=True)
        is_open = marker.producer_id in log.transactions.open
        log.producers.check_marker(marker, must_raise_epoch=raises_epoch and is_open)
        asking = log.producers.verifications.get(marker.producer_id)
        self._write([(batch, header)], now_ms)
        if raises_epoch and asking and asking.epoch >= marker.producer_epoch:
            # That question is about the next transaction, which this marker does not end.
            log.producers.verifications[marker.producer_id] = asking
        return log.end_offset

    def begin_verification(
        self, producer_id: int, producer_epoch: int, sequence: int = 0
    ) -> Verification | None:
        """Call before asking the coordinator whether this partition is in the transaction.

        Returns what the append needs, or None if there is no need to ask.
        """
        log = self.log
        if producer_id in log.transactions.open:
            producer = log.producers.by_id.get(producer_id)
            if producer is None or producer_epoch == producer.epoch:
                return None
        return log.producers.begin_verification(
            producer_id, producer_epoch, sequence, self._clock.wall_ms()
        )

    def _check_write(self, batch: memoryview, needs_all: bool) -> None:
        followers = self.followers
        if followers is None:
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)
        if self.log.unknown_state_offset is not None:
            raise self.unknown_state_error()
        if followers.by_id:
            self._check_replicated_write(followers, needs_all)
        if len(batch) > (segment_bytes := self.log.segment_bytes):
            raise KafkaError(
                ErrorCode.RECORD_LIST_TOO_LARGE,
                f"The batch has {len(batch)} bytes, and segment.bytes is {segment_bytes}.",
            )

    def _check_transaction(self, header: BatchHeader, verification: Verification | None) -> None:
        """A write that came after its transaction's marker would hold up readers for ever."""
        log, producer_id = self.log, header.producer_id
        if producer_id in log.transactions.open:
            if not header.attributes & TRANSACTIONAL:
                raise KafkaError(
                    ErrorCode.INVALID_TXN_STATE,
                    f"Producer {producer_id} has a transaction open, and wrote outside it.",
                )
        elif header.attributes & TRANSACTIONAL and (
            verification is None or verification is not log.producers.verifications.get(producer_id)
        ):
            raise KafkaError(ErrorCode.INVALID_TXN_STATE, "The transaction has already ended.")

    def _write(
        self, batches: list[tuple[memoryview, BatchHeader]], now_ms: int, must_survive: bool = True
    ) -> int:
        """Returns how many of the leading batches it has written."""
        followers, base_offset = self.check_leader(), self.log.end_offset
        try:
            if self.reserve.is_full:
                self.require_room(batches[0][1])
            count = self.log.append(batches, self.leader_epoch, now_ms)
        except OSError as error:
            raise self.write_error(error) from None
        # Whoever is in sync must keep what is committed, however it was written.
        self.after_write(must_survive or bool(followers.by_id))
        if followers.by_id:
            followers.on_append(base_offset, trio.current_time())
            self.append_watchers.call_once()
        self.advance_high_watermark(followers)
        return count

    def _check_replicated_write(self, followers: Followers, needs_all: bool) -> None:
        if self._standing.is_draining:
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)
        if needs_all and self.is_under_min_isr:
            raise KafkaError(
                ErrorCode.NOT_ENOUGH_REPLICAS,
                f"{self} has {len(self.state.isr)} replica(s) in sync, and min.insync.replicas "
                f"is {self.log.settings.min_insync_replicas}.",
            )
        if (rivals := self.rivals) and (
            self.is_under_min_isr
            or not followers.can_vouch(rivals, self.log.end_offset, trio.current_time())
        ):
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)
