"""Produce: validate each partition's batch, append it, and answer once `acks` is met."""

import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import trio

from ottla.broker.api.dispatch import (
    CloseConnectionError,
    Deferred,
    Reply,
    RequestContext,
    handles,
)
from ottla.broker.api.leader_hints import leader_hint
from ottla.broker.core import Broker
from ottla.broker.replication.partition import Partition
from ottla.controller.metadata import INTERNAL_TOPICS, ClusterMetadata
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.produce import (
    BatchIndexAndErrorMessage,
    LeaderIdAndEpoch,
    NodeEndpoint,
    PartitionProduceResponse,
    ProduceRequest,
    ProduceResponse,
    TopicProduceResponse,
)
from ottla.protocol.records.batch import CODEC_MASK, LOG_APPEND_TIME, TRANSACTIONAL, BatchHeader
from ottla.protocol.records.compression import ZSTD
from ottla.protocol.records.validation import (
    RejectedRecordsError,
    TooSlowForLoopError,
    single_batch_header,
    validate,
)
from ottla.protocol.schema import Records

_FIRST_VERSION_WITH_BATCHES = 3
_FIRST_VERSION_WITH_ZSTD = 7
_ALL = -1
_ERRORS_WITHOUT_LOG_START = (
    ErrorCode.CORRUPT_MESSAGE,
    ErrorCode.INVALID_REQUIRED_ACKS,
    ErrorCode.INVALID_TOPIC_EXCEPTION,
    ErrorCode.KAFKA_STORAGE_ERROR,
    ErrorCode.MESSAGE_TOO_LARGE,
    ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ErrorCode.RECORD_LIST_TOO_LARGE,
)
_NO_RECORDS = memoryview(b"")
# Each may inflate 128 MiB.
_slow_validations = trio.CapacityLimiter(2)


class _Unconfirmed(NamedTuple):
    partition: Partition
    leader_epoch: int
    is_confirmed: Callable[[], bool]
    answer: PartitionProduceResponse


class _Slow(NamedTuple):
    partition: Partition
    records: memoryview
    header: BatchHeader
    answer: PartitionProduceResponse


# Version 12 promises that a write joins its transaction by itself.
@handles(ProduceRequest, min_version=_FIRST_VERSION_WITH_BATCHES, max_version=11)
def produce(
    broker: Broker, context: RequestContext, request: ProduceRequest
) -> Reply | Awaitable[Reply]:
    write = _Write(broker.metadata, context.listener_name, request)
    slow = []
    for name, partitions in _by_partition(request).items():
        answers = []
        for index, data in partitions.items():
            answer = PartitionProduceResponse(index=index)
            answers.append(answer)
            records = data if type(data) is memoryview else _NO_RECORDS
            try:
                partition = broker.replicas.get(name, index)
                header = _check(request, context.version, partition, records)
                now_ms = int(time.time() * 1000)
                batch, header = validate(records, header, partition.rules, now_ms, False)
                write.append(partition, batch, header, now_ms, answer)
            except KafkaError as error:
                write.refuse(name, answer, error, broker.replicas.partitions.get((name, index)))
            except TooSlowForLoopError:
                slow.append(_Slow(partition, records, header, answer))
        write.result.responses.append(TopicProduceResponse(name=name, partition_responses=answers))
    return _finish_slowly(write, slow) if slow else write.reply()


def _by_partition(request: ProduceRequest) -> dict[str, dict[int, Records | None]]:
    """Of a partition that is named twice, Kafka takes the last batch."""
    topics: dict[str, dict[int, Records | None]] = {}
    for topic in request.topic_data:
        for data in topic.partition_data:
            topics.setdefault(topic.name, {})[data.index] = data.records
    return topics


def _check(
    request: ProduceRequest, version: int, partition: Partition, records: memoryview
) -> BatchHeader:
    header = single_batch_header(records)
    if version < _FIRST_VERSION_WITH_ZSTD and header.attributes & CODEC_MASK == ZSTD:
        raise KafkaError(ErrorCode.UNSUPPORTED_COMPRESSION_TYPE)
    if header.attributes & TRANSACTIONAL:
        raise KafkaError(
            ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED, "Transactions are not supported."
        )
    if not _ALL <= request.acks <= 1:
        raise KafkaError(ErrorCode.INVALID_REQUIRED_ACKS)
    if partition.topic in INTERNAL_TOPICS:
        raise KafkaError(
            ErrorCode.INVALID_TOPIC_EXCEPTION, f"Cannot append to internal topic {partition.topic}"
        )
    partition.check_leader()
    return header


