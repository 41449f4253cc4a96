"""The records of `__consumer_offsets`, in Kafka's formats."""

from ottla.broker.coordinators.groups.records import consumer
from ottla.broker.coordinators.runtime.records import RecordTypes
from ottla.protocol.schema import Struct, field


class OffsetCommitKey(Struct, versions="0"):
    group: str = field("string")
    topic: str = field("string")
    partition: int = field("int32")


class OffsetCommitValue(Struct, versions="0-4", flexible=4):
    offset: int = field("int64")
    leader_epoch: int = field("int32", "3+", default=-1)
    metadata: str = field("string")
    commit_timestamp: int = field("int64")
    expire_timestamp: int = field("int64", "1", default=-1)
    topic_id: bytes = field("uuid", "4+", tag=0)
    # Kafka writes version 1 for a commit with its own retention, and so loses the topic id that
    # tells a re-created topic from the old one. This tag is ottla's; Kafka's tools skip it.
    tagged_expire_timestamp: int = field("int64", "4+", tag=10_000, default=-1)

    @property
    def expires_at_ms(self) -> int | None:
        timestamp_ms = max(self.expire_timestamp, self.tagged_expire_timestamp)
        return None if timestamp_ms < 0 else timestamp_ms


class GroupMetadataKey(Struct, versions="0"):
    group: str = field("string")


class MemberMetadata(Struct):
    member_id: str = field("string")
    group_instance_id: str | None = field("string", "3+", nullable="3+", default=None)
    client_id: str = field("string")
    client_host: str = field("string")
    rebalance_timeout: int = field("int32", "1+", default=-1)
    session_timeout: int = field("int32")
    subscription: bytes = field("bytes")
    assignment: bytes = field("bytes")


class GroupMetadataValue(Struct, versions="0-4", flexible=4):
    protocol_type: str = field("string")
    generation: int = field("int32")
    protocol: str | None = field("string", nullable="0+")
    leader: str | None = field("string", nullable="0+")
    current_state_timestamp: int = field("int64", "2+", default=-1)
    members: list[MemberMetadata] = field([MemberMetadata])


class PluggedKey(Struct, versions="0"):
    """The base of the keys of share groups and Streams groups."""

    group_id: str = field("string")


class PluggedValue(Struct, versions="0", flexible=0):
    pass


Key = OffsetCommitKey | GroupMetadataKey | consumer.ConsumerGroupKey | PluggedKey
Value = OffsetCommitValue | GroupMetadataValue | consumer.ConsumerGroupValue | PluggedValue
Record = tuple[Key, Value | None]

TYPES: dict[int, tuple[type[Key], type[Value], int]] = {
    0: (OffsetCommitKey, OffsetCommitValue, 4),
    1: (OffsetCommitKey, OffsetCommitValue, 4),
    2: (GroupMetadataKey, GroupMetadataValue, 3),
    3: (consumer.MetadataKey, consumer.MetadataValue, 0),
    5: (consumer.MemberMetadataKey, consumer.MemberMetadataValue, 0),
    6: (consumer.TargetAssignmentMetadataKey, consumer.TargetAssignmentMetadataValue, 0),
    7: (consumer.TargetAssignmentMemberKey, consumer.TargetAssignmentMemberValue, 0),
    8: (consumer.CurrentMemberAssignmentKey, consumer.CurrentMemberAssignmentValue, 0),
    16: (consumer.RegularExpressionKey, consumer.RegularExpressionValue, 0),
}
"""Each plugged kind of group adds its own when it is imported."""
_FRAMING = RecordTypes[Key, Value](TYPES)
to_raw, from_raw = _FRAMING.to_raw, _FRAMING.from_raw
