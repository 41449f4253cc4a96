"""Sends a share group's dead letters back to the partitions that they came from, each once."""

import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ottla._client import reading
from ottla._client.client import Client, TopicPartition
from ottla._client.errors import ClientError, NotFoundError, refusal
from ottla._client.offsets import EARLIEST, LATEST, Offsets, offsets_at
from ottla._client.shares import dead_letters
from ottla._client.shares.dead_letters import DeadLetter
from ottla._client.shares.ledger import Announcement, Entry, Ledger, Route
from ottla._client.writing import in_batches, new_producer, send_batch, unless_passing
from ottla.protocol.errors import ErrorCode
from ottla.protocol.records import batch as batches
from ottla.protocol.records.record import Record

_WRITTEN = (ErrorCode.NONE, ErrorCode.DUPLICATE_SEQUENCE_NUMBER)
_TOO_LARGE = (ErrorCode.MESSAGE_TOO_LARGE, ErrorCode.RECORD_LIST_TOO_LARGE)
_LETTERS_PER_STEP = 200
_GONE = "was deleted or replaced, and its dead letter holds no copy"
_UNCOMMITTED = "belongs to a transaction that was aborted, or waits behind one that is open"


@dataclass
class Tally:
    """Of the dead letters from one partition."""

    originals: int = 0
    copies: int = 0
    """The original is gone, so the dead letter's key and value stand in."""
    lost: int = 0
    """There is nothing to send, or nowhere to send it."""
    why_lost: str | None = None
    """For the first of those."""


class _Step(NamedTuple):
    route: Route
    records: list[Record]
    """Each has the offset of its dead letter."""
    until: int


