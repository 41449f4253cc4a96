"""The private request that carries dead letters. A Produce would need an ACL for each topic."""

from ottla.protocol.schema import Request, Response, field


class WriteDeadLettersResponse(Response, versions="0", flexible=0):
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+", default=None)


class WriteDeadLettersRequest(
    Request, api_key=30_021, versions="0", flexible=0, response=WriteDeadLettersResponse
):
    topic_id: bytes = field("uuid")
    partition: int = field("int32")
    batch: bytes = field("bytes")
