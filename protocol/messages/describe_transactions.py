"""DescribeTransactions reports what the coordinator holds for some transactional ids."""

from ottla.protocol.schema import Request, Response, Struct, field


class TopicData(Struct):
    topic: str = field("string")
    partitions: list[int] = field(["int32"])


class TransactionState(Struct):
    error_code: int = field("int16")
    transactional_id: str = field("string")
    transaction_state: str = field("string")
    transaction_timeout_ms: int = field("int32")
    transaction_start_time_ms: int = field("int64")
    producer_id: int = field("int64")
    producer_epoch: int = field("int16")
    topics: list[TopicData] = field([TopicData])


class DescribeTransactionsResponse(Response, versions="0", flexible=0):
    throttle_time_ms: int = field("int32")
    transaction_states: list[TransactionState] = field([TransactionState])


class DescribeTransactionsRequest(
    Request, api_key=65, versions="0", flexible=0, response=DescribeTransactionsResponse
):
    transactional_ids: list[str] = field(["string"])
