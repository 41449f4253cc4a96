"""AlterShareGroupOffsets makes an empty share group start again from the given offsets."""

from ottla.protocol.schema import Request, Response, Struct, field


class AlterShareGroupOffsetsResponsePartition(Struct):
    partition_index: int = field("int32")
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+", default=None)


class AlterShareGroupOffsetsResponseTopic(Struct):
    topic_name: str = field("string")
    topic_id: bytes = field("uuid")
    partitions: list[AlterShareGroupOffsetsResponsePartition] = field(
        [AlterShareGroupOffsetsResponsePartition]
    )


class AlterShareGroupOffsetsResponse(Response, versions="0", flexible=0):
    throttle_time_ms: int = field("int32")
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+", default=None)
    responses: list[AlterShareGroupOffsetsResponseTopic] = field(
        [AlterShareGroupOffsetsResponseTopic]
    )


class AlterShareGroupOffsetsRequestPartition(Struct):
    partition_index: int = field("int32")
    start_offset: int = field("int64")


class AlterShareGroupOffsetsRequestTopic(Struct):
    topic_name: str = field("string")
    partitions: list[AlterShareGroupOffsetsRequestPartition] = field(
        [AlterShareGroupOffsetsRequestPartition]
    )


class AlterShareGroupOffsetsRequest(
    Request, api_key=91, versions="0", flexible=0, response=AlterShareGroupOffsetsResponse
):
    group_id: str = field("string")
    topics: list[AlterShareGroupOffsetsRequestTopic] = field([AlterShareGroupOffsetsRequestTopic])
