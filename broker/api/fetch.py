"""Fetch: whole batches from each partition, waiting for enough of them if need be."""

from collections.abc import Sequence
from time import perf_counter

import trio

from ottla.broker.api.dispatch import PendingReply, RequestContext, handles
from ottla.broker.api.leader_hints import ERRORS_WITH_HINT, leader_hint
from ottla.broker.api.needs import CLUSTER, TOPIC, InHandler, Operation
from ottla.broker.core import Broker
from ottla.broker.log.files import warm_up
from ottla.broker.platform.scheduler import Timer
from ottla.broker.replication.fetch_sessions import Subscription
from ottla.broker.replication.nearby import (
    RackConsumerReader,
    ServingFollowerReader,
    may_serve_consumers,
)
from ottla.broker.replication.partition import Partition
from ottla.broker.replication.reading import ConsumerReader, FollowerReader, Reader
from ottla.broker.replication.replica import SYNC_PATIENCE_S
from ottla.broker.security.access import UNRESTRICTED
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.fetch import (
    EpochEndOffset,
    FetchableTopicResponse,
    FetchRequest,
    FetchResponse,
    LeaderIdAndEpoch,
    NodeEndpoint,
    PartitionData,
    SnapshotId,
)

DEBUGGING_REPLICA_ID = -2
READ_COMMITTED = 1
_FIRST_VERSION_FROM_FOLLOWERS = 11
_FIRST_VERSION_WITH_STORAGE_ERROR = 6
_FIRST_VERSION_WITH_IDS = 13
_FIRST_VERSION_WITH_HINTS = 16
_HURRIED_WAIT_S = 0.01
_ERRORS_BEFORE_READING = (
    ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
    ErrorCode.UNKNOWN_TOPIC_ID,
    ErrorCode.TOPIC_AUTHORIZATION_FAILED,
)
_NOT_DIVERGED, _NO_HINT, _NO_SNAPSHOT = EpochEndOffset(), LeaderIdAndEpoch(), SnapshotId()

# A session holds partitions that a request does not name, so each is checked as it is read.
FETCH_NEEDS = [InHandler(Operation.READ, TOPIC), InHandler(Operation.CLUSTER_ACTION, CLUSTER)]


# Versions 0 to 3 carry message formats 0 and 1.
@handles(FetchRequest, needs=FETCH_NEEDS, min_version=4)
def fetch(
    broker: Broker, context: RequestContext, request: FetchRequest
) -> FetchResponse | PendingReply:
    by_id = context.version >= _FIRST_VERSION_WITH_IDS
    try:
        if context.is_over_quota:
            # What a session has to tell is told in its next answer.
            return FetchResponse(session_id=broker.fetch_sessions.skip(request, by_id))
        pending = _Fetch(broker, context, request, by_id)
    except KafkaError as error:
        return FetchResponse(error_code=error.code)
    return pending.start()


