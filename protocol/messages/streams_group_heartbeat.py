"""StreamsGroupHeartbeat joins, stays in and leaves a group whose coordinator assigns tasks.

A null field, or a timeout of -1, is unchanged since the last heartbeat.
"""

from ottla.protocol.schema import Request, Response, Struct, field


class KeyValue(Struct):
    key: str = field("string")
    value: str = field("string")


class TopicInfo(Struct):
    name: str = field("string")
    partitions: int = field("int32")
    replication_factor: int = field("int16")
    topic_configs: list[KeyValue] = field([KeyValue])


class CopartitionGroup(Struct):
    """Indexes into the subtopology's lists of the same names."""

    source_topics: list[int] = field(["int16"])
    source_topic_regex: list[int] = field(["int16"])
    repartition_source_topics: list[int] = field(["int16"])


class Subtopology(Struct):
    subtopology_id: str = field("string")
    source_topics: list[str] = field(["string"])
    source_topic_regex: list[str] = field(["string"])
    state_changelog_topics: list[TopicInfo] = field([TopicInfo])
    repartition_sink_topics: list[str] = field(["string"])
    repartition_source_topics: list[TopicInfo] = field([TopicInfo])
    copartition_groups: list[CopartitionGroup] = field([CopartitionGroup])


class Topology(Struct):
    epoch: int = field("int32")
    subtopologies: list[Subtopology] = field([Subtopology])


class Endpoint(Struct):
    host: str = field("string")
    port: int = field("uint16")


class TaskIds(Struct):
    subtopology_id: str = field("string")
    partitions: list[int] = field(["int32"])


class TaskOffset(Struct):
    subtopology_id: str = field("string")
    partition: int = field("int32")
    offset: int = field("int64")


class Status(Struct):
    status_code: int = field("int8")
    status_detail: str = field("string")


class TopicPartition(Struct):
    topic: str = field("string")
    partitions: list[int] = field(["int32"])


class EndpointToPartitions(Struct):
    user_endpoint: Endpoint = field(Endpoint)
    active_partitions: list[TopicPartition] = field([TopicPartition])
    standby_partitions: list[TopicPartition] = field([TopicPartition])


class StreamsGroupHeartbeatResponse(Response, versions="0-1", flexible=0):
    throttle_time_ms: int = field("int32")
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+", default=None)
    member_id: str = field("string")
    member_epoch: int = field("int32")
    heartbeat_interval_ms: int = field("int32")
    acceptable_recovery_lag_legacy: int = field("int32", "0")
    task_offset_interval_ms: int = field("int32")
    acceptable_recovery_lag: int = field("int64", "1+", default=-1)
    status: list[Status] | None = field([Status], nullable="0+")
    active_tasks: list[TaskIds] | None = field([TaskIds], nullable="0+", default=None)
    standby_tasks: list[TaskIds] | None = field([TaskIds], nullable="0+", default=None)
    warmup_tasks: list[TaskIds] | None = field([TaskIds], nullable="0+", default=None)
    topology_description_required: bool = field("bool", "1+")
    endpoint_information_epoch: int = field("int32")
    partitions_by_user_endpoint: list[EndpointToPartitions] | None = field(
        [EndpointToPartitions], nullable="0+", default=None
    )


class StreamsGroupHeartbeatRequest(
    Request, api_key=88, versions="0-1", flexible=0, response=StreamsGroupHeartbeatResponse
):
    group_id: str = field("string")
    member_id: str = field("string")
    member_epoch: int = field("int32")
    endpoint_information_epoch: int = field("int32")
    instance_id: str | None = field("string", nullable="0+", default=None)
    rack_id: str | None = field("string", nullable="0+", default=None)
    rebalance_timeout_ms: int = field("int32", default=-1)
    topology: Topology | None = field(Topology, nullable="0+", default=None)
    active_tasks: list[TaskIds] | None = field([TaskIds], nullable="0+", default=None)
    standby_tasks: list[TaskIds] | None = field([TaskIds], nullable="0+", default=None)
    warmup_tasks: list[TaskIds] | None = field([TaskIds], nullable="0+", default=None)
    process_id: str | None = field("string", nullable="0+", default=None)
    user_endpoint: Endpoint | None = field(Endpoint, nullable="0+", default=None)
    client_tags: list[KeyValue] | None = field([KeyValue], nullable="0+", default=None)
    task_offsets: list[TaskOffset] | None = field([TaskOffset], nullable="0+", default=None)
    task_end_offsets: list[TaskOffset] | None = field([TaskOffset], nullable="0+", default=None)
    shutdown_application: bool = field("bool")
