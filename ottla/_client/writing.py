"""Writes records with acks=all. A retry repeats nothing, as the producer is idempotent."""

import random
from collections.abc import Callable, Iterator
from typing import Any

from ottla._client.client import Client, TopicPartition
from ottla._client.errors import ClientError, NotFoundError, UnavailableError, check, refusal
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.init_producer_id import InitProducerIdRequest
from ottla.protocol.messages.produce import PartitionProduceData, ProduceRequest, TopicProduceData
from ottla.protocol.records import batch as batches
from ottla.protocol.records import compression
from ottla.protocol.records.record import Record

_BATCH_BYTES, _BYTES_PER_RECORD = 500_000, 20
_SEQUENCES = 1 << 31
# A batch is refused as a whole for these, though a part of it may be fine.
_DUE_TO_RECORDS = {
    ErrorCode.INVALID_RECORD,
    ErrorCode.INVALID_TIMESTAMP,
    ErrorCode.MESSAGE_TOO_LARGE,
    ErrorCode.RECORD_LIST_TOO_LARGE,
}
_AUTO_CREATE = "auto.create.topics.enable"


class RejectedError(ClientError):
    """The broker will not take this record."""

    def __init__(self, error: ClientError, record: Record) -> None:
        super().__init__(str(error), error.code)
        self.exit_status = error.exit_status
        self.record = record


class Writer:
    """A record's `offset` is the caller's own label for it, and must rise from one to the next."""

    def __init__(self, client: Client, topic: str, codec: int = compression.NONE) -> None:
        self._client = client
        self._topic = topic
        self._codec = codec
        self.partition_count = _partition_count(client, topic)
        self.written = 0
        self.written_bytes = [0] * self.partition_count
        self.last_written: tuple[int, int] | None = None
        """The partition and the offset of the latest record."""
        self._producer = new_producer(client)
        self._sequences = [0] * self.partition_count
        self._queued: dict[int, list[Record]] = {}
        self._turn = random.randrange(self.partition_count)

    def add(self, record: Record, partition: int | None = None) -> None:
        if partition is None:
            partition = partition_of(record.key, self._turn, self.partition_count)
        self._queued.setdefault(partition, []).append(record)

    def flush(self) -> None:
        """If a record is refused, all before it are written first, whatever their partition."""
        queued, self._queued = self._queued, {}
        rejected: RejectedError | None = None
        for partition, records in queued.items():
            due = [r for r in records if r.offset < rejected.record.offset] if rejected else records
            try:
                for chunk in in_batches(due) if due else ():
                    self._write(TopicPartition(self._topic, partition), chunk)
            except RejectedError as error:
                rejected = error
        if rejected:
            raise rejected
        self._turn += 1

    def _write(self, partition: TopicPartition, records: list[Record]) -> None:
        index = partition.partition
        batch, header = batches.build_batch(records, 0, *self._producer, self._sequences[index])
        if self._codec:
            body = compression.compress(self._codec, batch[batches.HEADER_BYTES :])
            batch, _ = batches.assemble(header._replace(attributes=self._codec), body)
        answer = send_batch(self._client, partition, batch, unless_passing)
        if answer.error_code in _DUE_TO_RECORDS and len(records) > 1:
            self._write(partition, records[: len(records) // 2])
            self._write(partition, records[len(records) // 2 :])
        elif answer.error_code not in (ErrorCode.NONE, ErrorCode.DUPLICATE_SEQUENCE_NUMBER):
            for culprit in answer.record_errors:
                answer.error_message = culprit.batch_index_error_message or answer.error_message
            raise RejectedError(refusal(answer, f"Cannot write to {partition}"), records[0])
        else:
            self._sequences[index] = (self._sequences[index] + len(records)) % _SEQUENCES
            self.written += len(records)
            self.written_bytes[index] += len(batch)
            self.last_written = index, answer.base_offset + len(records) - 1


def new_producer(client: Client) -> tuple[int, int]:
    """Its id and epoch."""

    def attempt() -> tuple[int, int]:
        answer = client.ask(InitProducerIdRequest(transactional_id=None))
        check(answer, "Cannot start a producer")
        return answer.producer_id, answer.producer_epoch

    return client.retrying(attempt)


def send_batch(
    client: Client,
    partition: TopicPartition,
    batch: memoryview,
    read: Callable[[TopicPartition, Any], Any],
    transactional_id: str | None = None,
) -> Any:
    """Returns the partition's answer. `read` raises UnavailableError to have it sent again."""
    data = [PartitionProduceData(index=partition.partition, records=batch)]
    request = ProduceRequest(
        transactional_id=transactional_id,
        acks=-1,
        timeout_ms=client.broker_timeout_ms,
        topic_data=[TopicProduceData(name=partition.topic, partition_data=data)],
    )
    return client.ask_all_leaders(
        [partition],
        lambda _: request,
        lambda response: [(partition, response.responses[0].partition_responses[0])],
        read,
    )[partition]


def unless_passing(partition: TopicPartition, answer: Any) -> Any:
    if answer.error_code:
        error = refusal(answer, f"Cannot write to {partition}")
        if isinstance(error, UnavailableError | NotFoundError):
            raise UnavailableError(str(error), error.code)
    return answer


def _partition_count(client: Client, topic: str) -> int:
    """Has the broker create the topic, if it does that."""

    def attempt() -> int:
        try:
            return len(client.topics([topic], create=True)[0].partitions)
        except NotFoundError as error:
            # Apache Kafka gives this answer while it creates a topic, too.
            if error.code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION and _creates_topics(client):
                message = f"Topic {topic!r} was not created. The broker's log says why."
                raise UnavailableError(message, error.code) from None
            raise

    return client.retrying(attempt)


def _creates_topics(client: Client) -> bool:
    from ottla._client import configs

    try:
        found = configs.describe(client, configs.Resource(configs.BROKER, str(min(client.brokers))))
    except ClientError:
        return True
    return any(entry.name == _AUTO_CREATE and entry.value == "true" for entry in found)


def in_batches(records: list[Record]) -> Iterator[list[Record]]:
    start = size = 0
    for number, (_, _, key, value, headers) in enumerate(records):
        own = _BYTES_PER_RECORD + len(key or b"") + len(value or b"")
        for name, header_value in headers:
            own += len(name) + len(header_value or b"")
        if size and size + own > _BATCH_BYTES:
            yield records[start:number]
            start, size = number, 0
        size += own
    yield records[start:]


def partition_of(key: bytes | None, turn: int, partition_count: int) -> int:
    return (turn if key is None else murmur2(key) & 0x7FFFFFFF) % partition_count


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
