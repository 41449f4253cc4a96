"""ShareGroupHeartbeat joins, stays in and leaves a share group.

A null field of the request is unchanged since the last one.
"""

from ottla.protocol.schema import Request, Response, Struct, field


class TopicPartitions(Struct):
    topic_id: bytes = field("uuid")
    partitions: list[int] = field(["int32"])


class Assignment(Struct):
    topic_partitions: list[TopicPartitions] = field([TopicPartitions])


class ShareGroupHeartbeatResponse(Response, versions="1", flexible=0):
    throttle_time_ms: int = field("int32")
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+", default=None)
    member_id: str | None = field("string", nullable="0+", default=None)
    member_epoch: int = field("int32")
    heartbeat_interval_ms: int = field("int32")
    assignment: Assignment | None = field(Assignment, nullable="0+", default=None)


class ShareGroupHeartbeatRequest(
    Request, api_key=76, versions="1", flexible=0, response=ShareGroupHeartbeatResponse
):
    group_id: str = field("string")
    member_id: str = field("string")
    member_epoch: int = field("int32")
    rack_id: str | None = field("string", nullable="0+", default=None)
    subscribed_topic_names: list[str] | None = field(["string"], nullable="0+", default=None)
