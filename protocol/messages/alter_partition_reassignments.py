"""AlterPartitionReassignments starts or cancels moves of replicas between brokers."""

from ottla.protocol.schema import Request, Response, Struct, field


class ReassignablePartitionResponse(Struct):
    partition_index: int = field("int32")
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+")


class ReassignableTopicResponse(Struct):
    name: str = field("string")
    partitions: list[ReassignablePartitionResponse] = field([ReassignablePartitionResponse])


class AlterPartitionReassignmentsResponse(Response, versions="0-1", flexible=0):
    throttle_time_ms: int = field("int32")
    allow_replication_factor_change: bool = field("bool", "1+", default=True)
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+")
    responses: list[ReassignableTopicResponse] = field([ReassignableTopicResponse])


class ReassignablePartition(Struct):
    partition_index: int = field("int32")
    replicas: list[int] | None = field(["int32"], nullable="0+", default=None)


class ReassignableTopic(Struct):
    name: str = field("string")
    partitions: list[ReassignablePartition] = field([ReassignablePartition])


class AlterPartitionReassignmentsRequest(
    Request, api_key=45, versions="0-1", flexible=0, response=AlterPartitionReassignmentsResponse
):
    timeout_ms: int = field("int32", default=60000)
    allow_replication_factor_change: bool = field("bool", "1+", default=True)
    topics: list[ReassignableTopic] = field([ReassignableTopic])
