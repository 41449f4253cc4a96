"""What a log remembers of each producer, to tell a new batch from a retry and from a zombie's."""

from collections.abc import Container, Iterable
from typing import NamedTuple

from ottla.broker.log.state.transactions import Aborted, Transactions
from ottla.broker.platform.limits import warn_of_limit
from ottla.controller.model.metadata import REGISTRY_PRODUCER_ID
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.records.batch import CONTROL, LOG_APPEND_TIME, TRANSACTIONAL, BatchHeader
from ottla.protocol.records.markers import Marker, read_marker

# A producer may have this many requests in flight, and retry any of them.
REMEMBERED_BATCHES = 5
_SEQUENCE_MASK = (1 << 31) - 1
_MAX_EPOCH = (1 << 15) - 1
# As far as other topics let a timestamp lie ahead by default. A wild one must not count for ever.
_MOST_AHEAD_MS = 3_600_000
_new = tuple.__new__  # A third of the time that a named tuple's own constructor takes.


class StoredBatch(NamedTuple):
    base_sequence: int
    last_offset_delta: int
    base_offset: int
    max_timestamp: int

    @property
    def last_sequence(self) -> int:
        return (self.base_sequence + self.last_offset_delta) & _SEQUENCE_MASK


class StoredMarker(NamedTuple):
    offset: int = -1
    coordinator_epoch: int = -1
    timestamp: int = -1


_NO_MARKER = StoredMarker()


class Producer(NamedTuple):
    epoch: int
    last_write_ms: int
    batches: tuple[StoredBatch, ...]
    """The last few of this epoch. There are none after a marker that raised it."""
    marker: StoredMarker = _NO_MARKER


class Forgotten(NamedTuple):
    """Upper bounds on the producers that were dropped before their time, to make room."""

    producer_id: int
    timestamp: int
    last_write_ms: int

    def may_have_stored(self, header: BatchHeader) -> bool:
        """A retry has the timestamps of its first try."""
        is_restamped = header.attributes & LOG_APPEND_TIME
        timestamp = header.base_timestamp if is_restamped else header.max_timestamp
        return header.producer_id <= self.producer_id and timestamp <= self.timestamp


class Verification:
    """Stands from asking the coordinator about a transaction until the producer's next write.

    If that write is a marker, the answer was about a transaction that has ended since.
    """

    __slots__ = ("began_ms", "epoch", "first_sequence")

    def __init__(self, epoch: int, first_sequence: int, began_ms: int) -> None:
        self.epoch = epoch
        self.first_sequence = first_sequence
        self.began_ms = began_ms


