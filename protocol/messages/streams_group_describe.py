"""StreamsGroupDescribe shows groups of the `streams` protocol, with their topologies and tasks."""

from ottla.protocol.messages.streams_group_heartbeat import (
    Endpoint,
    KeyValue,
    TaskIds,
    TaskOffset,
    TopicInfo,
)
from ottla.protocol.messages.streams_group_topology_description_update import TopologyDescription
from ottla.protocol.schema import INT32_MIN, Request, Response, Struct, field


class Subtopology(Struct):
    subtopology_id: str = field("string")
    source_topics: list[str] = field(["string"])
    repartition_sink_topics: list[str] = field(["string"])
    state_changelog_topics: list[TopicInfo] = field([TopicInfo])
    repartition_source_topics: list[TopicInfo] = field([TopicInfo])


class Topology(Struct):
    epoch: int = field("int32")
    subtopologies: list[Subtopology] | None = field([Subtopology], nullable="0+", default=None)


class Assignment(Struct):
    active_tasks: list[TaskIds] = field([TaskIds])
    standby_tasks: list[TaskIds] = field([TaskIds])
    warmup_tasks: list[TaskIds] = field([TaskIds])


class Member(Struct):
    member_id: str = field("string")
    member_epoch: int = field("int32")
    instance_id: str | None = field("string", nullable="0+", default=None)
    rack_id: str | None = field("string", nullable="0+", default=None)
    client_id: str = field("string")
    client_host: str = field("string")
    topology_epoch: int = field("int32")
    process_id: str = field("string")
    user_endpoint: Endpoint | None = field(Endpoint, nullable="0+", default=None)
    client_tags: list[KeyValue] = field([KeyValue])
    task_offsets: list[TaskOffset] = field([TaskOffset])
    task_end_offsets: list[TaskOffset] = field([TaskOffset])
    assignment: Assignment = field(Assignment)
    target_assignment: Assignment = field(Assignment)
    is_classic: bool = field("bool")


class DescribedGroup(Struct):
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+", default=None)
    group_id: str = field("string")
    group_state: str = field("string")
    group_epoch: int = field("int32")
    assignment_epoch: int = field("int32")
    topology: Topology | None = field(Topology, nullable="0+", default=None)
    members: list[Member] = field([Member])
    authorized_operations: int = field("int32", default=INT32_MIN)
    topology_description: TopologyDescription | None = field(
        TopologyDescription, "1+", nullable="1+", default=None
    )
    topology_description_status: int = field("int8", "1+")
    assignor_name: str | None = field("string", "1+", nullable="1+", default=None)


class StreamsGroupDescribeResponse(Response, versions="0-1", flexible=0):
    throttle_time_ms: int = field("int32")
    groups: list[DescribedGroup] = field([DescribedGroup])


class StreamsGroupDescribeRequest(
    Request, api_key=89, versions="0-1", flexible=0, response=StreamsGroupDescribeResponse
):
    group_ids: list[str] = field(["string"])
    include_authorized_operations: bool = field("bool")
    include_topology_description: bool = field("bool", "1+")
