"""DeleteRecords: moves a log's start forward, for good."""

from ottla.broker.api.dispatch import RequestContext, handles
from ottla.broker.core import Broker
from ottla.controller.metadata import INTERNAL_TOPICS
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.delete_records import (
    DeleteRecordsPartition,
    DeleteRecordsPartitionResult,
    DeleteRecordsRequest,
    DeleteRecordsResponse,
    DeleteRecordsTopicResult,
)

_HIGH_WATERMARK = -1


@handles(DeleteRecordsRequest)
async def delete_records(
    broker: Broker, context: RequestContext, request: DeleteRecordsRequest
) -> DeleteRecordsResponse:
    topics = []
    for topic in request.topics:
        results = []
        for wanted in topic.partitions:
            result = DeleteRecordsPartitionResult(partition_index=wanted.partition_index)
            try:
                result.low_watermark = await _delete(broker, topic.name, wanted)
            except KafkaError as error:
                result.low_watermark, result.error_code = -1, error.code
            results.append(result)
        topics.append(DeleteRecordsTopicResult(name=topic.name, partitions=results))
    return DeleteRecordsResponse(topics=topics)


async def _delete(broker: Broker, topic: str, wanted: DeleteRecordsPartition) -> int:
    partition = broker.replicas.get(topic, wanted.partition_index)
    if topic in INTERNAL_TOPICS:
        raise KafkaError(ErrorCode.INVALID_TOPIC_EXCEPTION)
    partition.check_leader()
    log = partition.log
    if "delete" not in log.settings.cleanup_policy and log.settings.cleanup_policy:
        raise KafkaError(ErrorCode.POLICY_VIOLATION)
    offset = log.high_watermark if wanted.offset == _HIGH_WATERMARK else wanted.offset
    if not 0 <= offset <= log.high_watermark:
        raise KafkaError(ErrorCode.OFFSET_OUT_OF_RANGE)
    log.advance_start(offset)
    try:
        await partition.durability.checkpoint()
    except OSError as error:
        raise partition.storage_error(error) from None
    return log.start_offset
