"""The groups and offsets that one partition of `__consumer_offsets` holds, as a state machine."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar

from ottla.broker.coordinators.groups import records
from ottla.broker.coordinators.groups.classic.group import (
    ClassicGroup,
    GroupState,
    JoinReply,
    SyncReply,
)
from ottla.broker.coordinators.groups.classic.protocol import ClassicProtocol, Joiner, join_error
from ottla.broker.coordinators.groups.consumer.group import ConsumerGroup
from ottla.broker.coordinators.groups.environment import Environment
from ottla.broker.coordinators.groups.expiry import expired_partitions
from ottla.broker.coordinators.groups.kinds import (
    Host,
    Kinds,
    PluggedGroup,
    decode_plugged,
    kind_of,
)
from ottla.broker.coordinators.groups.offsets.pending import PendingOffsets
from ottla.broker.coordinators.groups.offsets.table import (
    OffsetChange,
    Offsets,
    OffsetTable,
    Origin,
    TopicPartition,
)
from ottla.broker.coordinators.groups.records import (
    GroupMetadataKey,
    GroupMetadataValue,
    OffsetCommitKey,
    OffsetCommitValue,
    PluggedKey,
    PluggedValue,
    Record,
)
from ottla.broker.coordinators.groups.records.consumer import (
    ConsumerGroupKey,
    ConsumerGroupValue,
    MetadataKey,
)
from ottla.broker.coordinators.runtime.journal import Journal, Outcome
from ottla.broker.coordinators.runtime.shard import Shard
from ottla.broker.replication.partition import InTransaction
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.heartbeat import HeartbeatRequest
from ottla.protocol.messages.join_group import JoinGroupRequest
from ottla.protocol.messages.sync_group import SyncGroupRequest, SyncGroupResponse
from ottla.protocol.schema import ZERO_ID

if TYPE_CHECKING:
    from ottla.broker.coordinators.groups.consumer.protocol import ConsumerProtocol

Group = ClassicGroup | ConsumerGroup | PluggedGroup
_GroupT = TypeVar("_GroupT", ClassicGroup, ConsumerGroup, PluggedGroup)


class GroupShard(Shard):
    """A method that writes raises KafkaError if it cannot."""

    def __init__(self, environment: Environment, journal: Journal) -> None:
        super().__init__(journal)
        self._environment = environment
        self._is_started = False
        self.groups: dict[str, Group] = {}
        self.offsets = OffsetTable()
        self.pending = PendingOffsets()
        self._classic = ClassicProtocol(environment, self.journal)

    @cached_property
    def consumers(self) -> "ConsumerProtocol":
        from ottla.broker.coordinators.groups.consumer.protocol import ConsumerProtocol

        return ConsumerProtocol(self._environment, self.groups, self._write, self._classic)

    @cached_property
    def kinds(self) -> Kinds:
        return Kinds(Host(self._environment, self.groups, self._write))

    def consumer_group(self, group_id: str) -> ConsumerGroup | None:
        group = self.groups.get(group_id)
        return group if isinstance(group, ConsumerGroup) else None

    def load(self, key: bytes, value: bytes | None, producer_id: int | None = None) -> None:
        if record := records.from_raw(key, value) or decode_plugged(key, value):
            self._replay(record, producer_id)

    def _replay(
        self, record: Record, producer_id: int | None, origin: Origin = Origin.COMMIT
    ) -> None:
        """A `producer_id` says that the record is in that producer's open transaction."""
        key, value = record
        if isinstance(key, OffsetCommitKey):
            assert isinstance(value, OffsetCommitValue | None)
            partition = (key.topic, key.partition)
            if value is None:
                origin = Origin.DELETION
                self.pending.delete(key.group, partition)
            else:
                if key.group not in self.groups:
                    self._ensure_kind(key.group, ClassicGroup)
                if producer_id is not None:
                    self.pending.add(producer_id, key.group, partition, value)
                    return
                self.pending.supersede(key.group, [partition])
            end_offset = self.journal.end_offset
            self.offsets.add(OffsetChange(key.group, {partition: value}, origin, end_offset))
        elif isinstance(key, ConsumerGroupKey):
            assert isinstance(value, ConsumerGroupValue | None)
            self._replay_consumer(key, value)
        elif isinstance(key, PluggedKey):
            assert isinstance(value, PluggedValue | None)
            self._replay_plugged(key, value)
        elif isinstance(value, GroupMetadataValue):
            self._ensure_kind(key.group, ClassicGroup).replay(value)
        elif isinstance(group := self.groups.get(key.group), ClassicGroup):
            # Members wait only if it is becoming a consumer group, which they can join again.
            self._classic.abandon(group, ErrorCode.REBALANCE_IN_PROGRESS)
            self._drop_group(key.group)

    def _replay_consumer(self, key: ConsumerGroupKey, value: ConsumerGroupValue | None) -> None:
        if value is not None:
            self._ensure_kind(key.group_id, ConsumerGroup).replay(key, value)
        elif group := self.consumer_group(key.group_id):
            group.replay(key, None)
            if isinstance(key, MetadataKey):
                self._drop_group(key.group_id)

    def _replay_plugged(self, key: PluggedKey, value: PluggedValue | None) -> None:
        kind = kind_of(key)
        if value is not None:
            self._ensure_kind(key.group_id, kind.GROUP)
        if isinstance(group := self.groups.get(key.group_id), kind.GROUP):
            group.count(key, value)
            group.replay(key, value)
            if value is None and isinstance(key, kind.GROUP_KEY):
                self._drop_group(key.group_id)

    def on_marker(self, producer_id: int, is_commit: bool) -> None:
        origin, end_offset = Origin.TRANSACTION, self.journal.end_offset
        for group_id, partition, value in self.pending.end(producer_id, is_commit):
            self.offsets.add(OffsetChange(group_id, {partition: value}, origin, end_offset))

    def start(self) -> None:
        self.offsets.commit(self.journal.end_offset)
        self.journal.on_committed = self._on_committed
        for group in self.groups.values():
            if isinstance(group, ConsumerGroup):
                self.consumers.roster.resume(group)
            elif isinstance(group, PluggedGroup):
                self.kinds.resume(group)
            else:
                self._classic.resume(group)
        self.drop_offsets_of_deleted_topics()
        self._is_started = True
        self._schedule_clean_up()

    def _on_committed(self, end_offset: int) -> None:
        for change in self.offsets.commit(end_offset):
            self._environment.listener.on_offsets_committed(change)

    def close(self) -> None:
        for group in self.groups.values():
            if isinstance(group, ClassicGroup):
                self._classic.abandon(group, ErrorCode.NOT_COORDINATOR)

    # Membership

    def join(self, request: JoinGroupRequest, joiner: Joiner, reply: JoinReply) -> None:
        member_id, group = request.member_id, self.groups.get(request.group_id)
        if isinstance(group, PluggedGroup) and (group.members or not group.HAS_OFFSETS):
            reply(join_error(ErrorCode.INCONSISTENT_GROUP_PROTOCOL))
        elif isinstance(group, ConsumerGroup) and group.members:
            response = self.consumers.classic_members.join(group, request, joiner)
            self.journal.when_committed(
                lambda error: reply(join_error(error, member_id) if error else response)
            )
        elif member_id and not isinstance(group, ClassicGroup):
            reply(join_error(ErrorCode.UNKNOWN_MEMBER_ID, member_id))
        else:
            try:
                if isinstance(group, ConsumerGroup):
                    self.consumers.roster.downgrade(group)
                elif isinstance(group, PluggedGroup):
                    self._write([*group.tombstones(), self._empty_classic(group.group_id)])
            except KafkaError as error:
                reply(join_error(error.code))
                return
            classic = self._ensure_kind(request.group_id, ClassicGroup)
            self._classic.join(classic, request, joiner, reply)

    def _empty_classic(self, group_id: str) -> Record:
        now_ms = self._environment.clock.wall_ms()
        value = GroupMetadataValue(protocol=None, leader=None, current_state_timestamp=now_ms)
        return GroupMetadataKey(group=group_id), value

    def sync(self, request: SyncGroupRequest, reply: SyncReply) -> None:
        group = self.groups.get(request.group_id)
        if isinstance(group, ConsumerGroup):
            response = self.consumers.classic_members.sync(group, request)
            self.journal.when_committed(
                lambda error: reply(SyncGroupResponse(error_code=error) if error else response)
            )
        elif isinstance(group, ClassicGroup):
            self._classic.sync(group, request, reply)
        else:
            reply(SyncGroupResponse(error_code=ErrorCode.UNKNOWN_MEMBER_ID))

    def heartbeat(self, request: HeartbeatRequest) -> ErrorCode:
        group = self.groups.get(request.group_id)
        if group is None or isinstance(group, PluggedGroup):
            return ErrorCode.UNKNOWN_MEMBER_ID
        if isinstance(group, ConsumerGroup):
            return self.consumers.classic_members.heartbeat(group, request)
        return self._classic.heartbeat(
            group, request.member_id, request.group_instance_id, request.generation_id
        )

    def leave(self, group_id: str, leavers: list[tuple[str, str | None]]) -> list[ErrorCode]:
        group = self.groups.get(group_id)
        if isinstance(group, ConsumerGroup):
            return self.consumers.classic_members.leave(group, leavers)
        if isinstance(group, ClassicGroup):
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
        self._write_in_batches([*tombstones, *group.tombstones()])

    # Offsets

    def admit_commit(
        self,
        group_id: str,
        generation_id: int,
        member_id: str,
        group_instance_id: str | None,
        offsets: Offsets,
        knows_member_epochs: bool = True,
        is_transactional: bool = False,
    ) -> None:
        """Raises KafkaError unless this consumer, or a producer in its name, may commit."""
        group = self.groups.get(group_id)
        if group is None:
            if generation_id >= 0:
                raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND)
            # As in Kafka, the group now exists, even if each offset is then refused.
            group = self._ensure_kind(group_id, ClassicGroup)
        if isinstance(group, PluggedGroup):
            group.admit_commit(
                member_id, generation_id, offsets, knows_member_epochs, is_transactional
            )
            return
        if generation_id < 0:
            if group.state is GroupState.EMPTY:
                return  # An administrator, or a consumer that assigns partitions to itself.
            if is_transactional and not member_id and group_instance_id is None:
                return  # Older producers cannot name a member.
        if isinstance(group, ConsumerGroup):
            member = group.identify(member_id)
            if not knows_member_epochs and not member.is_classic:
                raise KafkaError(ErrorCode.UNSUPPORTED_VERSION)
            member.admit_commit(generation_id, offsets)
        elif error := group.check_generation(member_id, group_instance_id, generation_id):
            raise KafkaError(error)
        elif not is_transactional:
            if group.state is GroupState.COMPLETING_REBALANCE:
                raise KafkaError(ErrorCode.REBALANCE_IN_PROGRESS)
            self._classic.renew_session(group, group.members[member_id])

    def takes_offsets(self, group_id: str) -> bool:
        group = self.groups.get(group_id)
        return not isinstance(group, PluggedGroup) or group.HAS_OFFSETS

    def commit(
        self,
        group_id: str,
        offsets: Offsets,
        outcome: Outcome,
        transaction: InTransaction | None = None,
    ) -> None:
        """All or nothing, after `admit_commit`. Unless it raises, it reports to `outcome`."""
        if transaction is not None:  # A batch can be in only one producer's transaction.
            self._write([(_key(group_id, each), offsets[each]) for each in offsets], transaction)
            self.journal.when_committed(outcome)
            return
        raw = [records.to_raw(_key(group_id, each), value) for each, value in offsets.items()]
        # In the table at once, so that a deletion or a take-over later in this turn sees it.
        change = OffsetChange(group_id, offsets, Origin.COMMIT)
        self.offsets.add(change)
        self.journal.queue(raw, partial(self._on_commit_appended, change), outcome)

    def _on_commit_appended(self, change: OffsetChange, end_offset: int | None) -> None:
        if end_offset is None:
            self.offsets.remove(change)
        else:
            change.end_offset = end_offset
            self.pending.supersede(change.group_id, change.offsets)

    def take_over(self, group_id: str, offsets: Mapping[TopicPartition, int]) -> None:
        """Commits offsets that were found in the store. Their topics must exist."""
        now_ms, topics = self._environment.clock.wall_ms(), self._environment.metadata.topics
        commits: list[Record] = []
        for partition, offset in offsets.items():
            topic_id = topics[partition[0]].topic_id
            value = OffsetCommitValue(offset=offset, commit_timestamp=now_ms, topic_id=topic_id)
            commits.append((_key(group_id, partition), value))
        self._write_in_batches(commits, Origin.STORE)

    def committed_offset(
        self, group_id: str, partition: TopicPartition
    ) -> OffsetCommitValue | None:
        value = self.offsets.committed(group_id).get(partition)
        # The tombstones for a deleted topic may not be committed yet.
        return value if value is not None and self._topic_exists(partition, value) else None

    def unstable_partitions(self, group_id: str) -> set[TopicPartition]:
        """Those whose offset a transaction may be about to change."""
        in_flight = self.offsets.in_flight(group_id, Origin.TRANSACTION)
        return in_flight.union(self.pending.partitions(group_id))

    def delete_offsets(self, group_id: str, partitions: Sequence[TopicPartition]) -> set[str]:
        """Returns the topics whose offsets were kept, because members are subscribed to them."""
        group = self._existing_group(group_id)
        if not self.takes_offsets(group_id):
            raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND)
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
        timers = self._environment.timers
        if self._is_started and self.groups and not timers.is_scheduled(self):
            interval_ms = self._environment.settings.offsets_retention_check_interval_ms
            timers.schedule(self, interval_ms, self._clean_up)

    def _clean_up(self) -> None:
        self.drop_offsets_of_deleted_topics()
        tombstones: list[Record] = []
        now_ms = self._environment.clock.wall_ms()
        retention_ms = self._environment.settings.offsets_retention_minutes * 60_000
        for group_id, group in self.groups.items():
            offsets, pending = self.offsets.latest(group_id), self.pending.partitions(group_id)
            expired = expired_partitions(group, offsets, now_ms, retention_ms).difference(pending)
            tombstones += _tombstones(group_id, sorted(expired))
            is_awaited = isinstance(group, ClassicGroup) and group.pending_member_ids
            is_unused = group.state is GroupState.EMPTY and not is_awaited
            has_offsets = pending or len(expired) < len(offsets)
            if is_unused and not has_offsets and self.takes_offsets(group_id):
                tombstones += group.tombstones()
        with contextlib.suppress(KafkaError):
            self._write_in_batches(tombstones)
        self._schedule_clean_up()

    def _existing_group(self, group_id: str) -> Group:
        if group_id not in self.groups:
            raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND)
        return self.groups[group_id]

    def _ensure_kind(self, group_id: str, kind: type[_GroupT]) -> _GroupT:
        """Offsets that are loaded before their group's records make a classic group at first."""
        group = self.groups.get(group_id)
        if not isinstance(group, kind):
            group = self.groups[group_id] = kind(group_id)
            self._schedule_clean_up()
        return group

    def _drop_group(self, group_id: str) -> None:
        del self.groups[group_id]
        self._environment.listener.on_members_changed(group_id)

    def _write(self, batch: Sequence[Record], transaction: InTransaction | None = None) -> None:
        self.journal.append([records.to_raw(*record) for record in batch], transaction)
        for record in batch:
            self._replay(record, None if transaction is None else transaction.producer_id)

    def _write_in_batches(self, changes: Sequence[Record], origin: Origin = Origin.COMMIT) -> None:
        """For changes that need not be atomic, and may be too many for one batch."""
        encoded = [(record, records.to_raw(*record)) for record in changes]
        for batch in self.journal.in_batches(encoded, lambda each: [each[1]]):
            self.journal.append([raw for _, raw in batch])
            for record, _ in batch:
                self._replay(record, None, origin)


def _key(group_id: str, partition: TopicPartition) -> OffsetCommitKey:
    return OffsetCommitKey(group=group_id, topic=partition[0], partition=partition[1])


def _tombstones(group_id: str, partitions: Iterable[TopicPartition]) -> list[Record]:
    return [(_key(group_id, partition), None) for partition in partitions]
