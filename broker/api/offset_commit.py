"""OffsetCommit and TxnOffsetCommit.

Version 0 of OffsetCommit writes to the store's /consumers tree, and everything else to the log.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from ottla.broker.api.dispatch import PendingReply, Reply, RequestContext, handles
from ottla.broker.api.needs import GROUP, TOPIC, TRANSACTIONAL_ID, Each, Need, Operation, Whole
from ottla.broker.coordinators.groups.offsets.table import TopicPartition, growth
from ottla.broker.coordinators.groups.records import OffsetCommitValue
from ottla.broker.coordinators.groups.shard import GroupShard
from ottla.broker.coordinators.groups.zookeeper import store_offsets
from ottla.broker.core import Broker
from ottla.broker.replication.partition import InTransaction
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages import offset_commit as plain
from ottla.protocol.messages import txn_offset_commit as transactional
from ottla.protocol.messages.offset_commit import OffsetCommitRequest
from ottla.protocol.messages.txn_offset_commit import TxnOffsetCommitRequest
from ottla.protocol.schema import INT64_MAX, Response

_FIRST_VERSION_WITH_MEMBER_EPOCHS = 9
_FIRST_VERSION_THAT_JOINS_TRANSACTION = 5
_VERIFICATION_ATTEMPTS = 3
_DEFAULT = -1
_FROM_TRANSACTION_COORDINATOR = {
    ErrorCode.PRODUCER_FENCED: ErrorCode.INVALID_PRODUCER_EPOCH,
    ErrorCode.NETWORK_EXCEPTION: ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
    ErrorCode.REQUEST_TIMED_OUT: ErrorCode.COORDINATOR_NOT_AVAILABLE,
}


class _Api(NamedTuple):
    """How the two requests differ."""

    response_class: Callable[..., Response]
    topic_class: Callable[..., Any]
    partition_class: Callable[..., Any]
    first_version_with_topic_ids: int
    newer_errors: Mapping[ErrorCode, tuple[int, ErrorCode]]
    """The first version whose clients expect an error, and what earlier ones get in its place."""


_PLAIN = _Api(
    plain.OffsetCommitResponse,
    plain.OffsetCommitResponseTopic,
    plain.OffsetCommitResponsePartition,
    10,
    {ErrorCode.GROUP_ID_NOT_FOUND: (9, ErrorCode.ILLEGAL_GENERATION)},
)
_TRANSACTIONAL = _Api(
    transactional.TxnOffsetCommitResponse,
    transactional.TxnOffsetCommitResponseTopic,
    transactional.TxnOffsetCommitResponsePartition,
    6,
    {
        ErrorCode.COORDINATOR_LOAD_IN_PROGRESS: (2, ErrorCode.COORDINATOR_NOT_AVAILABLE),
        ErrorCode.TRANSACTION_ABORTABLE: (4, ErrorCode.INVALID_TXN_STATE),
        ErrorCode.GROUP_ID_NOT_FOUND: (6, ErrorCode.ILLEGAL_GENERATION),
        ErrorCode.STALE_MEMBER_EPOCH: (6, ErrorCode.ILLEGAL_GENERATION),
    },
)
_NEEDS: list[Need] = [Whole(Operation.READ, GROUP), Each(Operation.READ, TOPIC, "topics")]


@handles(OffsetCommitRequest, needs=_NEEDS)
def offset_commit(
    broker: Broker, context: RequestContext, request: OffsetCommitRequest
) -> Reply | Awaitable[Reply]:
    commit = _Commit(broker, _PLAIN, context.version, request, request.retention_time_ms)
    if not commit.undecided:
        return commit.answer(ErrorCode.NONE)
    if context.version == 0:
        return _write_to_store(broker, request.group_id, commit)
    if shard := broker.groups.loaded_shard(request.group_id):
        return commit.write(shard)
    return _write_after_load(broker, request.group_id, commit)


@handles(TxnOffsetCommitRequest, needs=[Whole(Operation.WRITE, TRANSACTIONAL_ID), *_NEEDS])
async def txn_offset_commit(
    broker: Broker, context: RequestContext, request: TxnOffsetCommitRequest
) -> Reply:
    commit = _Commit(broker, _TRANSACTIONAL, context.version, request, _DEFAULT)
    if not commit.undecided:
        return commit.answer(ErrorCode.NONE)
    if not request.group_id:
        return commit.answer(ErrorCode.INVALID_GROUP_ID)
    add = context.version >= _FIRST_VERSION_THAT_JOINS_TRANSACTION
    try:
        return commit.write(*await _verified(broker, request, add))
    except KafkaError as error:
        return commit.answer(error.code)


class _Commit(PendingReply):
    """A request's offsets. Each is checked by itself, and then they are written all or none."""

    def __init__(
        self,
        broker: Broker,
        api: _Api,
        version: int,
        request: OffsetCommitRequest | TxnOffsetCommitRequest,
        retention_ms: int,
    ) -> None:
        self._groups, self._api, self._version, self._request = broker.groups, api, version, request
        answers: list[Any] = []
        self._result = api.response_class(topics=answers)
        self.offsets: dict[TopicPartition, OffsetCommitValue] = {}
        self.undecided: list[Any] = []
        """The partitions' results that an error of the whole commit replaces."""
        by_id, metadata = version >= api.first_version_with_topic_ids, broker.metadata
        now_ms, expires_at_ms = broker.platform.clock.wall_ms(), _DEFAULT
        if retention_ms != _DEFAULT:
            expires_at_ms = min(max(now_ms + retention_ms, 0), INT64_MAX)
        for asked in request.topics:
            if by_id:
                topic = metadata.topics_by_id.get(asked.topic_id)
            else:
                topic = metadata.topics.get(asked.name)
            answer = api.topic_class(name=asked.name, topic_id=asked.topic_id)
            answers.append(answer)
            for partition in asked.partitions:
                index, text = partition.partition_index, partition.committed_metadata or ""
                result = api.partition_class(partition_index=index)
                answer.partitions.append(result)
                if topic is None and by_id:
                    result.error_code = ErrorCode.UNKNOWN_TOPIC_ID
                elif topic is None or not 0 <= index < len(topic.partitions):
                    result.error_code = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
                elif len(text) > broker.settings.offset_metadata_max_bytes:
                    result.error_code = ErrorCode.OFFSET_METADATA_TOO_LARGE
                    self.undecided.append(result)
                else:
                    self.undecided.append(result)
                    timestamp_ms = getattr(partition, "commit_timestamp", _DEFAULT)
                    self.offsets[topic.name, index] = OffsetCommitValue(
                        offset=partition.committed_offset,
                        leader_epoch=partition.committed_leader_epoch,
                        metadata=text,
                        commit_timestamp=now_ms if timestamp_ms == _DEFAULT else timestamp_ms,
                        topic_id=topic.topic_id,
                        tagged_expire_timestamp=expires_at_ms,
                    )

    def write(self, shard: GroupShard, transaction: InTransaction | None = None) -> Reply:
        request, is_transactional = self._request, transaction is not None
        try:
            replaced = {} if is_transactional else shard.offsets.committed(request.group_id)
            size = growth(replaced, self.offsets)
            self._groups.check_room(shard, request.group_id, "a commit", size)
            shard.admit_commit(
                request.group_id,
                request.generation_id_or_member_epoch,
                request.member_id,
                request.group_instance_id,
                self.offsets,
                is_transactional or self._version >= _FIRST_VERSION_WITH_MEMBER_EPOCHS,
                is_transactional,
            )
            if not self.offsets:
                return self.answer(ErrorCode.NONE)
            self._journal = shard.journal
            shard.commit(request.group_id, self.offsets, self._on_outcome, transaction)
        except KafkaError as error:
            # A client that is told its generation is wrong would join a share group in vain.
            return self.answer(error.code, as_is=not shard.takes_offsets(request.group_id))
        return self

    def _on_outcome(self, error: ErrorCode) -> None:
        self.busy_s = self._journal.queued_write_s
        self.finish(self.answer(error))

    def answer(self, error: ErrorCode, as_is: bool = False) -> Response:
        if error:
            first_version, older_error = self._api.newer_errors.get(error, (0, error))
            for result in self.undecided:
                result.error_code = (
                    error if as_is or self._version >= first_version else older_error
                )
        return self._result


