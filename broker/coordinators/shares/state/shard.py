"""The state machine for one partition of `__share_group_state`."""

from collections.abc import Callable

from ottla.broker.coordinators.runtime.journal import RETRY_MS, Journal
from ottla.broker.coordinators.runtime.room import Room
from ottla.broker.coordinators.runtime.shard import Shard
from ottla.broker.coordinators.runtime.timers import Timers
from ottla.broker.coordinators.shares.state.model import (
    ARCHIVING,
    NO_OFFSET,
    ShareKey,
    finished_count,
)
from ottla.broker.coordinators.shares.state.operations import Entry, Kind, Operation, Result
from ottla.broker.coordinators.shares.state.records import as_batches, as_ranges
from ottla.broker.coordinators.shares.state.table import (
    NO_LEADER_EPOCH,
    StateTable,
    Stored,
    empty_size,
    to_records,
)
from ottla.broker.platform.clock import Clock
from ottla.controller.model.metadata import ClusterMetadata
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.schema import INT32_MAX

Changes = dict[ShareKey, Stored | None]
Remind = Callable[[list[ShareKey]], None]
"""Tells these partitions' leaders that dead letters are waiting."""

_REMINDER_MS = 2000


class ShareStateShard(Shard):
    def __init__(
        self,
        journal: Journal,
        timers: Timers,
        metadata: ClusterMetadata,
        clock: Clock,
        room: Room,
        remind: Remind,
    ) -> None:
        super().__init__(journal)
        self._timers, self._metadata, self._clock = timers, metadata, clock
        self._room, self._remind = room, remind
        self.table = StateTable()
        self._may_have_letters: dict[ShareKey, None] = {}

    def load(self, key: bytes, value: bytes | None, producer_id: int | None = None) -> None:
        self.table.load(key, value)

    def start(self) -> None:
        self.drop_deleted_topics()
        for group in self.table.by_group.values():
            self._may_have_letters |= dict.fromkeys(group)
        self._remind_of_letters()

    def _remind_of_letters(self) -> None:
        """A new leader knows nothing of a group until a worker fetches, and there may be none."""
        keys = [
            key
            for key in self._may_have_letters
            if (stored := self.table.get(key)) and any(r[2] == ARCHIVING for r in stored.ranges)
        ]
        self._may_have_letters = dict.fromkeys(keys)
        if keys:
            self._remind(keys)
            self._schedule_reminder()

    def _schedule_reminder(self) -> None:
        if not self._timers.is_scheduled(Kind.SEND_LETTERS):
            self._timers.schedule(Kind.SEND_LETTERS, _REMINDER_MS, self._remind_of_letters)

    def drop_deleted_topics(self) -> None:
        keys = (key for group in self.table.by_group.values() for key in group)
        try:
            self._store(dict.fromkeys(key for key in keys if not self._exists(key)))
        except KafkaError:
            self._timers.schedule(self, 10 * RETRY_MS, self.drop_deleted_topics)

    def apply(self, operation: Operation, done: Callable[[Result], None]) -> None:
        """Answers once all that the answer rests on is committed.

        A share partition is written even if nothing changes, as only a commit shows that no other
        broker has taken the shard over.
        """
        changes: Changes = {}
        try:
            entries = self._decide(operation, changes)
            self._store(changes)
        except KafkaError as error:
            done(Result(error_code=error.code))
            return
        result = Result(entries=entries)
        result.is_full = self._room.is_tight("share groups more than a few records at a time")
        self.journal.when_committed(lambda code: done(Result(error_code=code) if code else result))

    def _decide(self, operation: Operation, changes: Changes) -> list[Entry]:
        kind, group_id = operation.kind, operation.group_id
        group = self.table.by_group.get(group_id, {})
        if kind == Kind.DESCRIBE:
            return [_summary(key, stored) for key, stored in group.items()]
        if kind == Kind.DELETE:
            topic_ids = {entry.topic_id for entry in operation.entries}
            doomed = [key for key in group if not topic_ids or key.topic_id in topic_ids]
            changes.update(dict.fromkeys(doomed))
            return [Entry(topic_id=key.topic_id, partition=key.partition) for key in doomed]
        known_topic_ids = {key.topic_id for key in group} if kind == Kind.INITIALIZE else set()
        answers = []
        for entry in operation.entries:
            key = entry.key(group_id)
            answer = Entry(topic_id=entry.topic_id, partition=entry.partition)
            answers.append(answer)
            old = changes.get(key) or group.get(key)
            if old is None and not self._exists(key):
                answer.error_code = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
            elif kind == Kind.ALTER:
                changes[key] = self._fresh(entry.start_offset)
            elif kind == Kind.INITIALIZE:
                # A partition that was added to a topic has only records that the group must get.
                start_offset = 0 if key.topic_id in known_topic_ids else NO_OFFSET
                changes[key] = self._fresh(start_offset) if old is None else old.as_snapshot()
            elif old is None:
                is_read = kind == Kind.READ
                answer.error_code = (
                    ErrorCode.INVALID_REQUEST if is_read else ErrorCode.FENCED_STATE_EPOCH
                )
            elif entry.leader_epoch < old.leader_epoch:
                answer.error_code = ErrorCode.FENCED_LEADER_EPOCH
            elif kind == Kind.READ:
                changes[key] = new = _taken_over(old, entry)
                answer.state_epoch, answer.start_offset = new.state_epoch, new.start_offset
                answer.batches = as_batches(new.ranges)
            elif entry.state_epoch != old.state_epoch:
                answer.error_code = ErrorCode.FENCED_STATE_EPOCH
            else:
                if entry.leader_epoch > old.leader_epoch:
                    old = old._replace(leader_epoch=entry.leader_epoch)
                ranges = as_ranges(entry.batches) if entry.batches else ()
                if ranges and any(each[2] == ARCHIVING for each in ranges):
                    self._may_have_letters[key] = None
                    self._schedule_reminder()
                new = old.after(entry.start_offset, ranges)
                # An update must not build on a snapshot that it takes the place of.
                changes[key] = new.as_snapshot() if key in changes else new
        # Not `changes.keys() - group.keys()`, which goes through the whole group.
        if kind != Kind.WRITE and (new_count := sum(key not in group for key in changes)):
            self._room.take("a share group's state", new_count * empty_size(group_id), None)
        return answers

    def _fresh(self, start_offset: int) -> Stored:
        # A place in the log never comes again, as a count would after a deletion.
        return Stored(self.journal.end_offset & INT32_MAX, NO_LEADER_EPOCH, start_offset)

    def _exists(self, key: ShareKey) -> bool:
        topic = self._metadata.topics_by_id.get(key.topic_id)
        return topic is not None and 0 <= key.partition < len(topic.partitions)

    def _store(self, changes: Changes) -> None:
        now_ms = self._clock.wall_ms()
        encoded = [(key, to_records(key, stored, now_ms)) for key, stored in changes.items()]
        for batch in self.journal.in_batches(encoded, lambda each: each[1]):
            self.journal.append([record for _, records in batch for record in records])
            for key, _ in batch:
                self.table.put(key, changes[key])


def _taken_over(stored: Stored, read: Entry) -> Stored:
    """What the last leader knew cannot be about records that later leaders wrote."""
    later = [e.start_offset for e in read.epoch_starts if e.leader_epoch > stored.leader_epoch]
    if later and stored.leader_epoch != NO_LEADER_EPOCH:
        stored = stored.before(min(later))
    return stored._replace(leader_epoch=read.leader_epoch).as_snapshot()


def _summary(key: ShareKey, stored: Stored) -> Entry:
    return Entry(
        topic_id=key.topic_id,
        partition=key.partition,
        leader_epoch=stored.leader_epoch,
        start_offset=stored.start_offset,
        finished_count=finished_count(stored.ranges),
    )
