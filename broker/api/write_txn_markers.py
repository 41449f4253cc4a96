"""WriteTxnMarkers: from a coordinator, or from an operator who aborts a hanging transaction."""

import trio

from ottla.broker.api.dispatch import RequestContext, handles
from ottla.broker.api.needs import (
    CLUSTER,
    Operation,
    Whole,
)
from ottla.broker.core import Broker
from ottla.broker.transactions.markers import write_markers
from ottla.broker.transactions.state import EPOCH_PER_TRANSACTION, by_topic
from ottla.protocol.messages.write_txn_markers import (
    WritableTxnMarker,
    WritableTxnMarkerPartitionResult,
    WritableTxnMarkerResult,
    WritableTxnMarkerTopicResult,
    WriteTxnMarkersRequest,
    WriteTxnMarkersResponse,
)
from ottla.protocol.records.markers import Marker


@handles(
    WriteTxnMarkersRequest,
    needs=[Whole(Operation.CLUSTER_ACTION, CLUSTER, or_on_cluster=Operation.ALTER)],
)
async def write_txn_markers(
    broker: Broker, context: RequestContext, request: WriteTxnMarkersRequest
) -> WriteTxnMarkersResponse:
    results = []
    async with trio.open_nursery() as nursery:
        for asked in request.markers:
            results.append(WritableTxnMarkerResult(producer_id=asked.producer_id))
            nursery.start_soon(_write, broker, asked, results[-1])
    return WriteTxnMarkersResponse(markers=results)


async def _write(broker: Broker, asked: WritableTxnMarker, result: WritableTxnMarkerResult) -> None:
    errors = await write_markers(
        broker,
        Marker(
            asked.producer_id,
            asked.producer_epoch,
            asked.transaction_result,
            asked.coordinator_epoch,
        ),
        asked.transaction_version >= EPOCH_PER_TRANSACTION,
        [(topic.name, index) for topic in asked.topics for index in topic.partition_indexes],
    )
    for topic, indexes in by_topic(errors).items():
        partitions = [
            WritableTxnMarkerPartitionResult(partition_index=index, error_code=errors[topic, index])
            for index in indexes
        ]
        result.topics.append(WritableTxnMarkerTopicResult(name=topic, partitions=partitions))
