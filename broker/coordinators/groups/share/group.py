"""A share group's members, epochs and assignments. Only `replay` changes what is stored."""

from collections.abc import Iterable

from ottla.broker.coordinators.groups.classic.group import GroupState
from ottla.broker.coordinators.groups.consumer.group import FIRST_EPOCH
from ottla.broker.coordinators.groups.consumer.membership import identify
from ottla.broker.coordinators.groups.consumer.progress import JOIN_EPOCH, LEAVE_EPOCH, Partition
from ottla.broker.coordinators.groups.kinds import PluggedGroup
from ottla.broker.coordinators.groups.offsets.table import Offsets
from ottla.broker.coordinators.groups.records import PluggedKey, PluggedValue, Record
from ottla.broker.coordinators.groups.share import records
from ottla.broker.coordinators.groups.share.readiness import Readiness
from ottla.broker.coordinators.partitions import by_topic
from ottla.controller.model.metadata import Position
from ottla.protocol.errors import ErrorCode, KafkaError


class Member:
    def __init__(self, member_id: str) -> None:
        self.member_id = member_id
        self.metadata = records.MemberMetadataValue()
        self.epoch, self.previous_epoch = JOIN_EPOCH, LEAVE_EPOCH
        self.assigned: frozenset[Partition] = frozenset()


class ShareGroup(PluggedGroup):
    TYPE = "share"
    HAS_OFFSETS = False

    members: dict[str, Member]

    def __init__(self, group_id: str) -> None:
        super().__init__(group_id)
        self.epoch = FIRST_EPOCH
        """Rises whenever the partitions have to be assigned anew."""
        self.topics_hash = 0
        self.assignment_epoch = FIRST_EPOCH
        """The epoch that the targets were computed for."""
        self.assigned_at_ms = 0
        self.members = {}
        self.targets: dict[str, frozenset[Partition]] = {}

        # These are not stored.
        self.readiness = Readiness()
        self.reviewed_at: Position | None = None
        self.is_held = False
        """Its state is being altered or deleted, so nobody may join."""

    @property
    def state(self) -> GroupState:
        return GroupState.STABLE if self.members else GroupState.EMPTY

    def identify(self, member_id: str) -> Member:
        return identify(self.members, {}, member_id, None)

    def admit_commit(
        self,
        member_id: str,
        epoch: int,
        offsets: Offsets,
        knows_member_epochs: bool,
        is_transactional: bool,
    ) -> None:
        raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND)

    def admit_fetch(self, member_id: str | None, epoch: int) -> None:
        """As in Kafka, anyone may learn that it has no offsets."""

    def replay(self, key: PluggedKey, value: PluggedValue | None) -> None:
        if isinstance(value, records.MetadataValue):
            self.epoch, self.topics_hash = value.epoch, value.metadata_hash
        elif isinstance(value, records.TargetAssignmentMetadataValue):
            self.assignment_epoch = value.assignment_epoch
            self.assigned_at_ms = value.assignment_timestamp
        elif isinstance(key, records.MemberMetadataKey):
            if isinstance(value, records.MemberMetadataValue):
                self._ensure_member(key.member_id).metadata = value
            else:
                self.members.pop(key.member_id, None)
        elif isinstance(key, records.TargetAssignmentMemberKey):
            if isinstance(value, records.TargetAssignmentMemberValue):
                self.targets[key.member_id] = _partitions(value.topic_partitions)
            else:
                self.targets.pop(key.member_id, None)
        elif isinstance(value, records.CurrentMemberAssignmentValue):
            assert isinstance(key, records.CurrentMemberAssignmentKey)
            member = self._ensure_member(key.member_id)
            member.epoch, member.previous_epoch = value.member_epoch, value.previous_member_epoch
            member.assigned = _partitions(value.assigned_partitions)

    def _ensure_member(self, member_id: str) -> Member:
        if member_id not in self.members:
            self.members[member_id] = Member(member_id)
        return self.members[member_id]

    # The records that would bring a change about

    def epoch_record(self, epoch: int, topics_hash: int) -> Record:
        value = records.MetadataValue(epoch=epoch, metadata_hash=topics_hash)
        return records.MetadataKey(group_id=self.group_id), value

    def assignment_epoch_record(self, epoch: int, timestamp_ms: int) -> Record:
        value = records.TargetAssignmentMetadataValue(
            assignment_epoch=epoch, assignment_timestamp=timestamp_ms
        )
        return records.TargetAssignmentMetadataKey(group_id=self.group_id), value

    def member_record(self, member_id: str, value: records.MemberMetadataValue) -> Record:
        return records.MemberMetadataKey(group_id=self.group_id, member_id=member_id), value

    def target_record(self, member_id: str, target: Iterable[Partition]) -> Record:
        key = records.TargetAssignmentMemberKey(group_id=self.group_id, member_id=member_id)
        return key, records.TargetAssignmentMemberValue(topic_partitions=_topics(target))

    def assigned_record(self, member: Member, assigned: Iterable[Partition]) -> Record:
        """Brings the member to the epoch of the targets."""
        is_there = member.epoch == self.assignment_epoch
        value = records.CurrentMemberAssignmentValue(
            member_epoch=self.assignment_epoch,
            previous_member_epoch=member.previous_epoch if is_there else member.epoch,
            assigned_partitions=_topics(assigned),
        )
        key = records.CurrentMemberAssignmentKey(group_id=self.group_id, member_id=member.member_id)
        return key, value

    def member_tombstones(self, member_id: str) -> list[Record]:
        return [
            (key_class(group_id=self.group_id, member_id=member_id), None)
            for key_class in (
                records.CurrentMemberAssignmentKey,
                records.TargetAssignmentMemberKey,
                records.MemberMetadataKey,
            )
        ]

    def tombstones(self) -> list[Record]:
        return [
            *(record for member_id in self.members for record in self.member_tombstones(member_id)),
            (records.TargetAssignmentMetadataKey(group_id=self.group_id), None),
            (records.MetadataKey(group_id=self.group_id), None),
        ]


def _partitions(topics: Iterable[records.TopicPartitions]) -> frozenset[Partition]:
    return frozenset((topic.topic_id, index) for topic in topics for index in topic.partitions)


def _topics(partitions: Iterable[Partition]) -> list[records.TopicPartitions]:
    return [
        records.TopicPartitions(topic_id=topic_id, partitions=indexes)
        for topic_id, indexes in by_topic(sorted(partitions)).items()
    ]
