"""The records that store a Streams group, in Kafka's formats."""

from ottla.broker.coordinators.groups.records import PluggedKey, PluggedValue
from ottla.protocol.messages.streams_group_heartbeat import Endpoint, KeyValue, Subtopology, TaskIds
from ottla.protocol.schema import field


class MetadataKey(PluggedKey):
    pass


class MetadataValue(PluggedValue):
    epoch: int = field("int32")
    metadata_hash: int = field("int64")
    validated_topology_epoch: int = field("int32", tag=0, default=-1)
    last_assignment_configs: list[KeyValue] | None = field([KeyValue], nullable="0+", tag=1)


class MemberMetadataKey(PluggedKey):
    member_id: str = field("string")


class MemberMetadataValue(PluggedValue):
    instance_id: str | None = field("string", nullable="0+", default=None)
    rack_id: str | None = field("string", nullable="0+", default=None)
    client_id: str = field("string")
    client_host: str = field("string")
    rebalance_timeout_ms: int = field("int32", default=-1)
    topology_epoch: int = field("int32")
    process_id: str = field("string")
    user_endpoint: Endpoint | None = field(Endpoint, nullable="0+", default=None)
    client_tags: list[KeyValue] = field([KeyValue])


class TargetAssignmentMetadataKey(PluggedKey):
    pass


class TargetAssignmentMetadataValue(PluggedValue):
    assignment_epoch: int = field("int32")
    assignment_timestamp: int = field("int64", tag=0)


class TargetAssignmentMemberKey(PluggedKey):
    member_id: str = field("string")


class TargetAssignmentMemberValue(PluggedValue):
    active_tasks: list[TaskIds] = field([TaskIds])
    standby_tasks: list[TaskIds] = field([TaskIds])
    warmup_tasks: list[TaskIds] = field([TaskIds])


class CurrentMemberAssignmentKey(PluggedKey):
    member_id: str = field("string")


class HeldTasks(TaskIds):
    assignment_epochs: list[int] | None = field(["int32"], nullable="0+", tag=0)


class CurrentMemberAssignmentValue(PluggedValue):
    member_epoch: int = field("int32")
    previous_member_epoch: int = field("int32")
    state: int = field("int8")
    active_tasks: list[HeldTasks] = field([HeldTasks])
    standby_tasks: list[TaskIds] = field([TaskIds])
    warmup_tasks: list[TaskIds] = field([TaskIds])
    active_tasks_pending_revocation: list[HeldTasks] = field([HeldTasks])
    standby_tasks_pending_revocation: list[TaskIds] = field([TaskIds])
    warmup_tasks_pending_revocation: list[TaskIds] = field([TaskIds])


class TopologyKey(PluggedKey):
    pass


class TopologyValue(PluggedValue):
    epoch: int = field("int32")
    subtopologies: list[Subtopology] = field([Subtopology])


TYPES: dict[int, tuple[type[PluggedKey], type[PluggedValue], int]] = {
    17: (MetadataKey, MetadataValue, 0),
    19: (MemberMetadataKey, MemberMetadataValue, 0),
    20: (TargetAssignmentMetadataKey, TargetAssignmentMetadataValue, 0),
    21: (TargetAssignmentMemberKey, TargetAssignmentMemberValue, 0),
    22: (CurrentMemberAssignmentKey, CurrentMemberAssignmentValue, 0),
    23: (TopologyKey, TopologyValue, 0),
}
