"""Produce: validates each partition's batch, queues it, and answers once `acks` is met."""

import contextlib
from collections.abc import Awaitable

from ottla.broker.api.dispatch import (
    CloseConnectionError,
    PendingReply,
    Reply,
    RequestContext,
    handles,
)
from ottla.broker.api.leader_hints import leader_hint
from ottla.broker.api.needs import TOPIC, TRANSACTIONAL_ID, Each, Need, Operation, Whole
from ottla.broker.coordinators.transactions.admission import Admission, NotAdmittedError, admit
from ottla.broker.core import Broker
from ottla.broker.metrics import Traffic
from ottla.broker.platform import pacing
from ottla.broker.replication.partition import ALL_ACKS, Append, Partition
from ottla.controller.model.metadata import INTERNAL_TOPICS
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.produce import (
    BatchIndexAndErrorMessage,
    LeaderIdAndEpoch,
    NodeEndpoint,
    PartitionProduceResponse,
    ProduceRequest,
    ProduceResponse,
    TopicProduceData,
    TopicProduceResponse,
)
from ottla.protocol.records.batch import (
    CODEC_MASK,
    HEADER_BYTES,
    LENGTH_END,
    LOG_APPEND_TIME,
    MAGIC,
    MAGIC_POSITION,
    TRANSACTIONAL,
    BatchHeader,
)
from ottla.protocol.records.compression import ZSTD
from ottla.protocol.records.validation import (
    InflatesTooFarError,
    RejectedRecordsError,
    TooSlowForLoopError,
    single_batch_header,
    validate,
)

_FIRST_VERSION_WITH_BATCHES = 3
_FIRST_VERSION_WITH_STORAGE_ERROR = 4
_FIRST_VERSION_WITH_ZSTD = 7
_FIRST_VERSION_WITH_TOPIC_IDS = 13
_LOW_ATTRIBUTES_POSITION = 22
_NO_RECORDS = memoryview(b"")
_NO_HINT = LeaderIdAndEpoch()
_ERRORS_WITHOUT_LOG_START = (
    ErrorCode.CORRUPT_MESSAGE,
    ErrorCode.INVALID_REQUIRED_ACKS,
    ErrorCode.INVALID_TOPIC_EXCEPTION,
    ErrorCode.KAFKA_STORAGE_ERROR,
    ErrorCode.MESSAGE_TOO_LARGE,
    ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ErrorCode.RECORD_LIST_TOO_LARGE,
    ErrorCode.UNSUPPORTED_COMPRESSION_TYPE,
)
# Tried first, so that ordinary batches do not queue behind those that inflate a thousandfold.
_MODEST_INFLATED_BYTES = 16 << 20
_MODEST_RECORD_COUNT = 10_000

Part = tuple[TopicProduceData, memoryview, PartitionProduceResponse]
"""One partition's share of a request: its topic, its records and its answer."""


def has_transactional_batch(request: ProduceRequest) -> bool:
    for topic in request.topic_data:
        for data in topic.partition_data:
            records = data.records
            if (
                type(records) is memoryview
                and len(records) >= HEADER_BYTES
                and records[_LOW_ATTRIBUTES_POSITION] & TRANSACTIONAL
                and records[MAGIC_POSITION] == MAGIC
            ):
                return True
    return False


def _transactional_id(request: ProduceRequest) -> str | None:
    """Without one, `admit` refuses any transactional batch."""
    is_needed = request.transactional_id is not None and has_transactional_batch(request)
    return request.transactional_id if is_needed else None


PRODUCE_NEEDS: list[Need] = [
    Whole(Operation.WRITE, TRANSACTIONAL_ID, _transactional_id),
    Each(Operation.WRITE, TOPIC, "topic_data"),
]


@handles(
    ProduceRequest, needs=PRODUCE_NEEDS, min_version=_FIRST_VERSION_WITH_BATCHES, is_write=True
)
def produce(
    broker: Broker, context: RequestContext, request: ProduceRequest
) -> Reply | Awaitable[Reply]:
    write = Write(broker, context, request)
    parts = write.split(request)
    if has_transactional_batch(request):
        return _produce_in_transaction(broker, write, request.transactional_id, parts)
    slow = [part for part in parts if not write.store(part)]
    return _finish_slowly(write, slow) if slow else write.reply()


async def _finish_slowly(write: "Write", parts: list[Part]) -> Reply:
    for part in parts:
        await write.store_slowly(part)
    return write.reply()


