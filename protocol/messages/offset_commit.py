"""OffsetCommit stores a group's positions."""

from ottla.protocol.schema import Request, Response, Struct, field


class OffsetCommitResponsePartition(Struct):
    partition_index: int = field("int32")
    error_code: int = field("int16")


class OffsetCommitResponseTopic(Struct):
    name: str = field("string", "0-9")
    topic_id: bytes = field("uuid", "10+")
    partitions: list[OffsetCommitResponsePartition] = field([OffsetCommitResponsePartition])


class OffsetCommitResponse(Response, versions="0-10", flexible=8):
    throttle_time_ms: int = field("int32", "3+")
    topics: list[OffsetCommitResponseTopic] = field([OffsetCommitResponseTopic])


class OffsetCommitRequestPartition(Struct):
    partition_index: int = field("int32")
    committed_offset: int = field("int64")
    committed_leader_epoch: int = field("int32", "6+", default=-1)
    commit_timestamp: int = field("int64", "1", default=-1)
    committed_metadata: str | None = field("string", nullable="0+")


class OffsetCommitRequestTopic(Struct):
    name: str = field("string", "0-9")
    topic_id: bytes = field("uuid", "10+")
    partitions: list[OffsetCommitRequestPartition] = field([OffsetCommitRequestPartition])


class OffsetCommitRequest(
    Request, api_key=8, versions="0-10", flexible=8, response=OffsetCommitResponse
):
    group_id: str = field("string")
    generation_id_or_member_epoch: int = field("int32", "1+", default=-1)
    member_id: str = field("string", "1+")
    group_instance_id: str | None = field("string", "7+", nullable="7+", default=None)
    retention_time_ms: int = field("int64", "2-4", default=-1)
    topics: list[OffsetCommitRequestTopic] = field([OffsetCommitRequestTopic])
