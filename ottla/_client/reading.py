"""Reads records, leaving out transaction markers and, if asked, what was aborted."""

import heapq
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ottla._client.client import PARTITIONS_PER_REQUEST, Client, TopicPartition, by_topic
from ottla._client.errors import ClientError, DeniedError, check_partition
from ottla._client.matching import Condition, Period
from ottla._client.offsets import EARLIEST, LATEST, Offsets, offsets_at
from ottla._client.places import Place
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.fetch import FetchPartition, FetchRequest, FetchTopic
from ottla.protocol.records import batch as batches
from ottla.protocol.records import compression
from ottla.protocol.records.batch import BatchHeader
from ottla.protocol.records.record import Record

_PARTITION_BYTES = 1 << 20
_RESPONSE_BYTES = 16 << 20
# Brokers are asked together, so news from one waits for the others' empty answers.
_IDLE_WAIT_MS = 100
_DISORDER_OFFSETS = 10_000


class Chunk(NamedTuple):
    """What one fetch brought from one partition."""

    batches: list[tuple[memoryview, BatchHeader]]
    """Those that a consumer is shown."""
    next_offset: int
    size: int
    is_out_of_range: bool = False
    high_watermark: int = 0


def fetch(
    client: Client,
    positions: Offsets,
    committed: bool,
    wait_ms: int = 0,
    partition_bytes: int = _PARTITION_BYTES,
) -> dict[TopicPartition, Chunk]:
    """From those partitions that are available, waiting for one if none is."""

    def build(own: list[TopicPartition]) -> FetchRequest:
        topics = [
            FetchTopic(
                topic=topic,
                partitions=[
                    FetchPartition(
                        partition=each.partition,
                        fetch_offset=positions[each],
                        partition_max_bytes=partition_bytes,
                    )
                    for each in members
                ],
            )
            for topic, members in by_topic(own).items()
        ]
        return FetchRequest(
            max_wait_ms=wait_ms,
            min_bytes=1,
            max_bytes=_RESPONSE_BYTES,
            isolation_level=int(committed),
            topics=topics,
        )

    def take(response: Any) -> Iterator[tuple[TopicPartition, Any]]:
        for topic in response.responses:
            for answer in topic.partitions:
                yield TopicPartition(topic.topic, answer.partition_index), answer

    def read(partition: TopicPartition, answer: Any) -> Chunk:
        if answer.error_code == ErrorCode.OFFSET_OUT_OF_RANGE:
            return Chunk([], positions[partition], 0, is_out_of_range=True)
        check_partition(answer, f"Cannot read {partition}")
        return unpack(partition, answer, positions[partition])

    def attempt() -> dict[TopicPartition, Chunk]:
        chunks, failure = client.ask_leaders(positions, build, take, read, len(positions))
        if failure and not chunks:
            raise failure
        return chunks

    return client.retrying(attempt)


def first_few(positions: Offsets) -> Offsets:
    """As many as one fetch can name without holding up a broker."""
    return dict(itertools.islice(positions.items(), PARTITIONS_PER_REQUEST))


def unpack(partition: TopicPartition, answer: Any, offset: int) -> Chunk:
    data = memoryview(answer.records or b"")
    if len(data) > batches.MAGIC_POSITION and data[batches.MAGIC_POSITION] != batches.MAGIC:
        raise ClientError(f"{partition} has a format from before Kafka 0.11 at offset {offset}.")
    upcoming = deque(
        sorted((each.first_offset, each.producer_id) for each in answer.aborted_transactions or ())
    )
    aborting: set[int] = set()
    shown = []
    for batch, header in batches.split_batches(data):
        while upcoming and upcoming[0][0] < header.next_offset:
            aborting.add(upcoming.popleft()[1])
        if header.attributes & batches.CONTROL:
            aborting.discard(header.producer_id)
        elif not (header.attributes & batches.TRANSACTIONAL and header.producer_id in aborting):
            shown.append((batch, header))
        offset = max(offset, header.next_offset)
    return Chunk(shown, offset, len(data), high_watermark=answer.high_watermark)


def records_of(
    partition: TopicPartition,
    batch: memoryview,
    header: BatchHeader,
    wanted: Sequence[Condition] = (),
) -> list[Record]:
    try:
        if batches.checksum(batch) != header.crc:
            raise ValueError("it does not match its CRC")
        if not wanted:
            return list(batches.batch_records(batch))
        body = _inflated(batch, header)
        if not all(each.may_be_in(header, body) for each in wanted):
            return []
        records = list(batches.batch_records(batch))
        for condition in wanted:
            records = list(filter(condition.matches, records))
        return records
    except (ValueError, KeyError) as error:
        raise ClientError(
            f"The batch of {partition} at offset {header.base_offset} is unreadable: "
            f"{error or 'it is too large'}. Start after it, at offset {header.next_offset}."
        ) from None