async def _produce_in_transaction(
    broker: Broker, write: "Write", transactional_id: str | None, parts: list[Part]
) -> Reply:
    batches = []
    for part in parts:
        with contextlib.suppress(KafkaError):  # The append runs into it again.
            partition = write.partition_of(part)
            partition.check_leader()
            if partition.topic not in INTERNAL_TOPICS:
                header = write.header_of(part[1])
                batches.append((partition, header))
    try:
        write.admission = await admit(
            broker.coordinators.verifier, transactional_id, write.version, batches
        )
    except KafkaError as error:
        for part in parts:
            write.refuse(part, error, None)
        return write.reply()
    return await _finish_slowly(write, [part for part in parts if not write.store(part)])


class Write(PendingReply):
    """One request's appends, and its answer to each."""

    admission: Admission | None = None
    _refusal: ErrorCode | None = None

    def __init__(self, broker: Broker, context: RequestContext, request: ProduceRequest) -> None:
        self._broker, self._listener_name = broker, context.listener_name
        self.version, self._acks, self._timeout_ms = (
            context.version,
            request.acks,
            request.timeout_ms,
        )
        self._result = ProduceResponse()
        self._unfinished = 1
        """The appends that have no outcome yet, and the handler until it calls `reply`."""

    def split(self, request: ProduceRequest) -> list[Part]:
        topics, parts = request.topic_data, []
        if len(topics) != 1 or len(topics[0].partition_data) != 1:
            topics = request.topic_data = _without_repeats(topics)
        for topic in topics:
            answered = TopicProduceResponse(name=topic.name, topic_id=topic.topic_id)
            self._result.responses.append(answered)
            for data in topic.partition_data:
                answer = PartitionProduceResponse(index=data.index, current_leader=_NO_HINT)
                answered.partition_responses.append(answer)
                records = data.records if type(data.records) is memoryview else _NO_RECORDS
                parts.append((topic, records, answer))
        return parts

    def partition_of(self, part: Part) -> Partition:
        topic, _, answer = part
        if self.version < _FIRST_VERSION_WITH_TOPIC_IDS:
            return self._broker.replicas.get(topic.name, answer.index)
        known = self._broker.metadata.topics_by_id.get(topic.topic_id)
        if known is None:
            raise KafkaError(ErrorCode.UNKNOWN_TOPIC_ID)
        topic.name = known.name
        return self._broker.replicas.get(known.name, answer.index)

    def header_of(self, records: memoryview) -> BatchHeader:
        header = single_batch_header(records)
        if self.version < _FIRST_VERSION_WITH_ZSTD and header.attributes & CODEC_MASK == ZSTD:
            raise KafkaError(ErrorCode.UNSUPPORTED_COMPRESSION_TYPE)
        return header

    def store(self, part: Part) -> bool:
        """Queues or refuses the batch. False if it is left for `store_slowly`."""
        partition = None
        try:
            partition, records = self.partition_of(part), part[1]
            header = self.header_of(records)
            if self.admission and partition in self.admission.refusals:
                # Raised, it would keep the request in memory until the next garbage collection.
                self.refuse(part, self.admission.refusals[partition], partition)
                return True
            if not ALL_ACKS <= self._acks <= 1:
                raise KafkaError(ErrorCode.INVALID_REQUIRED_ACKS)
            if partition.topic in INTERNAL_TOPICS:
                message = f"Cannot append to internal topic {partition.topic}"
                raise KafkaError(ErrorCode.INVALID_TOPIC_EXCEPTION, message)
            partition.check_leader()
            now_ms = self._broker.platform.clock.wall_ms()
            batch, header = validate(records, header, partition.rules, now_ms, False)
            self._queue(partition, batch, header, part[2])
        except KafkaError as error:
            self.refuse(part, error, partition)
        except TooSlowForLoopError:
            return False
        return True

    async def store_slowly(self, part: Part, has_large_turn: bool = False) -> None:
        partition = None
        try:
            partition = self.partition_of(part)
            batch, header = await _validate_in_thread(
                self._broker, partition, part[1], has_large_turn
            )
            self._queue(partition, batch, header, part[2])
        except KafkaError as error:
            self.refuse(part, error, partition)

    def refuse(self, part: Part, error: KafkaError, partition: Partition | None) -> None:
        self._refuse(part[0].name, part[2], error, partition)

    def reply(self) -> Reply:
        """Call when every batch is queued or refused."""
        if self._refusal and not self._acks:
            raise self._closing_error()
        self._unfinished -= 1
        return self if self._unfinished else self._result if self._acks else None

    def on_outcome(self, append: "_Append", error: KafkaError | None) -> None:
        self.busy_s += append.busy_s
        if error is not None:
            self._refuse(append.partition.topic, append.answer, error, append.partition)
        self._unfinished -= 1
        if self._unfinished:
            return
        if self._acks:
            self.finish(self._result)
        elif self._refusal:
            self.fail(self._closing_error())
        else:
            self.finish(None)

    def _queue(
        self,
        partition: Partition,
        batch: memoryview,
        header: BatchHeader,
        answer: PartitionProduceResponse,
    ) -> None:
        verification = self.admission.check(partition, header) if self.admission else None
        append = _Append(batch, header, self._acks, self._timeout_ms, verification)
        append.write, append.partition, append.answer = self, partition, answer
        # Now, as by the time of the outcome the topic and its counters may have been deleted.
        append.traffic = self._broker.counters.traffic[partition.topic]
        self._unfinished += 1
        partition.append(append)

    def _refuse(
        self,
        topic: str,
        answer: PartitionProduceResponse,
        error: KafkaError,
        partition: Partition | None,
    ) -> None:
        self._refusal = answer.error_code = error.code
        is_too_new = self.version < _FIRST_VERSION_WITH_STORAGE_ERROR
        if error.code == ErrorCode.KAFKA_STORAGE_ERROR and is_too_new:
            answer.error_code = ErrorCode.NOT_LEADER_OR_FOLLOWER  # Which these clients retry.
        answer.error_message = error.message
        answer.base_offset = answer.log_start_offset = answer.log_append_time_ms = -1
        is_from_log = not isinstance(error, NotAdmittedError)
        if partition and is_from_log and error.code not in _ERRORS_WITHOUT_LOG_START:
            answer.log_start_offset = partition.log.start_offset
        if error.code == ErrorCode.NOT_LEADER_OR_FOLLOWER:
            self._add_hint(topic, answer)
        if isinstance(error, RejectedRecordsError):
            answer.record_errors = [
                BatchIndexAndErrorMessage(batch_index=index, batch_index_error_message=reason)
                for index, reason in error.culprits
            ]

    def _add_hint(self, topic: str, answer: PartitionProduceResponse) -> None:
        if hint := leader_hint(self._broker.metadata, self._listener_name, topic, answer.index):
            leader_id, leader_epoch, host, port, rack = hint
            answer.current_leader = LeaderIdAndEpoch(leader_id=leader_id, leader_epoch=leader_epoch)
            node = NodeEndpoint(node_id=leader_id, host=host, port=port, rack=rack)
            if node not in self._result.node_endpoints:
                self._result.node_endpoints.append(node)

    def _closing_error(self) -> CloseConnectionError:
        assert self._refusal is not None
        return CloseConnectionError(f"its write with acks=0 failed with {self._refusal.name}")


