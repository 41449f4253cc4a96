"""DeleteRecords moves the start of a partition's log forward."""

from ottla.protocol.schema import Request, Response, Struct, field


class DeleteRecordsPartitionResult(Struct):
    partition_index: int = field("int32")
    low_watermark: int = field("int64")
    error_code: int = field("int16")


class DeleteRecordsTopicResult(Struct):
    name: str = field("string")
    partitions: list[DeleteRecordsPartitionResult] = field([DeleteRecordsPartitionResult])


class DeleteRecordsResponse(Response, versions="0-2", flexible=2):
    throttle_time_ms: int = field("int32")
    topics: list[DeleteRecordsTopicResult] = field([DeleteRecordsTopicResult])


class DeleteRecordsPartition(Struct):
    partition_index: int = field("int32")
    offset: int = field("int64")


class DeleteRecordsTopic(Struct):
    name: str = field("string")
    partitions: list[DeleteRecordsPartition] = field([DeleteRecordsPartition])


class DeleteRecordsRequest(
    Request, api_key=21, versions="0-2", flexible=2, response=DeleteRecordsResponse
):
    topics: list[DeleteRecordsTopic] = field([DeleteRecordsTopic])
    timeout_ms: int = field("int32")
