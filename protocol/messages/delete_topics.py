"""DeleteTopics removes topics."""

from ottla.protocol.schema import Request, Response, Struct, field


class DeletableTopicResult(Struct):
    name: str | None = field("string", nullable="6+")
    topic_id: bytes = field("uuid", "6+")
    error_code: int = field("int16")
    error_message: str | None = field("string", "5+", nullable="5+", default=None)


class DeleteTopicsResponse(Response, versions="0-6", flexible=4):
    throttle_time_ms: int = field("int32", "1+")
    responses: list[DeletableTopicResult] = field([DeletableTopicResult])


class DeleteTopicState(Struct):
    name: str | None = field("string", nullable="6+", default=None)
    topic_id: bytes = field("uuid")


class DeleteTopicsRequest(
    Request, api_key=20, versions="0-6", flexible=4, response=DeleteTopicsResponse
):
    topics: list[DeleteTopicState] = field([DeleteTopicState], "6+")
    topic_names: list[str] = field(["string"], "0-5")
    timeout_ms: int = field("int32")
