"""DescribeLogDirs shows the disk space that each partition takes."""

from ottla.protocol.schema import Request, Response, Struct, field


class DescribeLogDirsPartition(Struct):
    partition_index: int = field("int32")
    partition_size: int = field("int64")
    offset_lag: int = field("int64")
    is_future_key: bool = field("bool")


class DescribeLogDirsTopic(Struct):
    name: str = field("string")
    partitions: list[DescribeLogDirsPartition] = field([DescribeLogDirsPartition])


class DescribeLogDirsResult(Struct):
    error_code: int = field("int16")
    log_dir: str = field("string")
    topics: list[DescribeLogDirsTopic] = field([DescribeLogDirsTopic])
    total_bytes: int = field("int64", "4+", default=-1)
    usable_bytes: int = field("int64", "4+", default=-1)
    is_cordoned: bool = field("bool", "5+")


class DescribeLogDirsResponse(Response, versions="0-5", flexible=2):
    throttle_time_ms: int = field("int32")
    error_code: int = field("int16", "3+")
    results: list[DescribeLogDirsResult] = field([DescribeLogDirsResult])


class DescribableLogDirTopic(Struct):
    topic: str = field("string")
    partitions: list[int] = field(["int32"])


class DescribeLogDirsRequest(
    Request, api_key=35, versions="0-5", flexible=2, response=DescribeLogDirsResponse
):
    topics: list[DescribableLogDirTopic] | None = field([DescribableLogDirTopic], nullable="0+")