def _inflated(batch: memoryview, header: BatchHeader) -> bytes:
    body = batch[batches.HEADER_BYTES :]
    if not (codec := header.attributes & batches.CODEC_MASK):
        return bytes(body)
    try:  # This reuses its memory, which is much faster.
        return bytes(compression.decompress(codec, body, compression.SMALL_INFLATED_BYTES))
    except compression.InflatedTooLargeError:
        return bytes(compression.decompress(codec, body, compression.MAX_INFLATED_BYTES))


def read(
    client: Client,
    starts: Offsets,
    ends: Offsets | None,
    committed: bool = True,
    on_gap: Callable[[TopicPartition, int, int], None] = lambda *_: None,
    wanted: Sequence[Condition] = (),
) -> Iterator[tuple[TopicPartition, list[Record], int]]:
    """Yields records, which may be none, and the offset after them. Without `ends`, for ever.

    `on_gap` hears of offsets that were deleted before they could be read.
    """
    positions = {each: at for each, at in starts.items() if ends is None or at < ends[each]}
    wait_ms = 0
    while positions:
        # Without an end, any partition may be the next to get a record.
        asked = positions if ends is None else first_few(positions)
        chunks = fetch(client, asked, committed, wait_ms)
        wait_ms = 0 if any(chunk.size for chunk in chunks.values()) else _IDLE_WAIT_MS
        for partition, chunk in chunks.items():
            start, after = positions[partition], chunk.next_offset
            if chunk.is_out_of_range:
                after = _start_after_gap(client, partition, start)
                on_gap(partition, start, after)
            if after == start:
                continue
            # It goes to the back, so that a full response starves no partition.
            del positions[partition]
            if ends is None or after < ends[partition]:
                positions[partition] = after
            else:
                after = ends[partition]
            records: list[Record] = []
            try:
                for found in records_in(partition, chunk, start, after, wanted):
                    records += found
            except ClientError:
                if records:
                    yield partition, records, records[-1].offset + 1
                raise
            yield partition, records, after


def records_in(
    partition: TopicPartition, chunk: Chunk, start: int, end: int, wanted: Sequence[Condition]
) -> Iterator[list[Record]]:
    """Each batch's records. The CRC leaves out a batch's offset, so that must fit its place."""
    bounds = [header.base_offset for _, header in chunk.batches[1:]] + [chunk.high_watermark]
    for (batch, header), bound in zip(chunk.batches, bounds, strict=False):
        if start >= end:
            return
        if header.next_offset > bound:
            raise ClientError(
                f"The batches of {partition} are out of order from offset {start} on. "
                "Stop its leader and run `ottla log verify`."
            )
        if header.base_offset < end:
            found = records_of(partition, batch, header, wanted)
            yield [record for record in found if start <= record.offset < end]
        start = header.next_offset


def _start_after_gap(client: Client, partition: TopicPartition, offset: int) -> int:
    earliest = offsets_at(client, [partition], EARLIEST)[partition]
    if earliest <= offset:
        raise ClientError(
            f"{partition} now ends before offset {offset}: it was truncated or made anew. "
            "Start again from another place."
        )
    return earliest


def first_with_any(
    client: Client, starts: Offsets, ends: Offsets, committed: bool, wanted: Sequence[Condition]
) -> TopicPartition | None:
    found = read(client, starts, ends, committed, wanted=wanted)
    return next((partition for partition, records, _ in found if records), None)


def disorder(client: Client, offsets: Offsets, place: Place) -> str | None:
    """A remark if records from before a time closely follow the offsets that stand for it."""
    if place.time_ms is None:
        return None
    near = first_few(offsets)
    ends = offsets_at(client, near, LATEST, committed=True)
    ends = {each: min(ends[each], at + _DISORDER_OFFSETS // len(near)) for each, at in near.items()}
    try:
        found = first_with_any(client, near, ends, True, [Period(None, place.time_ms)])
    except DeniedError:
        return None
    return found and (
        f"The timestamps of {found} are out of order: records from before that time "
        f"follow offset {offsets[found]}, which is the first that is not."
    )


def starts_of_last(
    client: Client,
    ends: Offsets,
    count: int,
    committed: bool = True,
    wanted: Sequence[Condition] = (),
) -> Offsets:
    """Where to start so as to get the newest `count` records of all these partitions together."""
    earliest = offsets_at(client, ends, EARLIEST)
    found: dict[TopicPartition, list[tuple[int, int, TopicPartition]]] = {p: [] for p in ends}
    upper, step = dict(ends), count
    # Markers and compaction leave offsets without records, so a window may have to grow.
    while upper := {p: at for p, at in upper.items() if at > earliest[p] and len(found[p]) < count}:
        lower = {partition: max(earliest[partition], at - step) for partition, at in upper.items()}
        for partition, records, _ in read(client, lower, upper, committed, wanted=wanted):
            found[partition] += [(each.timestamp, each.offset, partition) for each in records]
        upper, step = lower, step * 2
    newest_first = [sorted(each, key=lambda entry: -entry[1]) for each in found.values()]
    starts = dict(ends)
    merged = heapq.merge(*newest_first, reverse=True)
    for _, (_, offset, partition) in zip(range(count), merged, strict=False):
        starts[partition] = offset
    return starts
