"""DescribeTopicPartitions lists partitions and their replicas, a page at a time."""

from ottla.protocol.schema import INT32_MIN, Request, Response, Struct, field


class DescribeTopicPartitionsResponsePartition(Struct):
    error_code: int = field("int16")
    partition_index: int = field("int32")
    leader_id: int = field("int32")
    leader_epoch: int = field("int32", default=-1)
    replica_nodes: list[int] = field(["int32"])
    isr_nodes: list[int] = field(["int32"])
    eligible_leader_replicas: list[int] | None = field(["int32"], nullable="0+", default=None)
    last_known_elr: list[int] | None = field(["int32"], nullable="0+", default=None)
    offline_replicas: list[int] = field(["int32"])


class DescribeTopicPartitionsResponseTopic(Struct):
    error_code: int = field("int16")
    name: str | None = field("string", nullable="0+")
    topic_id: bytes = field("uuid")
    is_internal: bool = field("bool")
    partitions: list[DescribeTopicPartitionsResponsePartition] = field(
        [DescribeTopicPartitionsResponsePartition]
    )
    topic_authorized_operations: int = field("int32", default=INT32_MIN)


class Cursor(Struct):
    topic_name: str = field("string")
    partition_index: int = field("int32")


class DescribeTopicPartitionsResponse(Response, versions="0", flexible=0):
    throttle_time_ms: int = field("int32")
    topics: list[DescribeTopicPartitionsResponseTopic] = field(
        [DescribeTopicPartitionsResponseTopic]
    )
    next_cursor: Cursor | None = field(Cursor, nullable="0+", default=None)


class TopicRequest(Struct):
    name: str = field("string")


class DescribeTopicPartitionsRequest(
    Request, api_key=75, versions="0", flexible=0, response=DescribeTopicPartitionsResponse
):
    topics: list[TopicRequest] = field([TopicRequest])
    response_partition_limit: int = field("int32", default=2000)
    cursor: Cursor | None = field(Cursor, nullable="0+", default=None)