class _Fetch(PendingReply):
    """One request's passes over its session, repeated until they find enough."""

    _began = _timer_at = 0.0
    _timer: Timer | None = None
    _is_waiting = False
    _unsynced: Sequence[tuple[Partition, int]] = ()

    def __init__(
        self, broker: Broker, context: RequestContext, request: FetchRequest, by_id: bool
    ) -> None:
        self._broker, self._context, self._request = broker, context, request
        settings = broker.live_settings.current
        replica_id = max(request.replica_id, request.replica_state.replica_id)
        self._is_follower, follower_id = replica_id >= 0, None
        if request.rack_id and replica_id < 0 and settings.replica_selector_class:
            self._reader: Reader = RackConsumerReader(
                request.isolation_level == READ_COMMITTED,
                broker.shared_reads,
                request.rack_id,
                context.listener_name,
                broker.metadata.brokers,
            )
        elif replica_id < 0:
            self._reader = ConsumerReader(
                request.isolation_level == READ_COMMITTED,
                context.version >= _FIRST_VERSION_FROM_FOLLOWERS
                or request.replica_id == DEBUGGING_REPLICA_ID,
                broker.shared_reads,
            )
        else:
            self._may_follow = context.access.grants(Operation.CLUSTER_ACTION, CLUSTER)
            is_proven = self._may_follow and context.is_broker
            brokers, reader_type = broker.metadata.brokers, FollowerReader
            if is_proven and replica_id in brokers:
                follower_id = replica_id
                if settings.replica_selector_class and may_serve_consumers(
                    follower_id, broker.node_id, brokers
                ):
                    reader_type = ServingFollowerReader
            self._reader = reader_type(
                replica_id,
                request.replica_state.replica_epoch,
                is_proven,
                broker.replicas.leader_throttle,
                settings.leader_replication_throttled_rate,
            )
        self._session = broker.fetch_sessions.open(request, by_id, follower_id)
        self._is_incremental = self._session.epoch > 1
        self._max_bytes = min(request.max_bytes, settings.fetch_max_bytes)

    def start(self) -> FetchResponse | PendingReply:
        is_enough, reader = self._read(), self._reader
        if (is_enough or self._request.max_wait_ms <= 0) and not (reader.cold or reader.unsynced):
            return self._response()
        # Whatever was acknowledged before this request came is in its answer, as with Kafka.
        self._began, self._unsynced = trio.current_time(), reader.unsynced
        self._wait_or_finish(is_enough, self._began)
        return self

    def hurry(self) -> None:
        if not self.is_done:
            self._request.max_wait_ms = 0
            self._on_wake()

    def _read(self) -> bool:
        """Returns whether it has found enough."""
        session, reader = self._session, self._reader
        self._answered: list[Subscription] = []
        for subscription in list(session.active.values()):
            self._answer(subscription)
            if not self._is_incremental or subscription.has_news:
                self._answered.append(subscription)
            elif not subscription.has_backlog:
                del session.active[subscription.key]
            if session.id:
                subscription.watch(self._is_follower)
        enough_bytes = min(self._request.min_bytes, max(self._max_bytes, 1))
        return (
            reader.available_bytes >= enough_bytes
            or reader.must_answer
            or not session.subscriptions
        )

    def _wait_or_finish(self, is_enough: bool, now: float) -> None:
        broker, session = self._broker, self._session
        if self._reader.cold:
            broker.nursery.start_soon(self._read_once_warm)
            return
        wait_s = 0 if is_enough else self._request.max_wait_ms / 1000
        if self._is_follower and self._began < broker.fetch_sessions.hurry_until:
            wait_s = min(wait_s, _HURRIED_WAIT_S)
        if self._unsynced and any(p.awaits_sync(offset) for p, offset in self._unsynced):
            wait_s = max(wait_s, SYNC_PATIENCE_S)
        if now >= self._began + wait_s:
            self.finish(self._response())
            return
        self._is_waiting, session.on_wake = True, self._on_wake
        if not session.id:
            for subscription in session.subscriptions.values():
                subscription.watch(self._is_follower)
        wake_at = min(self._began + wait_s, self._reader.retry_at)
        if wake_at != self._timer_at:
            if self._timer:
                self._timer.cancel()
            self._timer_at, self._timer = wake_at, broker.scheduler.call_at(wake_at, self._on_wake)

    def _on_wake(self) -> None:
        if self._is_waiting:
            self._is_waiting = False
            self._broker.scheduler.soon(self._read_again)

    async def _read_once_warm(self) -> None:
        await warm_up(*self._reader.cold)
        self._read_again(may_block=True)

    def _read_again(self, may_block: bool = False) -> None:
        if self.is_done:
            return
        began = perf_counter()
        try:
            self._reader.begin_pass(may_block)
            self._wait_or_finish(self._read(), trio.current_time())
        except Exception as error:
            self.fail(error)
        self.busy_s += perf_counter() - began

    def _response(self) -> FetchResponse:
        session, traffic = self._session, self._broker.counters.traffic
        response = FetchResponse(session_id=session.id)
        topics, name, topic_id = response.responses, None, None
        for subscription in self._answered:
            key, answer = subscription.key, subscription.answer
            if key[0] != name or key[1] != topic_id:
                name, topic_id, _ = key
                topics.append(FetchableTopicResponse(topic=name, topic_id=topic_id))
            topics[-1].partitions.append(answer)
            if answer.error_code and answer.error_code in ERRORS_WITH_HINT:
                self._add_hint(response, subscription)
            if (records := answer.records) and (partition := subscription.partition):
                if self._is_follower:
                    traffic[partition.topic].replicated_bytes_out += len(records)
                else:
                    traffic[partition.topic].bytes_out += len(records)
            if session.id:
                subscription.on_sent()
        self._reader.on_answered()
        if self._timer:
            self._timer.cancel()
        if session.on_wake == self._on_wake:
            session.on_wake = None
        if not session.id:
            session.close()
        return response

    def _name(self, subscription: Subscription) -> str:
        name, topic_id, _ = subscription.key
        if not self._session.by_id:
            return name
        known = self._broker.metadata.topics_by_id.get(topic_id)
        if known is None:
            raise KafkaError(ErrorCode.UNKNOWN_TOPIC_ID)
        return known.name

    def _answer(self, subscription: Subscription) -> None:
        index, context = subscription.wanted.partition, self._context
        answer = subscription.answer = PartitionData(
            partition_index=index,
            high_watermark=-1,
            diverging_epoch=_NOT_DIVERGED,
            current_leader=_NO_HINT,
            snapshot_id=_NO_SNAPSHOT,
            aborted_transactions=None,
            records=b"",
        )
        subscription.has_backlog, subscription.partition = False, None
        try:
            if self._is_follower:
                if not self._may_follow:
                    raise KafkaError(ErrorCode.TOPIC_AUTHORIZATION_FAILED)
            elif context.access is not UNRESTRICTED:
                context.access.require(Operation.READ, TOPIC, self._name(subscription))
            partition = self._broker.replicas.get(self._name(subscription), index)
            self._reader.read(partition, subscription, answer, self._max_bytes)
            subscription.partition = partition
        except KafkaError as error:
            answer.error_code, self._reader.must_answer = error.code, True
            answer.aborted_transactions = [] if error.code in _ERRORS_BEFORE_READING else None
            is_too_new = context.version < _FIRST_VERSION_WITH_STORAGE_ERROR
            if error.code == ErrorCode.KAFKA_STORAGE_ERROR and is_too_new:
                answer.error_code = ErrorCode.NOT_LEADER_OR_FOLLOWER

    def _add_hint(self, response: FetchResponse, subscription: Subscription) -> None:
        context, metadata = self._context, self._broker.metadata
        known = metadata.topics_by_id.get(subscription.key[1])
        if context.version < _FIRST_VERSION_WITH_HINTS or known is None:
            return
        if hint := leader_hint(metadata, context.listener_name, known.name, subscription.key[2]):
            leader_id, leader_epoch, host, port, rack = hint
            subscription.answer.current_leader = LeaderIdAndEpoch(
                leader_id=leader_id, leader_epoch=leader_epoch
            )
            node = NodeEndpoint(node_id=leader_id, host=host, port=port, rack=rack)
            if node not in response.node_endpoints:
                response.node_endpoints.append(node)
