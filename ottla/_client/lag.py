"""How far a group is behind: in records that it has yet to get, and in the age of the oldest.

The difference of two offsets also counts markers, aborted records and what compaction removed.
So this counts from the headers of the batches, and estimates only what lies past a budget of bytes.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

from ottla._client.client import Client, TopicPartition
from ottla._client.errors import ClientError
from ottla._client.offsets import EARLIEST, LATEST, Offsets, offsets_at
from ottla._client.reading import Chunk, fetch, first_few, records_of
from ottla.protocol.records.batch import LOG_APPEND_TIME

_SMALLEST_SHARE_BYTES = 16 << 10
_MAX_SHARES = 16
_LARGEST_FETCH_BYTES = 4 << 20
# Within a batch that spans less, one record's time stands for all, which saves parsing it.
_CLOSE_ENOUGH_MS = 1000
# Kafka's cleaner has replaced such a batch's first timestamp.
_HAS_DELETE_HORIZON = 0x40

Position = tuple[TopicPartition, int]


class Lag(NamedTuple):
    end_offset: int
    records: int
    seconds: float | None
    """None if the oldest unread record could not be seen, or has no timestamp."""
    is_exact: bool


@dataclass
class _Count:
    start: int
    reached: int
    records: int = 0
    oldest_ms: int | None = None
    spent_bytes: int = 0
    shares: int = 0
    """How many times it has been given a share of the budget."""

    def take(self, partition: TopicPartition, chunk: Chunk, end: int) -> None:
        for batch, header in chunk.batches:
            low, high = max(header.base_offset, self.reached), min(header.next_offset, end)
            if low >= high or not header.record_count:
                continue
            is_dense = header.record_count == header.last_offset_delta + 1
            is_dense &= not header.attributes & _HAS_DELETE_HORIZON
            is_appended = header.attributes & LOG_APPEND_TIME
            first_ms = header.max_timestamp if is_appended else header.base_timestamp
            is_timed = self.records or header.max_timestamp - first_ms < _CLOSE_ENOUGH_MS
            if is_dense and (is_timed or low == header.base_offset):
                count = high - low
            elif self.records and (low, high) == (header.base_offset, header.next_offset):
                count = header.record_count
            else:
                unread = [r for r in records_of(partition, batch, header) if low <= r.offset < high]
                count, first_ms = len(unread), unread[0].timestamp if unread else -1
            if count and not self.records and first_ms >= 0:
                self.oldest_ms = first_ms
            self.records += count
        self.reached = min(chunk.next_offset, end)
        self.spent_bytes += chunk.size


class LagMeter:
    """Remembers its counts, so that a group that stands still is counted further each time."""

    def __init__(self, budget_bytes: int | None) -> None:
        self._budget_bytes = budget_bytes
        self._counts: dict[tuple[bytes, Position], _Count] = {}

    def measure(self, client: Client, positions: Collection[Position]) -> dict[Position, Lag]:
        """Leaves out partitions that are unavailable, or gone."""
        topics = client.metadata({partition.topic for partition, _ in positions}).topics
        ids = {
            TopicPartition(topic.name or "", each.partition_index): topic.topic_id
            for topic in topics
            for each in topic.partitions
        }
        known = {partition for partition, _ in positions if partition in ids}
        ends = offsets_at(client, known, LATEST, partial=True)
        behind = {partition for partition, at in positions if at < ends.get(partition, 0)}
        starts = offsets_at(client, behind, EARLIEST, partial=True)
        stable_ends = offsets_at(client, behind, LATEST, committed=True, partial=True)

        counts = {}
        for position in positions:
            partition, offset = position
            if partition in ends:
                start = max(offset, starts.get(partition, 0))
                count = self._counts.get((ids[partition], position))
                is_valid = count and count.start == start and count.reached <= ends[partition]
                counts[position] = count if count and is_valid else _Count(start, start)
        stable_ends = {each: min(at, ends[each]) for each, at in stable_ends.items()}
        self._count(client, counts, stable_ends, committed=True)
        self._counts = {(ids[position[0]], position): each for position, each in counts.items()}
        # What an open transaction holds back is lag too, but it may yet be aborted.
        counts = {position: replace(count) for position, count in counts.items()}
        held = {at: c for at, c in counts.items() if c.reached >= stable_ends.get(at[0], 1 << 63)}
        self._count(client, held, ends, committed=False)
        return {position: _lag(count, ends[position[0]]) for position, count in counts.items()}

    def _count(
        self, client: Client, counts: dict[Position, _Count], ends: Offsets, committed: bool
    ) -> None:
        left = {at: count for at, count in counts.items() if count.reached < ends.get(at[0], 0)}
        share = max((self._budget_bytes or 1 << 62) // max(len(left), 1), _SMALLEST_SHARE_BYTES)
        for count in left.values():
            count.shares = min(count.shares + 1, _MAX_SHARES)
        for topic in {partition.topic for partition, _ in left}:
            own = [(at[0], count) for at, count in left.items() if at[0].topic == topic]
            try:
                while own := _unfinished(own, ends, share):
                    own = _advance(client, own, ends, committed, share)
            except ClientError:
                continue  # Offsets alone still give an estimate.


_Work = list[tuple[TopicPartition, _Count]]


def _unfinished(work: _Work, ends: Offsets, share: int) -> _Work:
    return [(p, c) for p, c in work if c.reached < ends[p] and c.spent_bytes < c.shares * share]


def _advance(client: Client, work: _Work, ends: Offsets, committed: bool, share: int) -> _Work:
    """One fetch. Returns the counts that may get further."""
    turn = dict(reversed(work))  # Several groups may read one partition.
    positions = first_few({partition: count.reached for partition, count in turn.items()})
    chunks = fetch(client, positions, committed, 0, min(share, _LARGEST_FETCH_BYTES))
    for partition, chunk in chunks.items():
        turn[partition].take(partition, chunk, ends[partition])
    if any(turn[partition].reached > at for partition, at in positions.items()):
        return work
    return [(p, count) for p, count in work if p not in positions or turn[p] is not count]


def _lag(count: _Count, end: int) -> Lag:
    unseen, seen = max(end - count.reached, 0), count.reached - count.start
    records = count.records + round(unseen * (count.records / seen if count.records else 1))
    if count.oldest_ms is None:
        return Lag(end, records, None if records else 0.0, not unseen)
    return Lag(end, records, round(max(time.time() - count.oldest_ms / 1000, 0), 3), not unseen)
