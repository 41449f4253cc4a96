"""ListTransactions lists the transactional ids that one broker coordinates."""

from ottla.protocol.schema import Request, Response, Struct, field


class TransactionState(Struct):
    transactional_id: str = field("string")
    producer_id: int = field("int64")
    transaction_state: str = field("string")


class ListTransactionsResponse(Response, versions="0-2", flexible=0):
    throttle_time_ms: int = field("int32")
    error_code: int = field("int16")
    unknown_state_filters: list[str] = field(["string"])
    transaction_states: list[TransactionState] = field([TransactionState])


class ListTransactionsRequest(
    Request, api_key=66, versions="0-2", flexible=0, response=ListTransactionsResponse
):
    state_filters: list[str] = field(["string"])
    producer_id_filters: list[int] = field(["int64"])
    duration_filter: int = field("int64", "1+", default=-1)
    transactional_id_pattern: str | None = field("string", "2+", nullable="2+", default=None)