async def _finish_slowly(write: "_Write", slow: list[_Slow]) -> Reply:
    for partition, records, header, answer in slow:
        now_ms = int(time.time() * 1000)
        try:
            batch, header = await trio.to_thread.run_sync(
                validate, records, header, partition.rules, now_ms, True, limiter=_slow_validations
            )
            write.append(partition, batch, header, now_ms, answer)
        except KafkaError as error:
            write.refuse(partition.topic, answer, error, partition)
    return write.reply()


class _Write(Deferred):
    """One request's appends, and what must still happen before they are acknowledged."""

    __slots__ = (
        "_acks",
        "_listener_name",
        "_metadata",
        "_refusal",
        "_timeout_ms",
        "_unconfirmed",
        "result",
    )

    def __init__(
        self, metadata: ClusterMetadata, listener_name: str, request: ProduceRequest
    ) -> None:
        self._metadata = metadata
        self._listener_name = listener_name
        self._acks = request.acks
        self._timeout_ms = request.timeout_ms
        self._unconfirmed: list[_Unconfirmed] = []
        self._refusal: ErrorCode | None = None
        self.result = ProduceResponse()

    def append(
        self,
        partition: Partition,
        batch: memoryview,
        header: BatchHeader,
        now_ms: int,
        answer: PartitionProduceResponse,
    ) -> None:
        appended = partition.append(batch, header, now_ms, self._acks == _ALL)
        if isinstance(appended, int):
            answer.base_offset = appended
        else:
            answer.base_offset, now_ms = appended.base_offset, appended.max_timestamp
        if header.attributes & LOG_APPEND_TIME:
            answer.log_append_time_ms = now_ms
        log, durability = partition.log, partition.durability
        answer.log_start_offset = log.start_offset

        end_offset = answer.base_offset + header.record_count
        if self._acks == _ALL and log.high_watermark < end_offset:
            self._await(partition, lambda: partition.is_committed(end_offset), answer)
        elif (
            wanted := min(partition.flusher.wanted_offset, end_offset)
        ) > durability.synced_offset:
            self._await(partition, lambda: durability.synced_offset >= wanted, answer)

    def refuse(
        self,
        topic: str,
        answer: PartitionProduceResponse,
        error: KafkaError,
        partition: Partition | None,
    ) -> None:
        self._refusal = answer.error_code = error.code
        answer.error_message = error.message
        answer.base_offset = answer.log_start_offset = answer.log_append_time_ms = -1
        if partition and error.code not in _ERRORS_WITHOUT_LOG_START:
            answer.log_start_offset = partition.log.start_offset
        if error.code == ErrorCode.NOT_LEADER_OR_FOLLOWER:
            self._add_hint(topic, answer)
        if isinstance(error, RejectedRecordsError):
            answer.record_errors = [
                BatchIndexAndErrorMessage(batch_index=index, batch_index_error_message=reason)
                for index, reason in error.culprits
            ]

    def reply(self) -> Reply:
        if self._acks:
            return self if self._unconfirmed else self.result
        if self._refusal is not None:
            raise CloseConnectionError(f"its write with acks=0 failed with {self._refusal.name}")
        return None

    def is_ready(self) -> bool:
        try:
            return all(entry.is_confirmed() for entry in self._unconfirmed)
        except KafkaError:
            return False

    async def response(self) -> ProduceResponse:
        deadline = trio.current_time() + self._timeout_ms / 1000
        for partition, leader_epoch, is_confirmed, answer in self._unconfirmed:
            try:
                await partition.wait_for(is_confirmed, leader_epoch, deadline)
            except KafkaError as error:
                self.refuse(partition.topic, answer, error, partition)
        return self.result

    def _add_hint(self, topic: str, answer: PartitionProduceResponse) -> None:
        if hint := leader_hint(self._metadata, self._listener_name, topic, answer.index):
            leader_id, leader_epoch, host, port, rack = hint
            answer.current_leader = LeaderIdAndEpoch(leader_id=leader_id, leader_epoch=leader_epoch)
            node = NodeEndpoint(node_id=leader_id, host=host, port=port, rack=rack)
            if node not in self.result.node_endpoints:
                self.result.node_endpoints.append(node)

    def _await(
        self, partition: Partition, is_done: Callable[[], bool], answer: PartitionProduceResponse
    ) -> None:
        self._unconfirmed.append(_Unconfirmed(partition, partition.leader_epoch, is_done, answer))
