"""ShareFetch: acknowledges, and then acquires records, waiting for some if need be.

Records are acquired only as the reply is made, so no lock runs out unseen. Where another broker
could have taken over, that is straight after a write of the share state has shown that none has.
"""

from functools import partial
from time import perf_counter

import trio

from ottla.broker.api.dispatch import PendingReply, RequestContext, handles
from ottla.broker.api.needs import TOPIC, Operation
from ottla.broker.api.share_acknowledge import (
    NO_HINT,
    SHARE_NEEDS,
    Acknowledging,
    identity,
)
from ottla.broker.coordinators.shares.delivery.partition import SharePartition
from ottla.broker.coordinators.shares.delivery.queues import Session
from ottla.broker.coordinators.shares.state.client import PartitionId
from ottla.broker.core import Broker
from ottla.broker.platform.scheduler import Timer
from ottla.broker.security.access import UNRESTRICTED
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.share_fetch import (
    CLOSING_EPOCH,
    OPENING_EPOCH,
    RECORD_LIMIT,
    PartitionData,
    ShareFetchableTopicResponse,
    ShareFetchRequest,
    ShareFetchResponse,
)

_PATIENCE_S = 5
"""How long a fetch waits for the disk or for a load, whatever its own limit."""
_ENOUGH_RANGES = 2000
"""A reply with so many takes no further partition, as each range is a read on the loop."""

_Offers = list[tuple[PartitionId, SharePartition, int]]
"""With the offset at which each would begin."""


@handles(ShareFetchRequest, needs=SHARE_NEEDS)
def share_fetch(
    broker: Broker, context: RequestContext, request: ShareFetchRequest
) -> ShareFetchResponse | PendingReply:
    try:
        session = _session_of(broker, context, request)
    except KafkaError as error:
        refusal = ShareFetchResponse(error_code=error.code, error_message=error.message)
        if error.code == ErrorCode.SHARE_SESSION_LIMIT_REACHED:
            return _LateRefusal(broker, refusal, request.max_wait_ms)
        return refusal
    return _Fetch(broker, context, session, request).start()


def _session_of(broker: Broker, context: RequestContext, request: ShareFetchRequest) -> Session:
    group_id, member_id = identity(request)
    queues, epoch = broker.coordinators.queues, request.share_session_epoch
    if request.is_renew_ack and (
        request.max_bytes or request.min_bytes or request.max_records or request.max_wait_ms
    ):
        message = "With IsRenewAck, MaxBytes, MinBytes, MaxRecords and MaxWaitMs must be 0."
        raise KafkaError(ErrorCode.INVALID_REQUEST, message)
    added = [(t.topic_id, each.partition_index) for t in request.topics for each in t.partitions]
    if epoch == OPENING_EPOCH:
        if any(each.acknowledgement_batches for t in request.topics for each in t.partitions):
            message = "The request that opens a session cannot acknowledge."
            raise KafkaError(ErrorCode.INVALID_REQUEST, message)
        session = queues.open_session(group_id, member_id, context.closers)
        session.update(added, ())
        return session
    session = queues.resume_session(group_id, member_id, epoch)
    if epoch != CLOSING_EPOCH:
        gone = request.forgotten_topics_data
        session.update(added, [(t.topic_id, index) for t in gone for index in t.partitions])
    return session


class _LateRefusal(PendingReply):
    """A client asks again as soon as it is refused."""

    def __init__(self, broker: Broker, refusal: ShareFetchResponse, wait_ms: int) -> None:
        self._refusal = refusal
        self._timer = broker.scheduler.call_at(trio.current_time() + wait_ms / 1000, self.hurry)

    def hurry(self) -> None:
        self._timer.cancel()
        self.finish(self._refusal)


