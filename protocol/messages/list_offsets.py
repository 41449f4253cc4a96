"""ListOffsets finds a partition's first offset, its last, or the one at a time."""

from ottla.protocol.schema import Request, Response, Struct, field


class ListOffsetsPartitionResponse(Struct):
    partition_index: int = field("int32")
    error_code: int = field("int16")
    old_style_offsets: list[int] = field(["int64"], "0")
    timestamp: int = field("int64", "1+", default=-1)
    offset: int = field("int64", "1+", default=-1)
    leader_epoch: int = field("int32", "4+", default=-1)


class ListOffsetsTopicResponse(Struct):
    name: str = field("string")
    partitions: list[ListOffsetsPartitionResponse] = field([ListOffsetsPartitionResponse])


class ListOffsetsResponse(Response, versions="0-11", flexible=6):
    throttle_time_ms: int = field("int32", "2+")
    topics: list[ListOffsetsTopicResponse] = field([ListOffsetsTopicResponse])


class ListOffsetsPartition(Struct):
    partition_index: int = field("int32")
    current_leader_epoch: int = field("int32", "4+", default=-1)
    timestamp: int = field("int64")
    max_num_offsets: int = field("int32", "0", default=1)


class ListOffsetsTopic(Struct):
    name: str = field("string")
    partitions: list[ListOffsetsPartition] = field([ListOffsetsPartition])


class ListOffsetsRequest(
    Request, api_key=2, versions="0-11", flexible=6, response=ListOffsetsResponse
):
    replica_id: int = field("int32")
    isolation_level: int = field("int8", "2+")
    topics: list[ListOffsetsTopic] = field([ListOffsetsTopic])
    timeout_ms: int = field("int32", "10+")
