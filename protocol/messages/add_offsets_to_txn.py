"""AddOffsetsToTxn puts a group's partition of `__consumer_offsets` in a transaction."""

from ottla.protocol.schema import Request, Response, field


class AddOffsetsToTxnResponse(Response, versions="0-4", flexible=3):
    throttle_time_ms: int = field("int32")
    error_code: int = field("int16")


class AddOffsetsToTxnRequest(
    Request, api_key=25, versions="0-4", flexible=3, response=AddOffsetsToTxnResponse
):
    transactional_id: str = field("string")
    producer_id: int = field("int64")
    producer_epoch: int = field("int16")
    group_id: str = field("string")
