"""The groups and offsets that one partition of `__consumer_offsets` holds, as a state machine."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from ottla.broker.groups import records
from ottla.broker.groups.classic_group import ClassicGroup, GroupState, JoinReply, SyncReply
from ottla.broker.groups.classic_protocol import ClassicProtocol, Joiner, join_error
from ottla.broker.groups.environment import Environment
from ottla.broker.groups.expiry import expired_partitions
from ottla.broker.groups.journal import Append, Journal
from ottla.broker.groups.offsets import OffsetChange, OffsetTable, TopicPartition
from ottla.broker.groups.pending import PendingOffsets
from ottla.broker.groups.records import (
    GroupMetadataKey,
    GroupMetadataValue,
    OffsetCommitKey,
    OffsetCommitValue,
    Record,
)
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.heartbeat import HeartbeatRequest
from ottla.protocol.messages.join_group import JoinGroupRequest
from ottla.protocol.messages.sync_group import SyncGroupRequest, SyncGroupResponse
from ottla.protocol.schema import ZERO_ID

if TYPE_CHECKING:
    from ottla.broker.replication.partition import InTransaction

# Generous bounds on what a batch and each record add to the keys and values in them.
_BATCH_OVERHEAD_BYTES = 64
_RECORD_OVERHEAD_BYTES = 24


class GroupShard:
    """Memory changes only after the log has taken the record, and by `replay`.

    A method that writes raises KafkaError if it cannot. Its caller then holds the reply back
    until `journal.when_committed` reports.
    """

    def __init__(
        self, environment: Environment, append: Append, max_batch_bytes: Callable[[], int]
    ) -> None:
        self._environment = environment
        self._max_batch_bytes = max_batch_bytes
        self._is_started = False
        self._clean_up_is_scheduled = False
        self.journal = Journal(append, environment.clock.monotonic_ms)
        self.groups: dict[str, ClassicGroup] = {}
        self.offsets = OffsetTable()
        self.pending = PendingOffsets()
        self._classic = ClassicProtocol(environment, self.journal)

    def replay(
        self, record: Record, producer_id: int | None = None, is_taken_over: bool = False
    ) -> None:
        """A `producer_id` says that the record is in that producer's open transaction."""
        key, value = record
        if isinstance(key, OffsetCommitKey):
            assert not isinstance(value, GroupMetadataValue)
            partition = (key.topic, key.partition)
            if value is None:
                self.pending.delete(key.group, partition)
            else:
                self._ensure_group(key.group)
                if producer_id is not None:
                    self.pending.add(producer_id, key.group, partition, value)
                    return
                self.pending.supersede(key.group, partition)
            self.offsets.replay(
                OffsetChange(self.journal.end_offset, key.group, partition, value, is_taken_over)
            )
        elif isinstance(value, GroupMetadataValue):
            self._ensure_group(key.group).replay(value)
        elif group := self.groups.pop(key.group, None):
            self._classic.abandon(group, ErrorCode.UNKNOWN_MEMBER_ID)
            self._environment.listener.on_members_changed(key.group)

    def replay_marker(self, producer_id: int, is_commit: bool, end_offset: int) -> None:
        self.journal.end_offset = end_offset
        for winner in self.pending.end(producer_id, is_commit):
            self.offsets.replay(OffsetChange(end_offset, *winner, is_transactional=True))

    def start(self) -> None:
        """Call once the whole log has been replayed, and is known to be committed."""
        self.offsets.commit(self.journal.end_offset)
        for group in self.groups.values():
            self._classic.resume(group)
        self.drop_offsets_of_deleted_topics()
        self._is_started = True
        self._schedule_clean_up()

    def on_committed(self, end_offset: int) -> None:
        for change in self.offsets.commit(end_offset):
            self._environment.listener.on_offset_committed(change)
        self.journal.commit(end_offset)

    def close(self) -> None:
        self.journal.close()
        self._environment.timers.cancel(self)
        for group in self.groups.values():
            self._classic.abandon(group, ErrorCode.NOT_COORDINATOR)

    # Membership

    def join(self, request: JoinGroupRequest, joiner: Joiner, reply: JoinReply) -> None:
        if request.member_id and request.group_id not in self.groups:
            reply(join_error(ErrorCode.UNKNOWN_MEMBER_ID, request.member_id))
        else:
            self._classic.join(self._ensure_group(request.group_id), request, joiner, reply)

    def sync(self, request: SyncGroupRequest, reply: SyncReply) -> None:
        if group := self.groups.get(request.group_id):
            self._classic.sync(group, request, reply)
        else:
            reply(SyncGroupResponse(error_code=ErrorCode.UNKNOWN_MEMBER_ID))

    def heartbeat(self, request: HeartbeatRequest) -> ErrorCode:
        group = self.groups.get(request.group_id)
        if group is None:
            return ErrorCode.UNKNOWN_MEMBER_ID
        return self._classic.heartbeat(
            group, request.member_id, request.group_instance_id, request.generation_id
        )

    def leave(self, group_id: str, leavers: list[tuple[str, str | None]]) -> list[ErrorCode]:
        if group := self.groups.get(group_id):
            return self._classic.leave(group, leavers)
        return [ErrorCode.UNKNOWN_MEMBER_ID] * len(leavers)

    def member_count(self, group_id: str) -> int:
        group = self.groups.get(group_id)
        return len(group.members) if group else 0

    def delete_group(self, group_id: str) -> None:
        group = self._existing_group(group_id)
        if group.state is not GroupState.EMPTY:
            raise KafkaError(ErrorCode.NON_EMPTY_GROUP)
        tombstones = _tombstones(group_id, sorted(self._stored_partitions(group_id)))
        self._write_in_batches([*tombstones, (GroupMetadataKey(group=group_id), None)])

    # Offsets

    def admit_commit(
        self, group_id: str, generation_id: int, member_id: str, group_instance_id: str | None
    ) -> None:
        """Raises KafkaError unless this client may commit. A member's commit is a sign of life."""
        group = self.groups.get(group_id)
        if generation_id < 0 and (group is None or group.state is GroupState.EMPTY):
            return  # An administrator, or a consumer that assigns partitions to itself.
        if group is None:
            raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND)
        if error := group.check_generation(member_id, group_instance_id, generation_id):
            raise KafkaError(error)
        if group.state is GroupState.COMPLETING_REBALANCE:
            raise KafkaError(ErrorCode.REBALANCE_IN_PROGRESS)
        self._classic.renew_session(group, group.members[member_id])

    def admit_transactional_commit(
        self, group_id: str, generation_id: int, member_id: str, group_instance_id: str | None
    ) -> None:
        """Raises KafkaError if the consumer that the producer speaks for has been replaced."""
        group = self.groups.get(group_id)
        if generation_id < 0:
            is_anonymous = not member_id and group_instance_id is None
            if is_anonymous or group is None or group.state is GroupState.EMPTY:
                return  # Older producers cannot name a member.
        if group is None:
            raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND)
        if error := group.check_generation(member_id, group_instance_id, generation_id):
            raise KafkaError(error)

    def commit(
        self,
        group_id: str,
        offsets: Mapping[TopicPartition, OffsetCommitValue],
        transaction: "InTransaction | None" = None,
    ) -> None:
        """All or nothing."""
        commits = [(_key(group_id, partition), value) for partition, value in offsets.items()]
        self._write(commits, transaction)

    def take_over(self, group_id: str, offsets: Mapping[TopicPartition, int]) -> None:
        """Commits offsets that were found in the store. Their topics must exist."""
        now_ms, topics = self._environment.clock.wall_ms(), self._environment.metadata.topics
        commits: list[Record] = []
        for partition, offset in offsets.items():
            topic_id = topics[partition[0]].topic_id
            value = OffsetCommitValue(offset=offset, commit_timestamp=now_ms, topic_id=topic_id)
            commits.append((_key(group_id, partition), value))
        self._write_in_batches(commits, is_taken_over=True)

    def committed_offset(
        self, group_id: str, partition: TopicPartition
    ) -> OffsetCommitValue | None:
        value = self.offsets.committed(group_id).get(partition)
        # The tombstones for a deleted topic may not be committed yet.
        return value if value is not None and self._topic_exists(partition, value) else None

    def unstable_partitions(self, group_id: str) -> set[TopicPartition]:
        """Those whose offset a transaction may be about to change."""
        in_flight = self.offsets.in_flight_from_transactions(group_id)
        return in_flight.union(self.pending.partitions(group_id))

    def delete_offsets(self, group_id: str, partitions: Sequence[TopicPartition]) -> set[str]:
        """Returns the topics whose offsets were kept, because members are subscribed to them."""
        group = self._existing_group(group_id)
        if group.state is not GroupState.EMPTY and not group.is_consumer_group:
            raise KafkaError(ErrorCode.NON_EMPTY_GROUP)
        in_use = {topic for topic, _ in partitions if group.may_be_reading(topic)}
        stored = self._stored_partitions(group_id)
        doomed = [each for each in partitions if each in stored and each[0] not in in_use]
        self._write_in_batches(_tombstones(group_id, doomed))
        return in_use

    def drop_offsets_of_deleted_topics(self) -> None:
        tombstones: list[Record] = []
        for group_id in self.groups:
            tombstones += _tombstones(group_id, self._orphans(group_id))
        with contextlib.suppress(KafkaError):  # The next clean-up tries again.
            self._write_in_batches(tombstones)

    def _stored_partitions(self, group_id: str) -> set[TopicPartition]:
        return {*self.offsets.latest(group_id), *self.pending.partitions(group_id)}

    def _orphans(self, group_id: str) -> list[TopicPartition]:
        """A tombstone also ends pending offsets, which may be for a new topic of the same name."""
        values = {each: [value] for each, value in self.offsets.latest(group_id).items()}
        for each in self.pending.partitions(group_id):
            values.setdefault(each, []).extend(self.pending.candidates(group_id, each))
        return [
            each for each in values if not any(self._topic_exists(each, v) for v in values[each])
        ]

    def _topic_exists(self, partition: TopicPartition, value: OffsetCommitValue) -> bool:
        topic = self._environment.metadata.topics.get(partition[0])
        return topic is not None and value.topic_id in (topic.topic_id, ZERO_ID)

    # Expiry

    def _schedule_clean_up(self) -> None:
        """Runs only while there are groups, so that an unused shard never wakes."""
        if self._is_started and self.groups and not self._clean_up_is_scheduled:
            self._clean_up_is_scheduled = True
            interval_ms = self._environment.settings.offsets_retention_check_interval_ms
            self._environment.timers.schedule(self, interval_ms, self._clean_up)

    def _clean_up(self) -> None:
        self.drop_offsets_of_deleted_topics()
        tombstones: list[Record] = []
        now_ms = self._environment.clock.wall_ms()
        retention_ms = self._environment.settings.offsets_retention_minutes * 60_000
        for group_id, group in self.groups.items():
            offsets, pending = self.offsets.latest(group_id), self.pending.partitions(group_id)
            expired = expired_partitions(group, offsets, now_ms, retention_ms).difference(pending)
            tombstones += _tombstones(group_id, sorted(expired))
            is_unused = group.state is GroupState.EMPTY and not group.pending_member_ids
            if is_unused and not pending and len(expired) == len(offsets):
                tombstones.append((GroupMetadataKey(group=group_id), None))
        with contextlib.suppress(KafkaError):
            self._write_in_batches(tombstones)
        self._clean_up_is_scheduled = False
        self._schedule_clean_up()

    def _existing_group(self, group_id: str) -> ClassicGroup:
        if group_id not in self.groups:
            raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND)
        return self.groups[group_id]

    def _ensure_group(self, group_id: str) -> ClassicGroup:
        if group_id not in self.groups:
            self.groups[group_id] = ClassicGroup(group_id)
            self._schedule_clean_up()
        return self.groups[group_id]

    def _write(
        self,
        batch: Sequence[Record],
        transaction: "InTransaction | None" = None,
        is_taken_over: bool = False,
    ) -> None:
        if batch:
            self.journal.append([records.to_raw(*record) for record in batch], transaction)
            producer_id = None if transaction is None else transaction.producer_id
            for record in batch:
                self.replay(record, producer_id, is_taken_over)

    def _write_in_batches(self, changes: Sequence[Record], is_taken_over: bool = False) -> None:
        """For changes that need not be atomic, and may be too many for one batch."""
        start, size = 0, _BATCH_OVERHEAD_BYTES
        for index, record in enumerate(changes):
            raw_key, raw_value = records.to_raw(*record)
            record_size = len(raw_key) + len(raw_value or b"") + _RECORD_OVERHEAD_BYTES
            if size + record_size > self._max_batch_bytes():
                self._write(changes[start:index], None, is_taken_over)
                start, size = index, _BATCH_OVERHEAD_BYTES
            size += record_size
        self._write(changes[start:], None, is_taken_over)


def _key(group_id: str, partition: TopicPartition) -> OffsetCommitKey:
    return OffsetCommitKey(group=group_id, topic=partition[0], partition=partition[1])


def _tombstones(group_id: str, partitions: Iterable[TopicPartition]) -> list[Record]:
    return [(_key(group_id, partition), None) for partition in partitions]