class Producers:
    __slots__ = ("by_id", "claimed_ms", "forgotten", "verifications")

    def __init__(
        self, by_id: Iterable[tuple[int, Producer]] = (), forgotten: Forgotten | None = None
    ) -> None:
        self.by_id = dict(by_id)
        self.forgotten = forgotten
        self.verifications: dict[int, Verification] = {}
        self.claimed_ms: dict[int, int] = {}
        """By producer: its own timestamp, where that was ahead of the LogAppendTime it got."""

    def check(self, header: BatchHeader) -> StoredBatch | None:
        """Returns the original if the batch is a retry, and raises if it is out of turn."""
        producer = self.by_id.get(header.producer_id)
        sequence = header.base_sequence
        if producer is None:
            if self.forgotten and self.forgotten.may_have_stored(header):
                raise _refusal_of_possible_retry()
            # Any sequence will do, unless an earlier batch was turned away and will be retried.
            verification = self.verifications.get(header.producer_id)
            expected = min(verification.first_sequence, sequence) if verification else sequence
        elif header.producer_epoch == producer.epoch and producer.batches:
            for stored in producer.batches:
                if stored[0] == sequence and stored[1] == header.last_offset_delta:
                    return stored
            last = producer.batches[-1]
            expected = (last.base_sequence + last.last_offset_delta + 1) & _SEQUENCE_MASK
        else:
            self.check_epoch(header.producer_id, header.producer_epoch)
            expected = 0
        if sequence != expected:
            raise KafkaError(
                ErrorCode.OUT_OF_ORDER_SEQUENCE_NUMBER,
                f"Producer {header.producer_id} sent sequence {sequence}, not {expected}.",
            )
        return None

    def check_epoch(self, producer_id: int, epoch: int) -> None:
        producer = self.by_id.get(producer_id)
        if producer is not None and epoch < producer.epoch:
            raise KafkaError(
                ErrorCode.INVALID_PRODUCER_EPOCH,
                f"Producer {producer_id} sent epoch {epoch}, after epoch {producer.epoch}.",
            )

    def check_marker(self, marker: Marker, must_raise_epoch: bool) -> None:
        producer = self.by_id.get(marker.producer_id)
        if producer is None:
            return
        self.check_epoch(marker.producer_id, marker.producer_epoch)
        if must_raise_epoch and marker.producer_epoch == producer.epoch < _MAX_EPOCH:
            raise KafkaError(
                ErrorCode.INVALID_PRODUCER_EPOCH,
                f"The marker is for a transaction before epoch {producer.epoch}.",
            )
        if marker.coordinator_epoch < producer.marker.coordinator_epoch:
            raise KafkaError(ErrorCode.TRANSACTION_COORDINATOR_FENCED)

    def begin_verification(
        self, producer_id: int, epoch: int, sequence: int, now_ms: int
    ) -> Verification:
        self.check_epoch(producer_id, epoch)
        known = self.verifications.setdefault(producer_id, Verification(epoch, sequence, now_ms))
        if (epoch, -sequence) > (known.epoch, -known.first_sequence):
            known.epoch, known.first_sequence = epoch, sequence
        return known

    def note(self, header: BatchHeader, base_offset: int, now_ms: int) -> None:
        stored = header.base_sequence, header.last_offset_delta, base_offset, header.max_timestamp
        known, epoch = self.by_id.get(header.producer_id), header.producer_epoch
        earlier = known.batches if known and known.epoch == epoch else ()
        batches = (*earlier[1 - REMEMBERED_BATCHES :], _new(StoredBatch, stored))
        marker = known.marker if known else _NO_MARKER
        self.by_id[header.producer_id] = _new(Producer, (epoch, now_ms, batches, marker))
        if self.verifications:
            self.verifications.pop(header.producer_id, None)
        if header.attributes & LOG_APPEND_TIME and header.base_timestamp > header.max_timestamp:
            claimed_ms = min(header.base_timestamp, header.max_timestamp + _MOST_AHEAD_MS)
            earlier_ms = self.claimed_ms.get(header.producer_id, -1)
            self.claimed_ms[header.producer_id] = max(claimed_ms, earlier_ms)

    def note_marker(self, marker: Marker, offset: int, timestamp: int, now_ms: int) -> None:
        known = self.by_id.get(marker.producer_id)
        batches = known.batches if known and known.epoch == marker.producer_epoch else ()
        stored = StoredMarker(offset, marker.coordinator_epoch, timestamp)
        self.by_id[marker.producer_id] = Producer(marker.producer_epoch, now_ms, batches, stored)
        self.verifications.pop(marker.producer_id, None)

    def make_room(self, most: int, in_transaction: Container[int]) -> None:
        """Keeps those who wrote last, and those whose timestamps lie ahead."""
        by_id, asking = self.by_id, self.verifications
        times = {
            key: max(each.last_write_ms, each.batches[-1].max_timestamp if each.batches else 0)
            for key, each in by_id.items()
        }
        times |= {key: max(ms, times[key]) for key, ms in self.claimed_ms.items() if key in times}
        times |= {key: max(each.began_ms, times.get(key, 0)) for key, each in asking.items()}
        times.pop(REGISTRY_PRODUCER_ID, None)
        idlest = sorted((key for key in times if key not in in_transaction), key=times.__getitem__)
        for producer_id in idlest[: max(len(times) - most, 0)]:
            asking.pop(producer_id, None)
            claimed_ms = self.claimed_ms.pop(producer_id, -1)
            if producer := by_id.pop(producer_id, None):
                timestamp = max([claimed_ms, *(each.max_timestamp for each in producer.batches)])
                bounds = Forgotten(producer_id, timestamp, producer.last_write_ms)
                self.forgotten = Forgotten(*map(max, bounds, self.forgotten or bounds))

    def expire(self, idle_since_ms: int, in_transaction: Container[int]) -> None:
        if self.forgotten and self.forgotten.last_write_ms <= idle_since_ms:
            self.forgotten = None
        self.by_id = {
            producer_id: producer
            for producer_id, producer in self.by_id.items()
            if producer.last_write_ms > idle_since_ms
            or producer_id in in_transaction
            or producer_id == REGISTRY_PRODUCER_ID
        }
        self.claimed_ms = {key: ms for key, ms in self.claimed_ms.items() if key in self.by_id}
        self.verifications = {
            producer_id: verification
            for producer_id, verification in self.verifications.items()
            if verification.began_ms > idle_since_ms
        }


def _refusal_of_possible_retry() -> KafkaError:
    """Not UNKNOWN_PRODUCER_ID, after which clients send the batch again as a new producer."""
    what = "a batch that may be stored already"
    limit = "its producer may have been forgotten for max.producer.ids(.per.partition)"
    warn_of_limit(what, limit)
    return KafkaError(ErrorCode.POLICY_VIOLATION, f"Refused {what}: {limit}.")


def note_producer(
    producers: Producers,
    transactions: Transactions,
    batch: memoryview,
    header: BatchHeader,
    base_offset: int,
    high_watermark: int,
    now_ms: int,
) -> Aborted | None:
    """For a batch with a producer id. Returns the entry for the aborted index, if one is due."""
    if header.attributes & CONTROL:
        marker = read_marker(batch)
        producers.note_marker(marker, base_offset, header.max_timestamp, now_ms)
        return transactions.end(marker, base_offset, high_watermark)
    producers.note(header, base_offset, now_ms)
    if header.attributes & TRANSACTIONAL:
        transactions.open.setdefault(header.producer_id, base_offset)
    return None
