"""DescribeProducers lists the producers that a partition remembers."""

from ottla.protocol.schema import Request, Response, Struct, field


class ProducerState(Struct):
    producer_id: int = field("int64")
    producer_epoch: int = field("int32")
    last_sequence: int = field("int32", default=-1)
    last_timestamp: int = field("int64", default=-1)
    coordinator_epoch: int = field("int32")
    current_txn_start_offset: int = field("int64", default=-1)


class PartitionResponse(Struct):
    partition_index: int = field("int32")
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+", default=None)
    active_producers: list[ProducerState] = field([ProducerState])


class TopicResponse(Struct):
    name: str = field("string")
    partitions: list[PartitionResponse] = field([PartitionResponse])


class DescribeProducersResponse(Response, versions="0", flexible=0):
    throttle_time_ms: int = field("int32")
    topics: list[TopicResponse] = field([TopicResponse])


class TopicRequest(Struct):
    name: str = field("string")
    partition_indexes: list[int] = field(["int32"])


class DescribeProducersRequest(
    Request, api_key=61, versions="0", flexible=0, response=DescribeProducersResponse
):
    topics: list[TopicRequest] = field([TopicRequest])
