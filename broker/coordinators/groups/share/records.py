"""The records that store a share group's members, in Kafka's formats."""

from ottla.broker.coordinators.groups.records import PluggedKey, PluggedValue
from ottla.protocol.schema import Struct, field


class TopicPartitions(Struct):
    topic_id: bytes = field("uuid")
    partitions: list[int] = field(["int32"])


class MemberMetadataKey(PluggedKey):
    member_id: str = field("string")


class MemberMetadataValue(PluggedValue):
    rack_id: str | None = field("string", nullable="0+", default=None)
    client_id: str = field("string")
    client_host: str = field("string")
    subscribed_topic_names: list[str] = field(["string"])


class MetadataKey(PluggedKey):
    pass


class MetadataValue(PluggedValue):
    epoch: int = field("int32")
    metadata_hash: int = field("int64")


class TargetAssignmentMetadataKey(PluggedKey):
    pass


class TargetAssignmentMetadataValue(PluggedValue):
    assignment_epoch: int = field("int32")
    assignment_timestamp: int = field("int64", tag=0)


class TargetAssignmentMemberKey(PluggedKey):
    member_id: str = field("string")


class TargetAssignmentMemberValue(PluggedValue):
    topic_partitions: list[TopicPartitions] = field([TopicPartitions])


class CurrentMemberAssignmentKey(PluggedKey):
    member_id: str = field("string")


class CurrentMemberAssignmentValue(PluggedValue):
    member_epoch: int = field("int32")
    previous_member_epoch: int = field("int32")
    state: int = field("int8")
    assigned_partitions: list[TopicPartitions] = field([TopicPartitions])


TYPES: dict[int, tuple[type[PluggedKey], type[PluggedValue], int]] = {
    10: (MemberMetadataKey, MemberMetadataValue, 0),
    11: (MetadataKey, MetadataValue, 0),
    12: (TargetAssignmentMetadataKey, TargetAssignmentMetadataValue, 0),
    13: (TargetAssignmentMemberKey, TargetAssignmentMemberValue, 0),
    14: (CurrentMemberAssignmentKey, CurrentMemberAssignmentValue, 0),
}
