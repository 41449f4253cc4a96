"""A consumer group's members, epochs and assignments. Only `replay` changes what is stored."""

from collections import Counter
from collections.abc import Iterable, Mapping

from ottla.broker.coordinators.groups.classic.consumer_protocol import CONSUMER_PROTOCOL_TYPE
from ottla.broker.coordinators.groups.classic.group import GroupState, group_size
from ottla.broker.coordinators.groups.consumer.matcher import TopicMatcher
from ottla.broker.coordinators.groups.consumer.membership import identify
from ottla.broker.coordinators.groups.consumer.progress import Partition, Progress
from ottla.broker.coordinators.groups.offsets.table import TopicPartition
from ottla.broker.coordinators.groups.records import OffsetCommitValue, Record
from ottla.broker.coordinators.groups.records import consumer as records
from ottla.broker.coordinators.partitions import by_topic
from ottla.broker.coordinators.runtime.room import weigh
from ottla.controller.model.metadata import ClusterMetadata, Position
from ottla.protocol.errors import ErrorCode, KafkaError

FIRST_EPOCH = 1
"""A member may be given the group's epoch at once, and 0 would mean that it has yet to join."""

Matches = Mapping[str, frozenset[str]]
"""The names of topics, by the pattern that they match."""
_RECORD_BYTES = 800


class Member:
    def __init__(self, member_id: str) -> None:
        self.member_id = member_id
        self.metadata = records.MemberMetadataValue(classic_member_metadata=None)
        self.progress = Progress()

    @property
    def is_classic(self) -> bool:
        return self.metadata.classic_member_metadata is not None

    @property
    def protocols(self) -> dict[str, bytes]:
        """What a classic member offered, in its order of preference."""
        classic = self.metadata.classic_member_metadata
        return {each.name: each.metadata for each in classic.supported_protocols} if classic else {}

    def admit_commit(self, epoch: int, offsets: Mapping[TopicPartition, OffsetCommitValue]) -> None:
        """An older epoch will do for partitions that the member has held ever since."""
        if epoch == self.progress.epoch:
            return
        held = self.progress.held
        since = [held.get((value.topic_id, index)) for (_, index), value in offsets.items()]
        if epoch > self.progress.epoch or any(each is None or epoch < each for each in since):
            raise self.wrong_epoch()

    def wrong_epoch(self) -> KafkaError:
        if self.is_classic:
            return KafkaError(ErrorCode.ILLEGAL_GENERATION)
        return KafkaError(ErrorCode.STALE_MEMBER_EPOCH)