class Redrive:
    """Covers the dead letters that exist when it is made."""

    def __init__(self, client: Client, group: str, topic: str, only: Collection[str] = ()) -> None:
        """`only` names the topics to send back to, if not all."""
        self._client = client
        self._group = group
        self._only = only
        self._ledger = Ledger(client, group, client.topics([topic])[0].topic_id)
        self._ends = offsets_at(client, client.partitions(topic), LATEST)
        self._entries: dict[Route, Entry] = {}
        self._arrivals: list[Route] = []
        """Those whose announced batch was found, which the ledger does not know yet."""
        self._partition_counts: dict[str, int] = {}
        self._producer = -1, -1
        self._sequences: dict[TopicPartition, int] = {}

    def survey(self) -> dict[TopicPartition, Tally]:
        """What `send` would do. It changes nothing."""
        self._read_ledger()
        tallies: dict[TopicPartition, Tally] = {}
        for _ in self._steps(tallies):
            pass
        return tallies

    def send(self, skips_lost: bool) -> dict[TopicPartition, Tally]:
        self._ledger.take_over()
        self._read_ledger()
        self._note_arrivals()
        self._producer = new_producer(self._client)
        tallies = self._finish_announced()
        for route, records, until in self._steps(tallies):
            if (why := tallies[route.origin].why_lost) and not skips_lost:
                raise ClientError(f"{why} Run this again to see what is left.")
            for batch in in_batches(records) if records else ():
                self._send(route, batch)
            self._note(route, Entry(until))
        return tallies

    def close_books(self) -> None:
        """In place of `send`, when nothing is left: a run may have died after its last batch."""
        if self._arrivals:
            self.send(skips_lost=False)

    def _note_arrivals(self) -> None:
        """The proof is in the origin's log, where retention will delete it."""
        for route in self._arrivals:
            self._note(route, self._entries[route])

    def _read_ledger(self) -> None:
        self._entries, self._arrivals = self._ledger.read(), []
        for route, (_, announced) in self._entries.items():
            if announced and self._has_arrived(route.origin, announced):
                self._entries[route] = Entry(announced.until)
                self._arrivals.append(route)

    def _has_arrived(self, origin: TopicPartition, announced: Announcement) -> bool:
        if not self._exists(origin):
            return False
        start = offsets_at(self._client, [origin], EARLIEST)[origin]
        end, offset = (
            offsets_at(self._client, [origin], LATEST)[origin],
            max(start, announced.floor),
        )
        wanted = announced.producer_id, announced.sequence
        while offset < end:
            chunk = reading.fetch(self._client, {origin: offset}, committed=False)[origin]
            if any((each.producer_id, each.base_sequence) == wanted for _, each in chunk.batches):
                return True
            if chunk.is_out_of_range:
                break
            offset = chunk.next_offset
        return False

    def _finish_announced(self) -> dict[TopicPartition, Tally]:
        """The earlier run's batch may still be on its way, so this one is sent as its retry."""
        tallies: dict[TopicPartition, Tally] = {}
        for route, entry in list(self._entries.items()):
            if not (announced := entry.announced) or not self._is_wanted(route.origin):
                continue
            source = next(each for each in self._ends if each.partition == route.source)
            tally, records = Tally(), []
            for own, letters in self._pending({source: entry.reached}):
                if own == route and (due := [x for x in letters if _before(x, announced.until)]):
                    records += self._resolve(due, tally)
            if records and not tally.lost:
                self._note(route, entry)
                refused = self._write(route.origin, records, announced)
                if not refused or self._has_arrived(route.origin, announced):
                    self._note(route, Entry(announced.until))
                    total = tallies.setdefault(route.origin, Tally())
                    total.originals += tally.originals
                    total.copies += tally.copies
        return tallies

    def _steps(self, tallies: dict[TopicPartition, Tally]) -> Iterator[_Step]:
        for route, letters in self._pending(offsets_at(self._client, self._ends, EARLIEST)):
            tally = tallies.setdefault(route.origin, Tally())
            for start in range(0, len(letters), _LETTERS_PER_STEP):
                some = letters[start : start + _LETTERS_PER_STEP]
                yield _Step(route, self._resolve(some, tally), some[-1].record.offset + 1)

    def _pending(self, starts: Offsets) -> Iterator[tuple[Route, list[DeadLetter]]]:
        """A leader that fails may write a dead letter twice.

        Only the last of them counts, so that a run which ends between the two repeats nothing.
        """
        last: dict[object, int] = {}
        firsts: Offsets = {}
        for source, letter in self._unsent(starts):
            last[source, _identity(letter)] = letter.record.offset
            firsts.setdefault(source, letter.record.offset)
        for source, letters in dead_letters.read(self._client, self._group, firsts, self._ends):
            by_route: dict[Route, list[DeadLetter]] = {}
            for each in letters:
                if last.get((source, _identity(each))) == each.record.offset:
                    by_route.setdefault(Route(source.partition, each.origin), []).append(each)
            yield from by_route.items()

    def _unsent(self, starts: Offsets) -> Iterator[tuple[TopicPartition, DeadLetter]]:
        for source, letters in dead_letters.read(self._client, self._group, starts, self._ends):
            for each in letters:
                reached = self._reached(Route(source.partition, each.origin))
                if self._is_wanted(each.origin) and not _before(each, reached):
                    yield source, each

    def _resolve(self, letters: list[DeadLetter], tally: Tally) -> list[Record]:
        origin, records, now_ms = letters[0].origin, [], time.time_ns() // 1_000_000
        if not self._exists(origin):
            tally.lost += len(letters)
            tally.why_lost = f"There is no partition {origin} any more."
            return []
        originals, uncommitted = dead_letters.originals(self._client, letters)
        for letter, original in zip(letters, originals, strict=True):
            is_withheld = letter.origin_offset in uncommitted  # Or it would pass for committed.
            if not is_withheld and (record := original or letter.copy):
                tally.originals += original is not None
                tally.copies += original is None
                # With its old timestamp, retention might delete it at once.
                records.append(record._replace(offset=letter.record.offset, timestamp=now_ms))
            else:
                tally.lost += 1
                fate = _UNCOMMITTED if is_withheld else _GONE
                place = f"offset {letter.origin_offset} of {origin}"
                tally.why_lost = tally.why_lost or f"The record at {place} {fate}."
        return records

    def _send(self, route: Route, records: list[Record]) -> None:
        origin, until = route.origin, records[-1].offset + 1
        floor = offsets_at(self._client, [origin], LATEST)[origin]
        sequence, reached = self._sequences.get(origin, 0), self._reached(route)
        announced = Announcement(until, floor, *self._producer, sequence)
        self._note(route, Entry(reached, announced))
        if (error := self._write(origin, records, announced)) is None:
            self._sequences[origin] = sequence + len(records)
            self._entries[route] = Entry(until)
        elif error.code in _TOO_LARGE and len(records) > 1:
            self._send(route, records[: len(records) // 2])
            self._send(route, records[len(records) // 2 :])
        else:
            raise error

    def _write(
        self, origin: TopicPartition, records: list[Record], announced: Announcement
    ) -> ClientError | None:
        """Returns the refusal, if the batch is not in the log."""
        producer = announced.producer_id, announced.producer_epoch, announced.sequence
        batch, _ = batches.build_batch(records, 0, *producer)
        answer = send_batch(self._client, origin, batch, unless_passing)
        return (
            None if answer.error_code in _WRITTEN else refusal(answer, f"Cannot write to {origin}")
        )

    def _note(self, route: Route, entry: Entry) -> None:
        self._ledger.write(route, entry)
        self._entries[route] = entry

    def _reached(self, route: Route) -> int:
        return self._entries.get(route, Entry()).reached

    def _is_wanted(self, origin: TopicPartition) -> bool:
        return not self._only or origin.topic in self._only

    def _exists(self, origin: TopicPartition) -> bool:
        if origin.topic not in self._partition_counts:
            try:
                self._partition_counts[origin.topic] = len(self._client.partitions(origin.topic))
            except NotFoundError:
                self._partition_counts[origin.topic] = 0
        return origin.partition < self._partition_counts[origin.topic]


def _before(letter: DeadLetter, offset: int) -> bool:
    return letter.record.offset < offset


def _identity(letter: DeadLetter) -> object:
    """With the copy, as offsets are used again in a topic that is made anew."""
    return letter.origin, letter.origin_offset, hash((letter.record.key, letter.record.value))
