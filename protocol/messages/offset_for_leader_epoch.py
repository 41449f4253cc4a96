"""OffsetForLeaderEpoch finds where a leader epoch ends, so that a reader can detect truncation."""

from ottla.protocol.schema import Request, Response, Struct, field


class EpochEndOffset(Struct):
    error_code: int = field("int16")
    partition: int = field("int32")
    leader_epoch: int = field("int32", "1+", default=-1)
    end_offset: int = field("int64", default=-1)


class OffsetForLeaderTopicResult(Struct):
    topic: str = field("string")
    partitions: list[EpochEndOffset] = field([EpochEndOffset])


class OffsetForLeaderEpochResponse(Response, versions="0-4", flexible=4):
    throttle_time_ms: int = field("int32", "2+")
    topics: list[OffsetForLeaderTopicResult] = field([OffsetForLeaderTopicResult])


class OffsetForLeaderPartition(Struct):
    partition: int = field("int32")
    current_leader_epoch: int = field("int32", "2+", default=-1)
    leader_epoch: int = field("int32")


class OffsetForLeaderTopic(Struct):
    topic: str = field("string")
    partitions: list[OffsetForLeaderPartition] = field([OffsetForLeaderPartition])


class OffsetForLeaderEpochRequest(
    Request, api_key=23, versions="0-4", flexible=4, response=OffsetForLeaderEpochResponse
):
    replica_id: int = field("int32", "3+", default=-2)
    topics: list[OffsetForLeaderTopic] = field([OffsetForLeaderTopic])
