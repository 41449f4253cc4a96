"""The state machine of a share partition: who holds which records, and what becomes of them.

Every offset below `start` is finished, and none from `end` on has been delivered. A change takes
effect at once and is never undone. The caller stores `changes`, and confirms nothing before that.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, Protocol

from ottla.broker.coordinators.shares.delivery.rules import (
    MOST_UNFINISHED,
    MOST_WHEN_CROWDED,
    Rules,
)
from ottla.broker.coordinators.shares.delivery.spans import DYING, HELD, READY, WAITING, Span, Spans
from ottla.broker.coordinators.shares.state.model import ARCHIVED, ARCHIVING, AVAILABLE, Range
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.share_acknowledge import AcknowledgementBatch, AcknowledgeType
from ottla.protocol.messages.share_fetch import AcquiredRecords
from ottla.protocol.schema import INT32_MAX

_GAP, _ACCEPT, _RELEASE, _REJECT, _RENEW = map(int, AcknowledgeType)

Demand = tuple[str, int, bool]
"""A member's id; the records that it would like in each acquired range; and whether its limit is
strict. If not, a range goes on to the end of its last batch."""


class Letter(NamedTuple):
    """Records for the dead-letter topic."""

    first: int
    end: int
    delivery_count: int
    was_rejected: bool


class Source(Protocol):
    """The log, for one reply. It is asked for rising offsets."""

    limit_offset: int

    def read(self, first: int, end: int) -> int:
        """Finds whole batches with these offsets, or some. Returns their end, or else `first`."""

    def sift(self, window: "Window") -> bool:
        """Takes those batches for the reply, unless it has to `skip` or `defer` part of them."""


class Window:
    def __init__(self, rules: Rules, start_offset: int, stored: Iterable[Range] = ()) -> None:
        self.rules, self.spans, self.end = rules, Spans(), start_offset
        self.changes: list[Range] = []
        self.letters: list[Letter] = []
        """To be sent once `changes` are stored."""
        self.next_expiry_s = math.inf
        """No lock ends sooner."""
        self.is_crowded = False
        """Memory is short, so it takes only a few new records into flight."""
        self.log_start = 0
        """Only dead letters are unfinished before it."""
        for first, last, state, count, not_before_ms in stored:
            self._extend(first)
            self.end = last + 1
            span = Span(first, self.end, range(first, self.end), count)
            if state == ARCHIVING:
                span.state = DYING
                self.letters.append(Letter(first, self.end, count, count < rules.delivery_limit))
            elif state != AVAILABLE:
                continue
            elif not_before_ms and rules.backoff_ms:
                span.state, span.due = WAITING, not_before_ms
            self.spans.append(span)

    @property
    def start(self) -> int:
        ordered = self.spans.ordered
        return ordered[0].first if ordered else self.end

    @property
    def weight(self) -> int:
        """Its ranges, and the records that acknowledgements could turn into one each."""
        spans = self.spans
        return len(spans.ordered) + spans.record_counts[HELD] + spans.retrying_count

    def configure(self, rules: Rules) -> None:
        """Records stop waiting when the setting that they wait for is turned off."""
        old, self.rules = self.rules, rules
        if (old.backoff_ms and not rules.backoff_ms) or (
            old.waits_for_timestamp > rules.waits_for_timestamp
        ):
            for span in self.spans.ordered:
                is_wanted = rules.backoff_ms if span.count else rules.waits_for_timestamp
                if span.state == WAITING and not is_wanted:
                    span.is_timed = False
                    self.spans.change(span, READY)

    # Delivering

    def next_offset(self, limit_offset: int) -> int | None:
        """The first that `acquire` would look at, if any."""
        first, room = self._next(self._spare_count() > 0)[1:]
        return first if room > 0 and first < limit_offset else None

    def offered_count(self, limit_offset: int) -> int:
        """About as many records as could be acquired now, if any can."""
        return self.spans.record_counts[READY] + max(limit_offset - self.end, 0)

    def acquire(
        self, demand: Demand, max_records: int, source: Source, now_s: float
    ) -> list[AcquiredRecords]:
        spans, rules, acquired = self.spans, self.rules, list[AcquiredRecords]()
        member_id, batch_size, is_strict = demand
        deadline_s = now_s + rules.lock_ms / 1000
        takes_new, max_records = self._spare_count() > 0, min(max_records, MOST_UNFINISHED)
        is_strict |= self.is_crowded
        last_batch, is_throttled = None, False
        while max_records > 0:
            span, first, room = self._next(takes_new)
            size = min(max_records, room)
            if self.is_crowded and not (span and span.count):
                size = min(size, self._spare_count())
            if is_throttled and acquired and (span is None or span.batch is not last_batch):
                break
            if span is None:
                size = size if is_strict else min(size, max(batch_size, 1))
            elif most := rules.throttled_size(span.count, len(span.batch)):
                if acquired and (most == 1 or not is_throttled):
                    break
                size, max_records, is_throttled = min(size, most), min(max_records, most), True
            wanted_end = min(first + size, source.limit_offset)
            if wanted_end <= first or (end := source.read(first, wanted_end)) <= first:
                break
            self._extend(end)
            if not source.sift(self):
                continue
            span = span or spans.ordered[-1]
            if is_strict or is_throttled:
                end = min(end, wanted_end)
            end = min(end, first + MOST_UNFINISHED)
            if end < span.end:
                spans.split(span, end)
            spans.change(span, HELD, deadline_s, member_id)
            max_records -= span.end - first
            last = acquired[-1] if span.batch is last_batch else None
            if last and (last.last_offset + 1, last.delivery_count) == (first, span.count):
                last.last_offset = span.end - 1
            else:
                acquired.append(
                    AcquiredRecords(
                        first_offset=first, last_offset=span.end - 1, delivery_count=span.count
                    )
                )
            last_batch = span.batch
        if acquired and deadline_s < self.next_expiry_s:
            self.next_expiry_s = deadline_s
        return acquired

    def _spare_count(self) -> int:
        """How many more records may get their first delivery."""
        most = MOST_WHEN_CROWDED if self.is_crowded else MOST_UNFINISHED
        return most - self.spans.retrying_count - self.spans.record_counts[HELD]

    def _next(self, takes_new: bool) -> tuple[Span | None, int, int]:
        """The span to deliver, or None for what follows `end`; its offset; and the room for it."""
        spans, rules = self.spans, self.rules
        has_delays = rules.backoff_ms or rules.waits_for_timestamp
        for span in spans.ready:
            if (
                len(spans.ordered) > MOST_UNFINISHED
                and span.first >= spans.ordered[MOST_UNFINISHED].first
            ):
                break
            if takes_new or span.count:
                room = rules.max_locks - spans.record_counts[HELD] if has_delays else INT32_MAX
                return span, span.first, min(room, span.end - span.first)
        if self.is_crowded and (not takes_new or len(spans.ordered) >= MOST_WHEN_CROWDED):
            return None, self.end, 0
        if not has_delays:
            return None, self.end, rules.max_locks - (self.end - self.start)
        if not takes_new or len(spans.ordered) >= MOST_UNFINISHED:
            return None, self.end, 0
        # Counted from `start`, as Kafka does, one record that waits would hold up all the rest.
        counts = spans.record_counts
        return None, self.end, rules.max_locks - counts[HELD] - counts[DYING]

    def _extend(self, end: int) -> None:
        if end > self.end:
            self.spans.append(Span(self.end, end, range(self.end, end)))
            self.end = end

    def skip(self, first: int, end: int) -> bool:
        """These offsets hold nothing to deliver. Returns whether that is news."""
        if not any(span.state == READY for span in self.spans.overlapping(first, end)):
            return False
        for span in self.spans.within(first, end):
            if span.state == READY:
                self._finish(span)
        return True

    def has_untimed(self, first: int, end: int) -> bool:
        return any(map(_is_untimed, self.spans.overlapping(first, end)))

    def defer(self, first: int, end: int, due_ms: int | None) -> None:
        """Sets the time of these records' first delivery. With None, it has come."""
        for span in self.spans.within(first, end) if self.has_untimed(first, end) else ():
            if _is_untimed(span):
                span.is_timed = True
                if due_ms is not None:
                    self.spans.change(span, WAITING, due_ms)
                    self.spans.join_earlier(span)

    def drop_before(self, offset: int) -> None:
        """The log no longer has these. Dead letters are still owed for those that are dying."""
        self.log_start = max(self.log_start, offset)
        self._extend(offset)
        for span in self.spans.within(self.start, offset):
            if span.state != DYING:
                self._finish(span)

    # Settling

    def acknowledge(
        self, member_id: str, batches: Sequence[AcknowledgementBatch], now_s: float, now_ms: int
    ) -> None:
        """Takes all of these well-formed batches, or raises and changes nothing."""
        previous_last = -1
        for batch in batches:
            self._check(member_id, batch, previous_last)
            previous_last = batch.last_offset
        for batch in batches:
            for first, end, kind in _runs(batch):
                for span in self.spans.within(max(first, self.log_start), end):
                    if kind in (_ACCEPT, _GAP):
                        self._finish(span)
                    elif kind == _RELEASE:
                        self._release(span, now_ms)
                    elif kind == _REJECT:
                        self._give_up(span, was_rejected=True)
                    else:
                        span.due = now_s + self.rules.lock_ms / 1000
                        self.next_expiry_s = min(self.next_expiry_s, span.due)

    def _check(self, member_id: str, batch: AcknowledgementBatch, previous_last: int) -> None:
        # As in Kafka, what is below the start passes: retention may have taken it from its holder.
        offset, end = max(batch.first_offset, self.start, self.log_start), batch.last_offset + 1
        if offset >= end:
            return
        if end > self.end and self.spans.ordered:
            raise KafkaError(ErrorCode.INVALID_REQUEST, f"Offset {end - 1} was never acquired.")
        if not self.rules.may_renew and _RENEW in batch.acknowledge_types:
            message = "The group's share.renew.acknowledge.enable is false."
            raise KafkaError(ErrorCode.INVALID_RECORD_STATE, message)
        for span in self.spans.overlapping(offset, end) if offset != previous_last else ():
            if span.first > offset or span.holder != member_id:
                break
            offset = span.end
        if offset < end:
            message = f"The member does not hold offset {offset}. Its lock may have ended."
            raise KafkaError(ErrorCode.INVALID_RECORD_STATE, message)

    def release_all(self, member_id: str) -> None:
        """Its session has ended. That says nothing against the records, so they do not wait."""
        for span in [span for span in self.spans.held if span.holder == member_id]:
            self._release(span, None)

    def pass_time(self, now_s: float, now_ms: int) -> None:
        spans = self.spans
        if now_s >= self.next_expiry_s:
            for span in [span for span in spans.held if span.due <= now_s]:
                self._release(span, now_ms)
            self.next_expiry_s = min((span.due for span in spans.held), default=math.inf)
        while (waiting := spans.next_waiting()) and waiting.due <= now_ms:
            spans.change(waiting, READY)

    def bury(self, letter: Letter) -> None:
        """It is in the dead-letter topic."""
        for span in self.spans.within(letter.first, letter.end):
            self._finish(span)

    def _release(self, span: Span, now_ms: int | None) -> None:
        if span.count >= self.rules.delivery_limit:
            self._give_up(span, was_rejected=False)
            return
        due_ms = 0
        if now_ms is not None and (wait_ms := self.rules.backoff_after(span.count)):
            due_ms = now_ms + wait_ms
        self.spans.change(span, WAITING if due_ms else READY, due_ms)
        self.changes.append((span.first, span.end - 1, AVAILABLE, span.count, due_ms))

    def _give_up(self, span: Span, was_rejected: bool) -> None:
        if self.rules.has_dead_letters:
            self.spans.change(span, DYING)
            self.changes.append((span.first, span.end - 1, ARCHIVING, span.count, 0))
            self.letters.append(Letter(span.first, span.end, span.count, was_rejected))
        else:
            self._finish(span)

    def _finish(self, span: Span) -> None:
        # The start offset tells of the first. The rest are stored all alike, so that they merge.
        if span is not self.spans.ordered[0]:
            self.changes.append((span.first, span.end - 1, ARCHIVED, 0, 0))
        self.spans.remove(span)


def _is_untimed(span: Span) -> bool:
    return span.state == READY and not (span.count or span.is_timed)


def _runs(batch: AcknowledgementBatch) -> Iterator[tuple[int, int, int]]:
    first, types = batch.first_offset, batch.acknowledge_types
    if len(types) == 1:
        yield first, batch.last_offset + 1, types[0]
        return
    for kind, alike in groupby(types):
        end = first + len(list(alike))
        yield first, end, kind
        first = end
