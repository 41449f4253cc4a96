"""ShareAcknowledge, and what it has in common with ShareFetch."""

from collections.abc import Sequence
from functools import partial

from ottla.broker.api.dispatch import PendingReply, RequestContext, handles
from ottla.broker.api.leader_hints import ERRORS_WITH_HINT, leader_hint
from ottla.broker.api.needs import GROUP, TOPIC, InHandler, Need, Operation, Whole
from ottla.broker.api.share_group import checked_member_id
from ottla.broker.coordinators.shares.delivery.partition import SharePartition
from ottla.broker.coordinators.shares.delivery.queues import Session
from ottla.broker.coordinators.shares.state.client import PartitionId
from ottla.broker.core import Broker
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.share_acknowledge import (
    AcknowledgementBatch,
    AcknowledgeType,
    LeaderIdAndEpoch,
    NodeEndpoint,
    PartitionData,
    ShareAcknowledgeRequest,
    ShareAcknowledgeResponse,
    ShareAcknowledgeTopicResponse,
)
from ottla.protocol.messages.share_fetch import CLOSING_EPOCH, OPENING_EPOCH, ShareFetchRequest

ShareRequest = ShareAcknowledgeRequest | ShareFetchRequest

# A session holds partitions that a request does not name, so each is checked as it is used.
SHARE_NEEDS: list[Need] = [Whole(Operation.READ, GROUP), InHandler(Operation.READ, TOPIC)]
NO_HINT = LeaderIdAndEpoch()
_REJECT, _RENEW = AcknowledgeType.REJECT, AcknowledgeType.RENEW


@handles(ShareAcknowledgeRequest, needs=SHARE_NEEDS)
def share_acknowledge(
    broker: Broker, context: RequestContext, request: ShareAcknowledgeRequest
) -> ShareAcknowledgeResponse | PendingReply:
    try:
        group_id, member_id = identity(request)
        if request.share_session_epoch == OPENING_EPOCH:
            raise KafkaError(ErrorCode.INVALID_SHARE_SESSION_EPOCH)
        queues = broker.coordinators.queues
        session = queues.resume_session(group_id, member_id, request.share_session_epoch)
    except KafkaError as error:
        return ShareAcknowledgeResponse(error_code=error.code, error_message=error.message)
    pending = _Acknowledge(broker, context, session)
    pending.acknowledge(request)
    pending.go_on()
    return pending


def identity(request: ShareRequest) -> tuple[str, str]:
    if request.group_id is None:
        raise KafkaError(ErrorCode.INVALID_REQUEST, "The request names no group.")
    return request.group_id, checked_member_id(request.member_id)


def _check_form(batches: Sequence[AcknowledgementBatch], may_renew: bool) -> None:
    """Raises unless they rise, and each has one known type, or one for each offset."""
    previous_last, highest_type = -1, _RENEW if may_renew else _REJECT
    for batch in batches:
        first, last, types = batch.first_offset, batch.last_offset, batch.acknowledge_types
        if not previous_last <= first <= last:
            fault = "are not in rising order"
        elif len(types) not in (1, last - first + 1):
            fault = "need one type for all offsets, or one for each"
        elif min(types) < 0 or max(types) > highest_type:
            fault = "have an unknown type, or renew without IsRenewAck"
        else:
            previous_last = last
            continue
        raise KafkaError(ErrorCode.INVALID_REQUEST, f"The acknowledgements {fault}.")


class Acknowledging(PendingReply):
    """Applies a request's acknowledgements, and goes on once they are stored."""

    def __init__(self, broker: Broker, context: RequestContext, session: Session) -> None:
        self._broker, self._context, self._session = broker, context, session
        self._outcomes: dict[PartitionId, KafkaError | None] = {}
        self._write_count = 0

    def go_on(self) -> None:
        raise NotImplementedError

    def acknowledge(self, request: ShareRequest) -> None:
        """Also ends the session, if the request says so."""
        # A partition may be named twice, and its one answer stands for all of its batches.
        by_partition: dict[PartitionId, list[AcknowledgementBatch]] = {}
        for topic in request.topics:
            for each in topic.partitions:
                batches = by_partition.setdefault((topic.topic_id, each.partition_index), [])
                batches += each.acknowledgement_batches
        is_answered = type(request) is ShareAcknowledgeRequest or any(by_partition.values())
        for partition_id, batches in by_partition.items() if is_answered else ():
            self._outcomes[partition_id] = None
            try:
                self._acknowledge_in(partition_id, batches, request.is_renew_ack)
            except KafkaError as error:
                self._outcomes[partition_id] = error.with_traceback(None)
        if request.share_session_epoch == CLOSING_EPOCH:
            self._session.close()

    def _acknowledge_in(
        self, partition_id: PartitionId, batches: Sequence[AcknowledgementBatch], may_renew: bool
    ) -> None:
        session, topic = self._session, self._topic_name(partition_id)
        _check_form(batches, may_renew)
        self._context.access.require(Operation.READ, TOPIC, topic)
        share = session.queue.shares.get(partition_id)
        if share is None:
            # As in Kafka, also where it is because the partition has another leader now.
            if batches or self._broker.metadata.partition(topic, partition_id[1]) is None:
                raise KafkaError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
        elif batches:
            share.acknowledge(session.member_id, batches, partial(self._on_acknowledged, share))
            self._write_count += 1

    def _on_acknowledged(self, share: SharePartition, code: ErrorCode) -> None:
        if code:
            self._outcomes[share.key[1:]] = KafkaError(code)
        self._on_stored(share, code)

    def _on_stored(self, share: SharePartition, code: ErrorCode) -> None:
        self._write_count -= 1
        self.go_on()

    def _topic_name(self, partition_id: PartitionId) -> str:
        topic = self._broker.metadata.topics_by_id.get(partition_id[0])
        if topic is None:
            raise KafkaError(ErrorCode.UNKNOWN_TOPIC_ID)
        return topic.name

    def _hint(
        self, partition_id: PartitionId, code: int, endpoints: list[NodeEndpoint]
    ) -> LeaderIdAndEpoch:
        """Adds the leader to `endpoints`."""
        metadata, listener_name = self._broker.metadata, self._context.listener_name
        topic = metadata.topics_by_id.get(partition_id[0])
        if code not in ERRORS_WITH_HINT:
            return NO_HINT
        hint = topic and leader_hint(metadata, listener_name, topic.name, partition_id[1])
        if not hint:
            return LeaderIdAndEpoch(leader_id=-1, leader_epoch=-1)
        node = NodeEndpoint(node_id=hint.leader_id, host=hint.host, port=hint.port, rack=hint.rack)
        if node not in endpoints:
            endpoints.append(node)
        return LeaderIdAndEpoch(leader_id=hint.leader_id, leader_epoch=hint.leader_epoch)


class _Acknowledge(Acknowledging):
    def go_on(self) -> None:
        if self._write_count:
            return
        lock_ms = self._session.queue.rules.lock_ms
        response = ShareAcknowledgeResponse(acquisition_lock_timeout_ms=lock_ms)
        by_topic: dict[bytes, list[PartitionData]] = {}
        for partition_id, error in self._outcomes.items():
            answer = PartitionData(partition_index=partition_id[1], current_leader=NO_HINT)
            if error:
                answer.error_code, answer.error_message = error.code, error.message
                answer.current_leader = self._hint(
                    partition_id, error.code, response.node_endpoints
                )
            by_topic.setdefault(partition_id[0], []).append(answer)
        response.responses = [
            ShareAcknowledgeTopicResponse(topic_id=topic_id, partitions=answers)
            for topic_id, answers in by_topic.items()
        ]
        self.finish(response)
