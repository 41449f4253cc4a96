"""Writes records to a topic and reads them back, with no client library."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ottla._client.client import TopicPartition
from ottla._client.reading import unpack
from ottla._client.writing import in_batches, partition_of
from ottla.protocol.messages import fetch, list_offsets, produce
from ottla.protocol.messages.init_producer_id import InitProducerIdRequest
from ottla.protocol.records import batch as batches
from ottla.protocol.records import record as stored
from ottla.testing._client import TIMEOUT_MS, Client, require_success

_FETCH_BYTES = 8 << 20
# The last versions that name a topic, and need no id.
_PRODUCE, _FETCH, _LIST_OFFSETS = 12, 12, 7
_EARLIEST, _LATEST, _READ_COMMITTED = -2, -1, 1


class Record(NamedTuple):
    """To seed, text is taken as UTF-8. What is read back holds bytes, and has every field."""

    value: bytes | str | None
    key: bytes | str | None = None
    headers: Sequence[tuple[str, bytes | str | None]] | Mapping[str, bytes | str | None] = ()
    timestamp_ms: int | None = None
    partition: int | None = None
    offset: int | None = None


Encoded = tuple[int | None, stored.Record]
"""A record to write, and its partition if it names one."""


def encoded(given: Record | bytes | str | None, now_ms: int) -> Encoded:
    record = given if isinstance(given, Record) else Record(given)
    timestamp_ms = now_ms if record.timestamp_ms is None else record.timestamp_ms
    for name, number in [("timestamp_ms", timestamp_ms), ("partition", record.partition or 0)]:
        if not isinstance(number, int):
            raise TypeError(f"A record's {name} is an int, not {type(number).__name__}.")
    key, value = _as_bytes(record.key), _as_bytes(record.value)
    return record.partition, stored.Record(0, timestamp_ms, key, value, _headers(record.headers))


def _headers(given: Any) -> tuple[tuple[bytes, bytes | None], ...]:
    pairs = list(given.items() if isinstance(given, Mapping) else given or ())
    for pair in pairs:
        # Text of two characters would unpack as a pair too.
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], str)):
            raise TypeError(
                f"Headers are a dict or a list of (name, value), with text for names: {given!r}."
            )
    return tuple((name.encode(), _as_bytes(value)) for name, value in pairs)


def write(client: Client, topic: str, partition_count: int, records: Sequence[Encoded]) -> None:
    by_partition: dict[int, list[stored.Record]] = {}
    for number, (index, entry) in enumerate(records):
        if index is None:
            index = partition_of(entry.key, number, partition_count)
        by_partition.setdefault(index, []).append(entry)
    for index in by_partition:
        client.partition(topic, index)
    # Idempotent, so that a retry on a new leader repeats nothing.
    producer = client.call(InitProducerIdRequest(transactional_id=None))
    require_success(producer, "Could not get a producer id")
    for index, entries in by_partition.items():
        sequence = 0
        for chunk in in_batches(entries):
            batch, _ = batches.build_batch(chunk, 0, producer.producer_id, 0, sequence)
            sequence += len(chunk)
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
        chunk = unpack(TopicPartition(topic, index), answer, offset)
        start, offset = offset, chunk.next_offset
        for batch, _ in chunk.batches:
            for each in batches.batch_records(batch):
                if each.offset >= start:
                    headers = [
                        (name.decode(errors="replace"), value) for name, value in each.headers
                    ]
                    records.append(
                        Record(each.value, each.key, headers, each.timestamp, index, each.offset)
                    )
        if offset == start or offset >= answer.last_stable_offset:
            return records, offset


def _as_bytes(value: object) -> bytes | None:
    if value is None or isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return value.encode()
    raise TypeError(f"A record holds bytes, text or None, not {type(value).__name__}.")
