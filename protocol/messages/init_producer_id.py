"""InitProducerId gives a producer its id and epoch."""

from ottla.protocol.schema import Request, Response, field


class InitProducerIdResponse(Response, versions="0-5", flexible=2):
    throttle_time_ms: int = field("int32")
    error_code: int = field("int16")
    producer_id: int = field("int64", default=-1)
    producer_epoch: int = field("int16")


class InitProducerIdRequest(
    Request, api_key=22, versions="0-5", flexible=2, response=InitProducerIdResponse
):
    transactional_id: str | None = field("string", nullable="0+")
    transaction_timeout_ms: int = field("int32")
    producer_id: int = field("int64", "3+", default=-1)
    producer_epoch: int = field("int16", "3+", default=-1)
