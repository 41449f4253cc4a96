"""How far each group's dead letters have been sent back. It is kept in a compacted topic.

A transaction cannot cover the records themselves, as share groups read aborted records too.
So a batch is announced here before it is written, with the producer id and sequence that it will
have. After a crash, the next run looks for that batch, and sends it only if it is not there.
"""

import json
import time
from typing import NamedTuple

from ottla._client import reading, topics
from ottla._client.client import Client, TopicPartition
from ottla._client.errors import ClientError, NotFoundError
from ottla._client.offsets import EARLIEST, LATEST, offsets_at
from ottla._client.transactions import FencedError, Transactions
from ottla.protocol.errors import ErrorCode
from ottla.protocol.records.record import Record

TOPIC = "_ottla_redrives"

_PARTITION = TopicPartition(TOPIC, 0)
_SETTINGS = {"cleanup.policy": "compact", "segment.bytes": str(16 << 20)}
_REPLICAS = 3
_VERSION = 1


class Route(NamedTuple):
    """Dead letters go back in order, from one partition of their topic to one origin."""

    source: int
    origin: TopicPartition


class Announcement(NamedTuple):
    until: int
    """The offset after the batch's last dead letter."""
    floor: int
    """Where the origin ended before the batch."""
    producer_id: int
    producer_epoch: int
    sequence: int


class Entry(NamedTuple):
    reached: int = 0
    """The route's dead letters before this offset are done with."""
    announced: Announcement | None = None


class Ledger:
    def __init__(self, client: Client, group: str, topic_id: bytes) -> None:
        """The id is that of the dead letters' topic, whose offsets restart if it is made anew."""
        self._client = client
        self._group = group
        self._prefix = [_VERSION, group, topic_id.hex()]
        self._transactions: Transactions | None = None

    def take_over(self) -> None:
        """Needed for `write`. From now on, no earlier run can announce anything."""
        try:
            self._client.topics([TOPIC])
        except NotFoundError:
            self._create_topic()
        self._transactions = Transactions(self._client, f"ottla-redrive-{self._group}")

    def _create_topic(self) -> None:
        replicas = min(len(self._client.brokers), _REPLICAS)
        try:
            topics.create(self._client, TOPIC, 1, replicas, _SETTINGS)
        except ClientError as error:
            if error.code != ErrorCode.TOPIC_ALREADY_EXISTS:
                raise

    def read(self) -> dict[Route, Entry]:
        """An entry is true whether or not its transaction committed, which only fences others."""
        try:
            starts = offsets_at(self._client, self._client.partitions(TOPIC, [0]), EARLIEST)
        except NotFoundError:
            return {}
        ends, entries = offsets_at(self._client, starts, LATEST), {}
        for _, records, _ in reading.read(self._client, starts, ends, committed=False):
            for record in records:
                try:
                    *prefix, source, topic, index = json.loads(record.key or b"")
                    if prefix == self._prefix:
                        reached, announced = json.loads(record.value or b"")
                        entry = Entry(reached, announced and Announcement(*announced))
                        entries[Route(source, TopicPartition(topic, index))] = entry
                except (TypeError, ValueError):
                    continue  # Somebody else has written to the topic.
        return entries

    def write(self, route: Route, entry: Entry) -> None:
        assert self._transactions is not None
        key = json.dumps([*self._prefix, route.source, *route.origin]).encode()
        record = Record(0, time.time_ns() // 1_000_000, key, json.dumps(entry).encode(), ())
        try:
            self._transactions.commit({_PARTITION: [record]})
        except FencedError:
            raise ClientError(
                f"Another redrive of group {self._group!r} has taken over, and sends the rest."
            ) from None
