"""DescribeShareGroupOffsets tells how far share groups have come, and what they have left to do."""

from ottla.protocol.schema import Request, Response, Struct, field


class DescribeShareGroupOffsetsResponsePartition(Struct):
    partition_index: int = field("int32")
    start_offset: int = field("int64")
    leader_epoch: int = field("int32")
    lag: int = field("int64", "1+", default=-1)
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+", default=None)


class DescribeShareGroupOffsetsResponseTopic(Struct):
    topic_name: str = field("string")
    topic_id: bytes = field("uuid")
    partitions: list[DescribeShareGroupOffsetsResponsePartition] = field(
        [DescribeShareGroupOffsetsResponsePartition]
    )


class DescribeShareGroupOffsetsResponseGroup(Struct):
    group_id: str = field("string")
    topics: list[DescribeShareGroupOffsetsResponseTopic] = field(
        [DescribeShareGroupOffsetsResponseTopic]
    )
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+", default=None)


class DescribeShareGroupOffsetsResponse(Response, versions="0-1", flexible=0):
    throttle_time_ms: int = field("int32")
    groups: list[DescribeShareGroupOffsetsResponseGroup] = field(
        [DescribeShareGroupOffsetsResponseGroup]
    )


class DescribeShareGroupOffsetsRequestTopic(Struct):
    topic_name: str = field("string")
    partitions: list[int] = field(["int32"])


class DescribeShareGroupOffsetsRequestGroup(Struct):
    group_id: str = field("string")
    topics: list[DescribeShareGroupOffsetsRequestTopic] | None = field(
        [DescribeShareGroupOffsetsRequestTopic], nullable="0+"
    )


class DescribeShareGroupOffsetsRequest(
    Request, api_key=90, versions="0-1", flexible=0, response=DescribeShareGroupOffsetsResponse
):
    groups: list[DescribeShareGroupOffsetsRequestGroup] = field(
        [DescribeShareGroupOffsetsRequestGroup]
    )
