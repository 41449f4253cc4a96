"""EndTxn commits or aborts a transaction."""

from ottla.protocol.schema import Request, Response, field


class EndTxnResponse(Response, versions="0-5", flexible=3):
    throttle_time_ms: int = field("int32")
    error_code: int = field("int16")
    producer_id: int = field("int64", "5+", default=-1)
    producer_epoch: int = field("int16", "5+", default=-1)


class EndTxnRequest(Request, api_key=26, versions="0-5", flexible=3, response=EndTxnResponse):
    transactional_id: str = field("string")
    producer_id: int = field("int64")
    producer_epoch: int = field("int16")
    committed: bool = field("bool")