async def _write_after_load(broker: Broker, group_id: str, commit: _Commit) -> Reply:
    try:
        return commit.write(await broker.groups.shard_of(group_id))
    except KafkaError as error:
        return commit.answer(error.code)


async def _write_to_store(broker: Broker, group_id: str, commit: _Commit) -> Response:
    positions = {partition: value.offset for partition, value in commit.offsets.items()}
    try:
        await store_offsets.write(broker.store, broker.groups.mirror, group_id, positions)
    except KafkaError as error:
        return commit.answer(error.code)
    return commit.answer(ErrorCode.NONE)


async def _verified(
    broker: Broker, request: TxnOffsetCommitRequest, add: bool
) -> tuple[GroupShard, InTransaction]:
    """Returns once the shard is known to be in the transaction. Write before awaiting.

    A marker that arrives meanwhile voids the coordinator's answer. As a rule it ends the
    producer's previous transaction, so the question is put again.
    """
    producer, confirmed = (request.producer_id, request.producer_epoch), None
    for _ in range(_VERIFICATION_ATTEMPTS):
        shard = await broker.groups.shard_of(request.group_id)
        partition = shard.journal.partition
        verification = partition.begin_verification(*producer)
        if verification is None or verification is confirmed:
            return shard, InTransaction(*producer, verification)
        name = (partition.topic, partition.index)
        codes = await broker.coordinators.verifier.verify(
            request.transactional_id, *producer, [name], add=add
        )
        if error := codes[name]:
            raise KafkaError(_FROM_TRANSACTION_COORDINATOR.get(error, error))
        confirmed = verification
    raise KafkaError(ErrorCode.CONCURRENT_TRANSACTIONS)
