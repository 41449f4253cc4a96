"""Writes records to a topic and reads them back, with no client library."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ottla.protocol.messages import fetch, list_offsets, produce
from ottla.protocol.messages.init_producer_id import InitProducerIdRequest
from ottla.protocol.records import batch as batches
from ottla.protocol.records import record as stored
from ottla.testing._client import TIMEOUT_MS, Client, require_success

_BATCH_BYTES, _BYTES_PER_RECORD = 500_000, 40
_FETCH_BYTES = 8 << 20
# The last versions that name a topic, and need no id.
_PRODUCE, _FETCH, _LIST_OFFSETS = 12, 12, 7
_EARLIEST, _LATEST, _READ_COMMITTED = -2, -1, 1


class Record(NamedTuple):
    """To seed, text is taken as UTF-8. What is read back holds bytes, and has every field."""

    value: bytes | str | None
    key: bytes | str | None = None
    headers: Sequence[tuple[str, bytes | str | None]] = ()
    timestamp_ms: int | None = None
    partition: int | None = None
    offset: int | None = None


def write(client: Client, topic: str, partition_count: int, records: Sequence[Record]) -> None:
    by_partition: dict[int, list[stored.Record]] = {}
    now_ms = time.time_ns() // 1_000_000
    for number, record in enumerate(records):
        key, index = _as_bytes(record.key), record.partition
        if index is None:
            index = (number if key is None else murmur2(key) & 0x7FFFFFFF) % partition_count
        headers = tuple((name.encode(), _as_bytes(value)) for name, value in record.headers)
        timestamp_ms = now_ms if record.timestamp_ms is None else record.timestamp_ms
        entry = stored.Record(0, timestamp_ms, key, _as_bytes(record.value), headers)
        by_partition.setdefault(index, []).append(entry)
    for index in by_partition:
        client.partition(topic, index)
    # Idempotent, so that a retry on a new leader repeats nothing.
    producer = client.call(InitProducerIdRequest(transactional_id=None))
    require_success(producer, "Could not get a producer id")
    for index, entries in by_partition.items():
        for sequence, chunk in _chunks(entries):
            batch, _ = batches.build_batch(chunk, 0, producer.producer_id, 0, sequence)
            data = [produce.PartitionProduceData(index=index, records=batch)]
            topics = [produce.TopicProduceData(name=topic, partition_data=data)]
            request = produce.ProduceRequest(acks=-1, timeout_ms=TIMEOUT_MS, topic_data=topics)
            client.ask_leader(
                topic, index, request, _PRODUCE, lambda r: r.responses[0].partition_responses[0]
            )


def start_offset(client: Client, topic: str, index: int) -> int:
    return _list_offset(client, topic, index, _EARLIEST)


def _list_offset(client: Client, topic: str, index: int, timestamp: int) -> int:
    wanted = [list_offsets.ListOffsetsPartition(partition_index=index, timestamp=timestamp)]
    topics = [list_offsets.ListOffsetsTopic(name=topic, partitions=wanted)]
    request = list_offsets.ListOffsetsRequest(replica_id=-1, topics=topics)
    answer = client.ask_leader(
        topic, index, request, _LIST_OFFSETS, lambda r: r.topics[0].partitions[0]
    )
    return int(answer.offset)


def read(client: Client, topic: str, index: int, offset: int) -> tuple[list[Record], int]:
    """What `read_committed` shows from there on, and the offset after that."""
    # A new leader withholds this until it can show all that its predecessor acknowledged.
    _list_offset(client, topic, index, _LATEST)
    records: list[Record] = []
    while True:
        wanted = fetch.FetchPartition(
            partition=index, fetch_offset=offset, partition_max_bytes=_FETCH_BYTES
        )
        topics = [fetch.FetchTopic(topic=topic, partitions=[wanted])]
        request = fetch.FetchRequest(isolation_level=_READ_COMMITTED, topics=topics)
        answer = client.ask_leader(
            topic, index, request, _FETCH, lambda r: r.responses[0].partitions[0]
        )
        start = offset
        for batch, header, is_shown in _committed_batches(answer):
            offset = header.next_offset
            for each in batches.batch_records(batch) if is_shown else ():
                if each.offset >= start:
                    headers = [
                        (name.decode(errors="replace"), value) for name, value in each.headers
                    ]
                    records.append(
                        Record(each.value, each.key, headers, each.timestamp, index, each.offset)
                    )
        if offset == start or offset >= answer.last_stable_offset:
            return records, offset


def murmur2(data: bytes) -> int:
    """The hash by which Kafka's Java client picks a key's partition."""
    factor, mask, whole = 0x5BD1E995, 0xFFFFFFFF, len(data) // 4 * 4
    state = 0x9747B28C ^ len(data)
    for position in range(0, whole, 4):
        word = int.from_bytes(data[position : position + 4], "little") * factor & mask
        state = (state * factor ^ (word ^ word >> 24) * factor) & mask
    if data[whole:]:
        state = (state ^ int.from_bytes(data[whole:], "little")) * factor & mask
    state = (state ^ state >> 13) * factor & mask
    return state ^ state >> 15


def _committed_batches(answer: Any) -> Iterator[tuple[memoryview, batches.BatchHeader, bool]]:
    upcoming = sorted(
        (each.first_offset, each.producer_id) for each in answer.aborted_transactions or ()
    )
    aborting: set[int] = set()
    for batch, header in batches.split_batches(memoryview(answer.records)):
        while upcoming and upcoming[0][0] < header.next_offset:
            aborting.add(upcoming.pop(0)[1])
        is_marker = bool(header.attributes & batches.CONTROL)
        is_aborted = header.attributes & batches.TRANSACTIONAL and header.producer_id in aborting
        yield batch, header, not (is_marker or is_aborted)
        if is_marker:
            aborting.discard(header.producer_id)


def _chunks(entries: list[stored.Record]) -> Iterator[tuple[int, list[stored.Record]]]:
    start = size = 0
    for number, entry in enumerate(entries):
        parts = [entry.key, entry.value, *(part for header in entry.headers for part in header)]
        entry_size = _BYTES_PER_RECORD + sum(len(part or b"") for part in parts)
        if size and size + entry_size > _BATCH_BYTES:
            yield start, entries[start:number]
            start, size = number, 0
        size += entry_size
    yield start, entries[start:]


def _as_bytes(value: object) -> bytes | None:
    if value is None or isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return value.encode()
    raise TypeError(f"A record holds bytes, text or None, not {type(value).__name__}.")
