"""A worker's share session with one leader, for one topic.

The session lives as long as its connection, and the leader releases its records when it ends.
"""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from ottla._client.connection import Connection
from ottla._client.errors import UnavailableError, refusal
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages import share_fetch
from ottla.protocol.messages.share_acknowledge import (
    AcknowledgementBatch,
    AcknowledgePartition,
    AcknowledgeTopic,
    AcknowledgeType,
    ShareAcknowledgeRequest,
)

_RESPONSE_BYTES = 4 << 20
_USUAL_LOCK_S = 30.0
_LAST_EPOCH = (1 << 31) - 1
_WITH_RENEWAL_AND_LIMITS = 2


class Outcome(NamedTuple):
    """What became of some consecutive offsets."""

    partition: int
    first: int
    last: int
    kind: AcknowledgeType


class Session:
    def __init__(self, connection: Connection, group: str, member_id: str, topic_id: bytes) -> None:
        self.connection = connection
        self.topic_id = topic_id
        self.is_over = False
        self.lock_s = _USUAL_LOCK_S
        self._group = group
        self._member_id = member_id
        self._epoch = share_fetch.OPENING_EPOCH
        self._partitions: set[int] = set()
        version = connection.version_of(share_fetch.ShareFetchRequest) or 0
        self.can_renew = self._has_limits = version >= _WITH_RENEWAL_AND_LIMITS

    def fetch(self, partitions: Collection[int], most: int, wait_ms: int) -> list[Any]:
        """Returns the partitions' answers."""
        named = [share_fetch.FetchPartition(partition_index=index) for index in partitions]
        dropped = sorted(self._partitions.difference(partitions))
        forgotten = share_fetch.ForgottenTopic(topic_id=self.topic_id, partitions=dropped)
        request = share_fetch.ShareFetchRequest(
            max_wait_ms=wait_ms,
            min_bytes=1,
            max_bytes=_RESPONSE_BYTES,
            max_records=most,
            batch_size=most,
            topics=[share_fetch.FetchTopic(topic_id=self.topic_id, partitions=named)],
            forgotten_topics_data=[forgotten] if dropped else [],
        )
        if self._has_limits:  # A record that is taken and released has used up a delivery.
            request.share_acquire_mode = share_fetch.RECORD_LIMIT
        self._partitions = set(partitions)
        return self._call(request)

    def acknowledge(self, outcomes: Iterable[Outcome]) -> list[Any]:
        """Returns the partitions' answers."""
        batches: dict[int, list[AcknowledgementBatch]] = {}
        is_renewal = False
        for partition, first, last, kind in sorted(outcomes):
            is_renewal |= kind is AcknowledgeType.RENEW
            own = batches.setdefault(partition, [])
            if own and (own[-1].last_offset + 1, own[-1].acknowledge_types) == (first, [kind]):
                own[-1].last_offset = last
            else:
                own.append(
                    AcknowledgementBatch(
                        first_offset=first, last_offset=last, acknowledge_types=[kind]
                    )
                )
        partitions = [
            AcknowledgePartition(partition_index=index, acknowledgement_batches=own)
            for index, own in batches.items()
        ]
        topics = (
            [AcknowledgeTopic(topic_id=self.topic_id, partitions=partitions)] if batches else []
        )
        return self._call(ShareAcknowledgeRequest(topics=topics, is_renew_ack=is_renewal))

    def close(self) -> None:
        if not self.is_over and self._epoch != share_fetch.OPENING_EPOCH:
            self._epoch = share_fetch.CLOSING_EPOCH
            self.acknowledge([])
        self.is_over = True

    def _call(self, request: share_fetch.ShareFetchRequest | ShareAcknowledgeRequest) -> list[Any]:
        request.group_id, request.member_id = self._group, self._member_id
        request.share_session_epoch = self._epoch
        # Unless all goes well, nobody knows which epoch the leader expects next.
        self.is_over = True
        response = self.connection.call(request)
        if response.error_code:
            self.connection.close()
            raise failure_of(response, f"Cannot work in share group {self._group!r}")
        self.is_over = False
        self._epoch = self._epoch % _LAST_EPOCH + 1
        if response.acquisition_lock_timeout_ms > 0:
            self.lock_s = response.acquisition_lock_timeout_ms / 1000
        return [each for topic in response.responses for each in topic.partitions]


_MENDED_BY_STARTING_OVER = {
    ErrorCode.FENCED_STATE_EPOCH,
    ErrorCode.INVALID_SHARE_SESSION_EPOCH,
    ErrorCode.SHARE_SESSION_LIMIT_REACHED,
    ErrorCode.SHARE_SESSION_NOT_FOUND,
    ErrorCode.UNKNOWN_SERVER_ERROR,
    ErrorCode.UNKNOWN_TOPIC_ID,
    ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
}


def failure_of(answer: Any, failure: str) -> Exception:
    error = refusal(answer, failure)
    is_passing = error.code in _MENDED_BY_STARTING_OVER
    return UnavailableError(str(error), error.code) if is_passing else error
