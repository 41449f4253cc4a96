"""ConsumerGroupHeartbeat joins, stays in and leaves a group whose coordinator assigns partitions.

A null field of the request, or a timeout of -1, is unchanged since the last one.
"""

from ottla.protocol.schema import Request, Response, Struct, field


class TopicPartitions(Struct):
    topic_id: bytes = field("uuid")
    partitions: list[int] = field(["int32"])


class Assignment(Struct):
    topic_partitions: list[TopicPartitions] = field([TopicPartitions])


class ConsumerGroupHeartbeatResponse(Response, versions="0-1", flexible=0):
    throttle_time_ms: int = field("int32")
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+", default=None)
    member_id: str | None = field("string", nullable="0+", default=None)
    member_epoch: int = field("int32")
    heartbeat_interval_ms: int = field("int32")
    assignment: Assignment | None = field(Assignment, nullable="0+", default=None)


class ConsumerGroupHeartbeatRequest(
    Request, api_key=68, versions="0-1", flexible=0, response=ConsumerGroupHeartbeatResponse
):
    group_id: str = field("string")
    member_id: str = field("string")
    member_epoch: int = field("int32")
    instance_id: str | None = field("string", nullable="0+", default=None)
    rack_id: str | None = field("string", nullable="0+", default=None)
    rebalance_timeout_ms: int = field("int32", default=-1)
    subscribed_topic_names: list[str] | None = field(["string"], nullable="0+", default=None)
    subscribed_topic_regex: str | None = field("string", "1+", nullable="1+", default=None)
    server_assignor: str | None = field("string", nullable="0+", default=None)
    topic_partitions: list[TopicPartitions] | None = field(
        [TopicPartitions], nullable="0+", default=None
    )
