"""What a share group has given up on, and the records that those dead letters stand for."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from ottla._client import configs, reading
from ottla._client.client import Client, TopicPartition
from ottla._client.errors import ClientError
from ottla._client.offsets import Offsets
from ottla.protocol.errors import ErrorCode
from ottla.protocol.records.record import Record

TOPIC_SETTING = "errors.deadletterqueue.topic.name"

_ENABLE_SETTING = "errors.deadletterqueue.group.enable"
_PREFIX_SETTING = "errors.deadletterqueue.topic.name.prefix"
_PREFIX = b"__dlq.errors."
# A record cannot be younger than its dead letter, but the producer's clock may be a little ahead.
_CLOCK_SKEW_MS = 5000


class DeadLetter(NamedTuple):
    record: Record
    origin: TopicPartition
    origin_offset: int

    @property
    def copy(self) -> Record | None:
        """As far as it holds one. Kafka's copies have no headers."""
        if self.record.key is None and self.record.value is None:
            return None
        headers = tuple(each for each in self.record.headers if not each[0].startswith(_PREFIX))
        return self.record._replace(headers=headers)


def topic_of(client: Client, group: str) -> str | None:
    settings = configs.describe(client, configs.Resource(configs.GROUP, group))
    return next((each.value for each in settings if each.name == TOPIC_SETTING), None) or None


def obstacle(client: Client, topic: str) -> str | None:
    """Why the broker cannot write dead letters to it, as far as this client may find out."""
    with contextlib.suppress(ClientError):
        if client.metadata([topic]).topics[0].error_code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION:
            return f"Create it, with {_ENABLE_SETTING}=true."
        settings = configs.describe(client, configs.Resource(configs.TOPIC, topic))
        if not any((each.name, each.value) == (_ENABLE_SETTING, "true") for each in settings):
            return f"Set {_ENABLE_SETTING}=true on it."
        for prefix in configs.of_each_broker(client, _PREFIX_SETTING):
            if not topic.startswith(prefix):
                return f"Its name must start with {prefix!r}."
    return None


def read(
    client: Client, group: str, starts: Offsets, ends: Offsets
) -> Iterator[tuple[TopicPartition, list[DeadLetter]]]:
    """Several groups may share the topic."""
    for partition, records, _ in reading.read(client, starts, ends, committed=False):
        yield partition, [letter for each in records if (letter := _parse(each, group))]


def _parse(record: Record, group: str) -> DeadLetter | None:
    told = {name: value or b"" for name, value in record.headers}
    try:
        if told[_PREFIX + b"group"].decode() != group:
            return None
        topic, partition, offset = (told[_PREFIX + n] for n in (b"topic", b"partition", b"offset"))
        letter = DeadLetter(record, TopicPartition(topic.decode(), int(partition)), int(offset))
    except (KeyError, ValueError):
        return None
    return letter if letter.origin.partition >= 0 and 0 <= letter.origin_offset < 1 << 63 else None


def originals(client: Client, letters: list[DeadLetter]) -> tuple[list[Record | None], set[int]]:
    """For letters from one partition. None where the original is gone.

    It also returns the offsets of those that are in an aborted or open transaction.
    """
    origin, offsets = letters[0].origin, {each.origin_offset for each in letters}
    found = _records_at(client, origin, offsets, committed=True)
    uncommitted = _records_at(client, origin, offsets - found.keys(), committed=False)
    return [_if_same(each, found.get(each.origin_offset)) for each in letters], set(uncommitted)


def _records_at(
    client: Client, origin: TopicPartition, offsets: set[int], committed: bool
) -> dict[int, Record]:
    left, found = sorted(offsets), dict[int, Record]()
    while left:
        chunk = reading.fetch(client, {origin: left[0]}, committed)[origin]
        for batch, header in chunk.batches:
            if any(header.base_offset <= offset < header.next_offset for offset in left):
                records = reading.records_of(origin, batch, header)
                # The batch may begin with records that were deleted.
                found |= {each.offset: each for each in records if each.offset in left}
        left = [offset for offset in left[1:] if offset >= chunk.next_offset]
    return found


def _if_same(letter: DeadLetter, found: Record | None) -> Record | None:
    """In a topic that was made anew, the offset is another record's."""
    if found is None:
        return None
    if copy := letter.copy:
        return found if (found.key, found.value) == (copy.key, copy.value) else None
    return found if found.timestamp <= letter.record.timestamp + _CLOCK_SKEW_MS else None
