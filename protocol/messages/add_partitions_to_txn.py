"""AddPartitionsToTxn puts partitions in a transaction. From version 4, only brokers send it."""

from ottla.protocol.schema import Request, Response, Struct, field


class AddPartitionsToTxnPartitionResult(Struct):
    partition_index: int = field("int32")
    partition_error_code: int = field("int16")


class AddPartitionsToTxnTopicResult(Struct):
    name: str = field("string")
    results_by_partition: list[AddPartitionsToTxnPartitionResult] = field(
        [AddPartitionsToTxnPartitionResult]
    )


class AddPartitionsToTxnResult(Struct):
    transactional_id: str = field("string")
    topic_results: list[AddPartitionsToTxnTopicResult] = field([AddPartitionsToTxnTopicResult])


class AddPartitionsToTxnResponse(Response, versions="0-5", flexible=3):
    throttle_time_ms: int = field("int32")
    error_code: int = field("int16", "4+")
    results_by_transaction: list[AddPartitionsToTxnResult] = field([AddPartitionsToTxnResult], "4+")
    results_by_topic_v3_and_below: list[AddPartitionsToTxnTopicResult] = field(
        [AddPartitionsToTxnTopicResult], "0-3"
    )


class AddPartitionsToTxnTopic(Struct):
    name: str = field("string")
    partitions: list[int] = field(["int32"])


class AddPartitionsToTxnTransaction(Struct):
    transactional_id: str = field("string")
    producer_id: int = field("int64")
    producer_epoch: int = field("int16")
    verify_only: bool = field("bool")
    topics: list[AddPartitionsToTxnTopic] = field([AddPartitionsToTxnTopic])


class AddPartitionsToTxnRequest(
    Request, api_key=24, versions="0-5", flexible=3, response=AddPartitionsToTxnResponse
):
    transactions: list[AddPartitionsToTxnTransaction] = field([AddPartitionsToTxnTransaction], "4+")
    v3_and_below_transactional_id: str = field("string", "0-3")
    v3_and_below_producer_id: int = field("int64", "0-3")
    v3_and_below_producer_epoch: int = field("int16", "0-3")
    v3_and_below_topics: list[AddPartitionsToTxnTopic] = field([AddPartitionsToTxnTopic], "0-3")