class _Fetch(Acknowledging):
    is_overdue = False
    """It waits only for partitions that are preparing."""
    _timer: Timer | None = None
    _is_waiting = _must_answer = False

    def __init__(
        self,
        broker: Broker,
        context: RequestContext,
        session: Session,
        request: ShareFetchRequest,
    ) -> None:
        super().__init__(broker, context, session)
        self._request, self._began = request, trio.current_time()
        self._max_bytes = min(request.max_bytes, broker.live_settings.current.fetch_max_bytes)
        self._shares: dict[PartitionId, SharePartition] = {}
        """Those that it may still get records from."""
        self._confirmed: list[SharePartition] = []
        self._answers: dict[PartitionId, PartitionData] = {}

    def start(self) -> ShareFetchResponse | PendingReply:
        request, session = self._request, self._session
        if session.stop_waiting:
            session.stop_waiting()
        self.acknowledge(request)
        wants_records = request.max_records > 0 and request.max_bytes > 0
        is_closing = request.share_session_epoch == CLOSING_EPOCH
        if wants_records and not (is_closing or self._context.is_over_quota):
            session.stop_waiting = self.hurry
            self._find_shares()
            if self._write_count and len(self._broker.metadata.brokers) > 1:
                self._confirm(self._offers())  # In the same round trip as the acknowledgements.
        if not self._write_count:
            self._take_step()
        return self.response if isinstance(self.response, ShareFetchResponse) else self

    def hurry(self) -> None:
        """It takes no more records, as nobody may be there to receive them."""
        self._leave_shares()
        self._shares = {}
        self.go_on()

    def on_offer(self) -> int:
        self.go_on()
        return self._request.max_records if self._write_count else 0

    def go_on(self) -> None:
        if self._write_count or self.is_done:
            return
        began = perf_counter()
        try:
            self._take_step()
        except Exception as error:
            self._leave_shares()
            self.fail(error)
        self.busy_s += perf_counter() - began

    def _on_stored(self, share: SharePartition, code: ErrorCode) -> None:
        self._write_count -= 1
        if not code:
            self._confirmed.append(share)
        elif not share.error:
            self._pass_over(share.key[1:])
        if share.waiters and not self._is_waiting:
            self._broker.scheduler.soon(self.go_on)  # After those who have waited.
        else:
            self.go_on()

    def _find_shares(self) -> None:
        session, access = self._session, self._context.access
        for partition_id, share in session.partitions.items():
            try:
                if access is not UNRESTRICTED:
                    access.require(Operation.READ, TOPIC, self._topic_name(partition_id))
                if share is None or share.error:
                    share = session.queue.share(partition_id, self._topic_name(partition_id))
                    session.partitions[partition_id] = share
                self._shares[partition_id] = share
            except KafkaError as error:
                self._refuse(partition_id, error)

    def _take_step(self) -> None:
        request, offers = self._request, self._offers()
        is_late = trio.current_time() >= self._began + request.max_wait_ms / 1000
        if offers and (is_late or request.min_bytes <= 1 or self._has_enough_bytes(offers)):
            if self._acquire(offers):
                self._answer()
                return
            if not self._must_answer and self._confirm(offers):
                return
        self._confirmed.clear()
        if self._must_answer or not self._shares:
            self._answer()
        elif not is_late:
            self._wait(request.max_wait_ms / 1000)
        elif self._is_worth_patience():
            self.is_overdue = True
            self._wait(_PATIENCE_S)
        else:
            self._answer()

    def _offers(self) -> _Offers:
        offers: _Offers = []
        for partition_id, share in list(self._shares.items()):
            try:
                if (offset := share.next_offset()) is not None:
                    offers.append((partition_id, share, offset))
            except KafkaError as error:
                self._refuse(partition_id, error)
        return offers

    def _has_enough_bytes(self, offers: _Offers) -> bool:
        enough = min(self._request.min_bytes, self._max_bytes)
        return sum(share.available_bytes(offset, enough) for _, share, offset in offers) >= enough

    def _is_worth_patience(self) -> bool:
        is_preparing = any(share.is_preparing for share in self._shares.values())
        return is_preparing and trio.current_time() < self._began + _PATIENCE_S

    def _confirm(self, offers: _Offers) -> bool:
        """Begins the writes that these partitions need before they can deliver."""
        promised, old_count = 0, self._write_count
        for _, share, _ in offers:
            if promised >= self._request.max_records:
                break
            if share.has_rivals and share not in self._confirmed:
                promised += share.offered_count()
                self._write_count += 1
                share.store(partial(self._on_stored, share))
        return self._write_count > old_count

    def _acquire(self, offers: _Offers) -> bool:
        request, session = self._request, self._session
        demand = session.member_id, request.batch_size, request.share_acquire_mode == RECORD_LIMIT
        max_records, size, range_count = request.max_records, 0, 0
        for partition_id, share, _ in offers:
            if share.has_rivals and share not in self._confirmed:
                continue
            try:
                acquired, records = share.acquire(
                    demand, max_records, self._max_bytes - size, not size
                )
            except KafkaError as error:
                self._refuse(partition_id, error)
                continue
            if acquired:
                answer = self._answer_for(partition_id)
                answer.acquired_records, answer.records = acquired, records
                size += len(records)
                self._broker.counters.traffic[share.partition.topic].bytes_out += len(records)
                session.partitions[partition_id] = session.partitions.pop(partition_id)
                for each in acquired:
                    max_records -= each.last_offset - each.first_offset + 1
                range_count += len(acquired)
                if max_records <= 0 or size >= self._max_bytes or range_count >= _ENOUGH_RANGES:
                    break
        return size > 0

    def _refuse(self, partition_id: PartitionId, error: KafkaError) -> None:
        answer = self._answer_for(partition_id)
        answer.error_code, answer.error_message = error.code, error.message
        self._must_answer |= error.code == ErrorCode.NOT_LEADER_OR_FOLLOWER
        self._pass_over(partition_id)

    def _pass_over(self, partition_id: PartitionId) -> None:
        if share := self._shares.pop(partition_id, None):
            share.waiters.pop(self, None)

    def _wait(self, wait_s: float) -> None:
        if not self._is_waiting:
            self._is_waiting = True
            for share in self._shares.values():
                share.add_waiter(self)
        if self._timer is None or self.is_overdue:
            if self._timer:
                self._timer.cancel()
            self._timer = self._broker.scheduler.call_at(self._began + wait_s, self.go_on)

    def _leave_shares(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._is_waiting:
            self._is_waiting = False
            for share in self._shares.values():
                del share.waiters[self]
                share.wake()  # Others may have been passed over for this one.

    def _answer_for(self, partition_id: PartitionId) -> PartitionData:
        answer = self._answers.get(partition_id)
        if answer is None:
            answer = PartitionData(
                partition_index=partition_id[1], current_leader=NO_HINT, records=b""
            )
            self._answers[partition_id] = answer
        return answer

    def _answer(self) -> None:
        session = self._session
        self._leave_shares()
        if session.stop_waiting == self.hurry:
            session.stop_waiting = None
        for partition_id in [each for each in session.untold if each in self._shares]:
            del session.untold[partition_id]
            self._answer_for(partition_id)
        for partition_id, error in self._outcomes.items():
            answer = self._answer_for(partition_id)
            if error:
                answer.acknowledge_error_code = error.code
                answer.acknowledge_error_message = error.message
        response = ShareFetchResponse(acquisition_lock_timeout_ms=session.queue.rules.lock_ms)
        by_topic: dict[bytes, list[PartitionData]] = {}
        for partition_id, answer in self._answers.items():
            if code := answer.error_code or answer.acknowledge_error_code:
                answer.current_leader = self._hint(partition_id, code, response.node_endpoints)
                if answer.error_code and partition_id in session.partitions:
                    session.untold[partition_id] = None
            by_topic.setdefault(partition_id[0], []).append(answer)
        for topic_id, answers in by_topic.items():
            topic = ShareFetchableTopicResponse(topic_id=topic_id, partitions=answers)
            response.responses.append(topic)
        self.finish(response)
