"""DeleteShareGroupOffsets forgets what an empty share group has done with some topics."""

from ottla.protocol.schema import Request, Response, Struct, field


class DeleteShareGroupOffsetsResponseTopic(Struct):
    topic_name: str = field("string")
    topic_id: bytes = field("uuid")
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+", default=None)


class DeleteShareGroupOffsetsResponse(Response, versions="0", flexible=0):
    throttle_time_ms: int = field("int32")
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+", default=None)
    responses: list[DeleteShareGroupOffsetsResponseTopic] = field(
        [DeleteShareGroupOffsetsResponseTopic]
    )


class DeleteShareGroupOffsetsRequestTopic(Struct):
    topic_name: str = field("string")


class DeleteShareGroupOffsetsRequest(
    Request, api_key=92, versions="0", flexible=0, response=DeleteShareGroupOffsetsResponse
):
    group_id: str = field("string")
    topics: list[DeleteShareGroupOffsetsRequestTopic] = field([DeleteShareGroupOffsetsRequestTopic])
