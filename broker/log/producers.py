"""What a log remembers of each idempotent producer, to tell a retry from a new batch."""

from collections.abc import Iterable
from typing import NamedTuple

from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.records.batch import BatchHeader

# A producer may have this many requests in flight, and retry any of them.
REMEMBERED_BATCHES = 5
_SEQUENCE_MASK = (1 << 31) - 1


class StoredBatch(NamedTuple):
    base_sequence: int
    last_offset_delta: int
    base_offset: int
    max_timestamp: int


class Producer(NamedTuple):
    epoch: int
    last_write_ms: int
    batches: tuple[StoredBatch, ...]


class Producers:
    __slots__ = ("by_id",)

    def __init__(self, by_id: Iterable[tuple[int, Producer]] = ()) -> None:
        self.by_id = dict(by_id)

    def check(self, header: BatchHeader) -> StoredBatch | None:
        """Returns the original if the batch is a retry, and raises if it is out of turn."""
        producer = self.by_id.get(header.producer_id)
        if producer is None:
            return None
        sequence = header.base_sequence
        if header.producer_epoch == producer.epoch:
            for stored in producer.batches:
                if stored[0] == sequence and stored[1] == header.last_offset_delta:
                    return stored
            last = producer.batches[-1]
            expected = (last.base_sequence + last.last_offset_delta + 1) & _SEQUENCE_MASK
        elif header.producer_epoch > producer.epoch:
            expected = 0
        else:
            raise KafkaError(
                ErrorCode.INVALID_PRODUCER_EPOCH,
                f"Producer {header.producer_id} sent epoch {header.producer_epoch}, "
                f"after epoch {producer.epoch}.",
            )
        if sequence != expected:
            raise KafkaError(
                ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER,
                f"Producer {header.producer_id} sent sequence {sequence}, not {expected}.",
            )
        return None

    def note(self, header: BatchHeader, base_offset: int, now_ms: int) -> None:
        stored = StoredBatch(
            header.base_sequence, header.last_offset_delta, base_offset, header.max_timestamp
        )
        known = self.by_id.get(header.producer_id)
        earlier = known.batches if known and known.epoch == header.producer_epoch else ()
        batches = (*earlier[1 - REMEMBERED_BATCHES :], stored)
        self.by_id[header.producer_id] = Producer(header.producer_epoch, now_ms, batches)

    def expire(self, idle_since_ms: int) -> None:
        self.by_id = {
            producer_id: producer
            for producer_id, producer in self.by_id.items()
            if producer.last_write_ms > idle_since_ms
        }
