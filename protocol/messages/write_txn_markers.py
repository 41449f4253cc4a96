"""WriteTxnMarkers has the leaders of a transaction's partitions record how it ended."""

from ottla.protocol.schema import Request, Response, Struct, field


class WritableTxnMarkerPartitionResult(Struct):
    partition_index: int = field("int32")
    error_code: int = field("int16")


class WritableTxnMarkerTopicResult(Struct):
    name: str = field("string")
    partitions: list[WritableTxnMarkerPartitionResult] = field([WritableTxnMarkerPartitionResult])


class WritableTxnMarkerResult(Struct):
    producer_id: int = field("int64")
    topics: list[WritableTxnMarkerTopicResult] = field([WritableTxnMarkerTopicResult])


class WriteTxnMarkersResponse(Response, versions="0-2", flexible=1):
    markers: list[WritableTxnMarkerResult] = field([WritableTxnMarkerResult])


class WritableTxnMarkerTopic(Struct):
    name: str = field("string")
    partition_indexes: list[int] = field(["int32"])


class WritableTxnMarker(Struct):
    producer_id: int = field("int64")
    producer_epoch: int = field("int16")
    transaction_result: bool = field("bool")
    topics: list[WritableTxnMarkerTopic] = field([WritableTxnMarkerTopic])
    coordinator_epoch: int = field("int32")
    transaction_version: int = field("int8", "2+")


class WriteTxnMarkersRequest(
    Request, api_key=27, versions="0-2", flexible=1, response=WriteTxnMarkersResponse
):
    markers: list[WritableTxnMarker] = field([WritableTxnMarker])
