"""Sends the records of a file that a topic does not have yet, a transaction at a time.

A file is known by a digest of its rows, whatever its name. One that has grown is known by the
digest of the rows that it had.
"""

import contextlib
import json
import time
from typing import Any

from ottla._client import offsets, reading, topics
from ottla._client.client import Client, TopicPartition
from ottla._client.errors import ClientError, NotFoundError
from ottla._client.transactions import FencedError, Transactions
from ottla._client.writing import RejectedError, partition_of
from ottla.pipeline import progress
from ottla.pipeline.connection import logger
from ottla.pipeline.errors import PipelineError
from ottla.pipeline.loading.spooling import Entry, Spool
from ottla.pipeline.streams import report_progress
from ottla.protocol.errors import ErrorCode
from ottla.protocol.records.record import Record

_NOTES = TopicPartition(progress.TOPIC, 0)
_REPORT_S = 2


class Sender:
    def __init__(self, client: Client, topic: str, options: str) -> None:
        self._options = options
        self._client = client
        self._topic = topic
        found = _existing(client, topic, topics.BROKERS_DEFAULT, {})
        _existing(client, progress.TOPIC, 1, progress.CONFIG)
        self._partition_count = len(found.partitions)
        self._prefix = f"ottla-load-{topic}-{found.topic_id.hex()}-"
        self._notes: dict[str, dict[str, Any]] = {}
        self._notes_offset = 0
        self._turn = 0

    def send(self, spool: Spool, again: bool) -> int:
        """Returns how many records it added."""
        name = self._prefix + spool.digest.hex()
        # First, since it settles what a run that was killed left open.
        transactions = Transactions(self._client, name)
        before = done = 0 if again else self._count_sent(spool, name)
        began = reported = time.monotonic()
        for chunk in spool.chunks(before):
            done += len(chunk)
            note = {"path": str(spool.path.resolve()), "count": done, "digest": chunk[-1][3].hex()}
            note["options"] = self._options
            records = self._records(chunk)
            records[_NOTES] = [Record(0, _now_ms(), name.encode(), json.dumps(note).encode(), ())]
            self._commit(transactions, records, spool)
            if time.monotonic() > reported + _REPORT_S:
                reported = time.monotonic()
                report_progress(done - before, reported - began, spool.count - done)
        if done > before:
            Transactions(self._client, name)  # It waits until readers can see the last commit.
        return done - before

    def _count_sent(self, spool: Spool, name: str) -> int:
        self._read_notes()
        path, notes = str(spool.path.resolve()), self._notes.values()
        if not (note := self._notes.get(name)):
            # Two files may well start with the same row by chance.
            starts = {
                bytes.fromhex(x["digest"]): x for x in notes if x["count"] > 1 or x["path"] == path
            }
            note = starts.get(spool.longest_start(starts) or b"")
        if not note:
            if any(each["path"] == path for each in notes):
                logger.warning("%s had other rows when it was last loaded, so all are new.", path)
            return 0
        if note.get("options") != self._options:
            logger.warning(
                "The rows of %s that the topic has were loaded with other options.", path
            )
        return int(note["count"])

    def _read_notes(self) -> None:
        start = offsets.offsets_at(self._client, [_NOTES], offsets.EARLIEST)[_NOTES]
        # Not the committed end, which another job's open transaction may hold back.
        end = offsets.offsets_at(self._client, [_NOTES], offsets.LATEST)
        for _, records, after in reading.read(
            self._client, {_NOTES: max(start, self._notes_offset)}, end
        ):
            self._notes_offset = after
            for record in records:
                if record.key and record.value and record.key.startswith(self._prefix.encode()):
                    self._notes[record.key.decode()] = json.loads(record.value)

    def _records(self, chunk: list[Entry]) -> dict[TopicPartition, list[Record]]:
        by_index: dict[int, list[Record]] = {}
        now_ms = _now_ms()
        for number, key, value, _ in chunk:
            index = partition_of(key, self._turn, self._partition_count)
            by_index.setdefault(index, []).append(Record(number, now_ms, key, value, ()))
        self._turn += 1
        return {TopicPartition(self._topic, index): own for index, own in by_index.items()}

    def _commit(
        self, transactions: Transactions, records: dict[TopicPartition, list[Record]], spool: Spool
    ) -> None:
        try:
            transactions.commit(records)
        except FencedError:
            raise PipelineError(
                f"Another job is loading {spool.path} into {self._topic}, or this one stood still "
                "for a minute. Run it again to add whatever is missing."
            ) from None
        except (ClientError, KeyboardInterrupt) as error:
            # Readers would wait behind the open transaction until it timed out.
            with contextlib.suppress(ClientError):
                transactions.abort()
            if isinstance(error, RejectedError):
                raise PipelineError(f"{spool.path}, row {error.record.offset}: {error}") from None
            raise


def _existing(client: Client, name: str, partition_count: int, config: dict[str, str]) -> Any:
    with contextlib.suppress(NotFoundError):
        return client.topics([name])[0]
    try:
        topics.create(client, name, partition_count, topics.BROKERS_DEFAULT, config)
    except ClientError as error:
        if error.code != ErrorCode.TOPIC_ALREADY_EXISTS:
            raise
    return client.topics([name], create=True)[0]


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