class _Append(Append):
    __slots__ = ("answer", "partition", "traffic", "write")
    write: Write
    partition: Partition
    answer: PartitionProduceResponse
    traffic: Traffic

    def on_outcome(self, error: KafkaError | None) -> None:
        header, answer = self.header, self.answer
        if self.retried_timestamp is not None:
            # Kafka reports a retried batch's timestamp in this field, whatever its type.
            answer.log_append_time_ms = self.retried_timestamp
        elif self.base_offset >= 0:
            self.traffic.records_in += header.record_count
            self.traffic.bytes_in += header.length + LENGTH_END
            if header.attributes & LOG_APPEND_TIME:
                answer.log_append_time_ms = header.max_timestamp
        answer.base_offset = self.base_offset
        answer.log_start_offset = self.partition.log.start_offset
        self.write.on_outcome(self, error)


def _without_repeats(topics: list[TopicProduceData]) -> list[TopicProduceData]:
    """Of two batches for one partition, the last counts."""
    merged: dict[tuple[str, bytes], TopicProduceData] = {}
    for topic in topics:
        first = merged.setdefault((topic.name, topic.topic_id), topic)
        if first is not topic:
            first.partition_data += topic.partition_data
    for topic in merged.values():
        topic.partition_data = list({data.index: data for data in topic.partition_data}.values())
    return [topic for topic in merged.values() if topic.partition_data]


async def _validate_in_thread(
    broker: Broker, partition: Partition, records: memoryview, has_large_turn: bool
) -> tuple[memoryview, BatchHeader]:
    header, now_ms = single_batch_header(records), broker.platform.clock.wall_ms()
    most, inflations = broker.settings.max_inflated_batch_bytes, broker.inflations

    def within(limit: int) -> tuple[memoryview, BatchHeader]:
        rules = partition.rules._replace(max_inflated_bytes=limit)
        return validate(records, header, rules, now_ms, True)

    if has_large_turn:
        return await pacing.in_thread(lambda: within(most))
    if header.record_count <= _MODEST_RECORD_COUNT:
        with contextlib.suppress(InflatesTooFarError):
            modest = min(most, _MODEST_INFLATED_BYTES)
            return await pacing.in_thread(lambda: within(modest), inflations.validations)
    return await pacing.in_thread(lambda: within(most), inflations.large)
