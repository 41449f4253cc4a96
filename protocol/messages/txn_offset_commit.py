"""TxnOffsetCommit stores a group's positions as part of a producer's transaction."""

from ottla.protocol.schema import Request, Response, Struct, field


class TxnOffsetCommitResponsePartition(Struct):
    partition_index: int = field("int32")
    error_code: int = field("int16")


class TxnOffsetCommitResponseTopic(Struct):
    name: str = field("string", "0-5")
    topic_id: bytes = field("uuid", "6+")
    partitions: list[TxnOffsetCommitResponsePartition] = field([TxnOffsetCommitResponsePartition])


class TxnOffsetCommitResponse(Response, versions="0-6", flexible=3):
    throttle_time_ms: int = field("int32")
    topics: list[TxnOffsetCommitResponseTopic] = field([TxnOffsetCommitResponseTopic])


class TxnOffsetCommitRequestPartition(Struct):
    partition_index: int = field("int32")
    committed_offset: int = field("int64")
    committed_leader_epoch: int = field("int32", "2+", default=-1)
    committed_metadata: str | None = field("string", nullable="0+")


class TxnOffsetCommitRequestTopic(Struct):
    name: str = field("string", "0-5")
    topic_id: bytes = field("uuid", "6+")
    partitions: list[TxnOffsetCommitRequestPartition] = field([TxnOffsetCommitRequestPartition])


class TxnOffsetCommitRequest(
    Request, api_key=28, versions="0-6", flexible=3, response=TxnOffsetCommitResponse
):
    transactional_id: str = field("string")
    group_id: str = field("string")
    producer_id: int = field("int64")
    producer_epoch: int = field("int16")
    generation_id_or_member_epoch: int = field("int32", "3+", default=-1)
    member_id: str = field("string", "3+")
    group_instance_id: str | None = field("string", "3+", nullable="3+", default=None)
    topics: list[TxnOffsetCommitRequestTopic] = field([TxnOffsetCommitRequestTopic])
