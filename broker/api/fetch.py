"""Fetch: whole batches from each partition, waiting for enough of them if need be."""

from collections.abc import Awaitable

import trio

from ottla.broker.api.dispatch import RequestContext, handles
from ottla.broker.core import Broker
from ottla.broker.log.epochs import UNDEFINED
from ottla.broker.log.files import ColdReadError, DamagedLogError, Region, warm_up
from ottla.broker.replication.partition import Partition
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.fetch import (
    EpochEndOffset,
    FetchableTopicResponse,
    FetchPartition,
    FetchRequest,
    FetchResponse,
    FetchTopic,
    PartitionData,
)

_READ_COMMITTED = 1
_FIRST_VERSION_WITH_IDS = 13


# Versions 0 to 3 carry message formats 0 and 1.
@handles(FetchRequest, min_version=4)
def fetch(
    broker: Broker, context: RequestContext, request: FetchRequest
) -> FetchResponse | Awaitable[FetchResponse]:
    if request.session_epoch not in (0, -1):
        return FetchResponse(error_code=ErrorCode.FETCH_SESSION_ID_NOT_FOUND)
    reading = _Reading(broker, request, context.version >= _FIRST_VERSION_WITH_IDS)
    response = reading.read(may_block=False)
    if not reading.cold and (reading.is_complete or request.max_wait_ms <= 0):
        return response
    return _wait(reading, response, request.max_wait_ms)


async def _wait(reading: "_Reading", response: FetchResponse, max_wait_ms: int) -> FetchResponse:
    deadline = trio.current_time() + max_wait_ms / 1000
    while True:
        if reading.cold:
            for region in reading.cold:
                await warm_up(region)
            response = reading.read(may_block=True)
        elif not reading.is_stale():
            changed = trio.Event()
            partitions = [partition for partition, _ in reading.seen]
            for partition in partitions:
                partition.watchers.add(changed.set)
            try:
                with trio.move_on_at(deadline):
                    await changed.wait()
            finally:
                for partition in partitions:
                    partition.watchers.discard(changed.set)
            if changed.is_set():
                response = reading.read(may_block=False)
        else:
            response = reading.read(may_block=False)
        if not reading.cold and (reading.is_complete or trio.current_time() >= deadline):
            return response


class _Reading:
    """A request's pass over its partitions, repeated until it finds enough."""

    def __init__(self, broker: Broker, request: FetchRequest, by_id: bool) -> None:
        self._broker = broker
        self._request = request
        self._by_id = by_id
        self._max_bytes = min(request.max_bytes, broker.settings.fetch_max_bytes)
        self._sent_bytes = self._available_bytes = 0
        self.is_complete = False
        self.cold: list[Region] = []
        self.seen: list[tuple[Partition, int]] = []

    def is_stale(self) -> bool:
        """Whether anything changed since the last pass."""
        return any(partition.revision != revision for partition, revision in self.seen)

    def read(self, may_block: bool) -> FetchResponse:
        self._sent_bytes = self._available_bytes = 0
        self.is_complete, self.cold, self.seen = False, [], []
        topics = [
            FetchableTopicResponse(
                topic=topic.topic,
                topic_id=topic.topic_id,
                partitions=[self._answer(topic, wanted, may_block) for wanted in topic.partitions],
            )
            for topic in self._request.topics
            if topic.partitions
        ]
        enough_bytes = min(self._request.min_bytes, max(self._max_bytes, 1))
        self.is_complete |= self._available_bytes >= enough_bytes or not topics
        return FetchResponse(responses=topics)

    def _answer(self, topic: FetchTopic, wanted: FetchPartition, may_block: bool) -> PartitionData:
        try:
            partition = self._broker.replicas.get(self._name(topic), wanted.partition)
            partition.check_leader(wanted.current_leader_epoch)
            self.seen.append((partition, partition.revision))
            return self._records(partition, wanted, may_block)
        except KafkaError as error:
            self.is_complete = True
            return PartitionData(
                partition_index=wanted.partition,
                error_code=error.code,
                high_watermark=-1,
                aborted_transactions=None,
                records=b"",
            )

    def _name(self, topic: FetchTopic) -> str:
        if not self._by_id:
            return topic.topic
        known = self._broker.metadata.topics_by_id.get(topic.topic_id)
        if known is None:
            raise KafkaError(ErrorCode.UNKNOWN_TOPIC_ID)
        return known.name

    def _records(
        self, partition: Partition, wanted: FetchPartition, may_block: bool
    ) -> PartitionData:
        log, offset = partition.log, wanted.fetch_offset
        answer = PartitionData(
            partition_index=wanted.partition,
            high_watermark=log.high_watermark,
            last_stable_offset=log.high_watermark,
            log_start_offset=log.start_offset,
            aborted_transactions=[] if self._request.isolation_level == _READ_COMMITTED else None,
            records=b"",
        )
        if wanted.last_fetched_epoch >= 0:
            epoch, end_offset = log.epochs.end_of(wanted.last_fetched_epoch, log.end_offset)
            if epoch == UNDEFINED or offset < log.start_offset:
                raise KafkaError(ErrorCode.OFFSET_OUT_OF_RANGE)
            if epoch < wanted.last_fetched_epoch or end_offset < offset:
                answer.diverging_epoch = EpochEndOffset(epoch=epoch, end_offset=end_offset)
                self.is_complete = True
                return answer
        if not log.start_offset <= offset <= log.end_offset:
            raise KafkaError(ErrorCode.OFFSET_OUT_OF_RANGE)

        max_bytes = min(wanted.partition_max_bytes, self._max_bytes - self._sent_bytes)
        try:
            region, available = log.read(
                offset, log.high_watermark, max_bytes, not self._sent_bytes, may_block
            )
        except ColdReadError as cold:
            self.cold.append(cold.region)
            self._sent_bytes += cold.region.size
            return answer
        except (OSError, DamagedLogError) as error:
            raise partition.storage_error(error) from None
        self._available_bytes += available
        if region is not None:
            answer.records = region
            self._sent_bytes += region.size
        return answer