class ConsumerGroup:
    TYPE = "consumer"
    protocol_type = CONSUMER_PROTOCOL_TYPE
    is_consumer_group = True

    def __init__(self, group_id: str) -> None:
        self.group_id = group_id
        self.epoch = FIRST_EPOCH
        """Rises whenever the partitions have to be assigned anew."""
        self.topics_hash = 0
        self.assignment_epoch = FIRST_EPOCH
        """The epoch that the targets were computed for."""
        self.state_timestamp_ms: int | None = None
        """When that was, or when the last member left."""
        self.members: dict[str, Member] = {}
        self.static_members: dict[str, Member] = {}
        self.targets: dict[str, frozenset[Partition]] = {}
        self.matches: dict[str, frozenset[str]] = {}
        self.owners: dict[Partition, Member] = {}

        self.size = group_size(group_id)
        """About how many bytes it holds."""
        self._sizes: dict[tuple[type, str], int] = {}

        # These only save work, and are not stored.
        self.hashed_at: Position | None = None
        self.matchers: dict[str, TopicMatcher] = {}
        self._subscribed_topics: set[str] | None = None

    @property
    def state(self) -> GroupState:
        if not self.members:
            return GroupState.EMPTY
        if self.epoch > self.assignment_epoch:
            return GroupState.ASSIGNING
        if all(m.progress.has_reached(self.assignment_epoch) for m in self.members.values()):
            return GroupState.STABLE
        return GroupState.RECONCILING

    @property
    def subscribed_topics(self) -> set[str]:
        if self._subscribed_topics is None:
            everyone = (member.metadata for member in self.members.values())
            self._subscribed_topics = topics_of(everyone, self.matches)
        return self._subscribed_topics

    def may_be_reading(self, topic: str) -> bool:
        return topic in self.subscribed_topics

    def target_of(self, member: Member) -> frozenset[Partition]:
        return self.targets.get(member.member_id, frozenset())

    def identify(self, member_id: str, instance_id: str | None = None) -> Member:
        return identify(self.members, self.static_members, member_id, instance_id)

    def admit_fetch(self, member_id: str | None, epoch: int) -> None:
        if member_id is not None or epoch >= 0:
            member = self.identify(member_id or "")
            if epoch != member.progress.epoch:
                raise member.wrong_epoch()

    def replay(
        self, key: records.ConsumerGroupKey, value: records.ConsumerGroupValue | None
    ) -> None:
        """Takes the keys in any order, since compaction leaves only the last record of each."""
        name = getattr(key, "member_id", None) or getattr(key, "regular_expression", "")
        size = None if value is None else _RECORD_BYTES + 2 * weigh(name) + weigh(value)
        self._resize(type(key), name, size)
        if isinstance(value, records.MetadataValue):
            self.epoch, self.topics_hash = value.epoch, value.metadata_hash
        elif isinstance(value, records.TargetAssignmentMetadataValue):
            self.assignment_epoch = value.assignment_epoch
            self.state_timestamp_ms = value.assignment_timestamp or None
        elif isinstance(key, records.MemberMetadataKey):
            assert isinstance(value, records.MemberMetadataValue | None)
            self._replay_member(key.member_id, value)
        elif isinstance(key, records.CurrentMemberAssignmentKey):
            if isinstance(value, records.CurrentMemberAssignmentValue):
                self._hold(self._ensure_member(key.member_id), Progress.from_record(value))
            elif member := self.members.get(key.member_id):
                self._hold(member, Progress())
        elif isinstance(key, records.TargetAssignmentMemberKey):
            self.targets.pop(key.member_id, None)
            if isinstance(value, records.TargetAssignmentMemberValue):
                self.targets[key.member_id] = frozenset(
                    (t.topic_id, index) for t in value.topic_partitions for index in t.partitions
                )
        elif isinstance(key, records.RegularExpressionKey):
            self._subscribed_topics = None
            if isinstance(value, records.RegularExpressionValue):
                self.matches[key.regular_expression] = frozenset(value.topics)
            else:
                self.matches.pop(key.regular_expression, None)
                self.matchers.pop(key.regular_expression, None)
                self._resize(TopicMatcher, key.regular_expression, None)

    def keep_matcher(self, matcher: TopicMatcher) -> None:
        self.matchers[matcher.text] = matcher
        self._resize(TopicMatcher, matcher.text, matcher.size)

    def _resize(self, kind: type, name: str, size: int | None) -> None:
        self.size += (size or 0) - self._sizes.pop((kind, name), 0)
        if size:
            self._sizes[kind, name] = size

    def _replay_member(self, member_id: str, value: records.MemberMetadataValue | None) -> None:
        self._subscribed_topics = None
        member = self._ensure_member(member_id)
        instance_id = member.metadata.instance_id
        if instance_id is not None and self.static_members.get(instance_id) is member:
            del self.static_members[instance_id]
        if value is None:
            self._hold(member, Progress())
            del self.members[member_id]
            return
        member.metadata = value
        if value.instance_id is not None:
            self.static_members[value.instance_id] = member

    def _ensure_member(self, member_id: str) -> Member:
        if member_id not in self.members:
            self.members[member_id] = Member(member_id)
        return self.members[member_id]

    def _hold(self, member: Member, progress: Progress) -> None:
        for partition in member.progress.held:
            if self.owners.get(partition) is member:
                del self.owners[partition]
        member.progress = progress
        self.owners.update(dict.fromkeys(progress.held, member))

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
        topics = [
            records.TargetPartitions(topic_id=topic_id, partitions=indexes)
            for topic_id, indexes in by_topic(sorted(target)).items()
        ]
        key = records.TargetAssignmentMemberKey(group_id=self.group_id, member_id=member_id)
        return key, records.TargetAssignmentMemberValue(topic_partitions=topics)

    def progress_record(self, member_id: str, progress: Progress) -> Record:
        key = records.CurrentMemberAssignmentKey(group_id=self.group_id, member_id=member_id)
        return key, progress.to_record()

    def matches_record(self, pattern: str, topics: Iterable[str] | None, now_ms: int) -> Record:
        key = records.RegularExpressionKey(group_id=self.group_id, regular_expression=pattern)
        if topics is None:
            return key, None
        return key, records.RegularExpressionValue(topics=sorted(topics), timestamp=now_ms)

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
            *(self.matches_record(pattern, None, 0) for pattern in self.matches),
            (records.TargetAssignmentMetadataKey(group_id=self.group_id), None),
            (records.MetadataKey(group_id=self.group_id), None),
        ]


def topics_of(members: Iterable[records.MemberMetadataValue], matches: Matches) -> set[str]:
    topics: set[str] = set()
    patterns = set()
    for member in members:
        topics.update(member.subscribed_topic_names)
        patterns.add(member.subscribed_topic_regex or "")
    return topics.union(*(matches.get(pattern, ()) for pattern in patterns))


def elect_assignor(members: Iterable[records.MemberMetadataValue], offered: tuple[str, ...]) -> str:
    """The one that most members ask for. Ties go to the earlier in `offered`."""
    votes = Counter(member.server_assignor for member in members)
    return max(offered, key=lambda name: votes[name])


def by_name(partitions: Iterable[Partition], metadata: ClusterMetadata) -> dict[str, list[int]]:
    """Leaves out topics that have been deleted."""
    return {
        metadata.topics_by_id[topic_id].name: indexes
        for topic_id, indexes in by_topic(sorted(partitions)).items()
        if topic_id in metadata.topics_by_id
    }
