"""Faults for the requests of share sessions, which count their requests and remember partitions."""

import copy
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages import share_acknowledge, share_fetch
from ottla.protocol.messages.share_acknowledge import AcknowledgeType, ShareAcknowledgeRequest
from ottla.protocol.messages.share_fetch import CLOSING_EPOCH, OPENING_EPOCH, ShareFetchRequest

Answer = Callable[[Any], Awaitable[Any]]
ShareRequest = ShareFetchRequest | ShareAcknowledgeRequest

_OF_A_PARTITION = {
    ErrorCode.CORRUPT_MESSAGE,
    ErrorCode.FENCED_LEADER_EPOCH,
    ErrorCode.INVALID_RECORD_STATE,
    ErrorCode.KAFKA_STORAGE_ERROR,
    ErrorCode.NOT_LEADER_OR_FOLLOWER,
    ErrorCode.TOPIC_AUTHORIZATION_FAILED,
    ErrorCode.UNKNOWN_LEADER_EPOCH,
    ErrorCode.UNKNOWN_TOPIC_ID,
    ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
}
_FINAL = (AcknowledgeType.ACCEPT, AcknowledgeType.REJECT)


class Sessions:
    """A fetch within a session names few of its partitions or none, so this follows them."""

    def __init__(self) -> None:
        self._partitions: dict[object, dict[bytes, set[int]]] = {}

    def note(self, request: ShareRequest) -> dict[bytes, set[int]]:
        """Returns the partitions that the request is about, by topic id."""
        key, epoch = (request.group_id, request.member_id), request.share_session_epoch
        if epoch in (OPENING_EPOCH, CLOSING_EPOCH):
            self._partitions.pop(key, None)
        is_fetch = isinstance(request, ShareFetchRequest) and epoch != CLOSING_EPOCH
        known = self._partitions.setdefault(key, {}) if is_fetch else {}
        for topic_id, each in _partitions_in(request):
            known.setdefault(topic_id, set()).add(each.partition_index)
        for forgotten in getattr(request, "forgotten_topics_data", ()):
            known.get(forgotten.topic_id, set()).difference_update(forgotten.partitions)
        return {topic_id: set(indexes) for topic_id, indexes in known.items() if indexes}


async def refuse(
    answer: Answer, request: ShareRequest, code: ErrorCode, struck: dict[bytes, set[int]]
) -> Any:
    """Acquires nothing, and applies no acknowledgement for the `struck` partitions.

    The rest is still served, as the client counts the request and expects its session to go on.
    """
    is_whole = code not in _OF_A_PARTITION or not struck
    rest = copy.deepcopy(request)
    if isinstance(rest, ShareFetchRequest):
        rest.max_wait_ms = rest.min_bytes = rest.max_bytes = rest.max_records = 0
        for topic_id, each in _partitions_in(rest):
            if is_whole or topic_id in struck:
                each.acknowledgement_batches = []
    else:
        rest.topics = [] if is_whole else [t for t in rest.topics if t.topic_id not in struck]
    response = await answer(rest)
    if is_whole:
        return type(response)(error_code=code)
    response.error_code, response.error_message = ErrorCode.NONE, None
    response.responses = [each for each in response.responses if each.topic_id not in struck]
    acknowledged = _acknowledged(request)
    for topic_id, indexes in struck.items():
        if isinstance(request, ShareFetchRequest):
            fetched = [
                share_fetch.PartitionData(partition_index=index, error_code=code)
                for index in sorted(indexes)
            ]
            for each in fetched:
                if (topic_id, each.partition_index) in acknowledged:
                    each.acknowledge_error_code = code
                    # Only an acknowledgement can meet this one.
                    each.error_code = 0 if code is ErrorCode.INVALID_RECORD_STATE else code
            topic: Any = share_fetch.ShareFetchableTopicResponse(partitions=fetched)
        else:
            refused = [
                share_acknowledge.PartitionData(partition_index=index, error_code=code)
                for index in sorted(indexes)
            ]
            topic = share_acknowledge.ShareAcknowledgeTopicResponse(partitions=refused)
        topic.topic_id = topic_id
        response.responses.append(topic)
    return response


async def expire_locks(answer: Answer, request: ShareRequest) -> Any:
    """As if the locks had run out just before: the records come again, and the client is told."""
    for _, each in _partitions_in(request):
        for batch in each.acknowledgement_batches:
            batch.acknowledge_types = [
                AcknowledgeType.RELEASE if kind in _FINAL else kind
                for kind in batch.acknowledge_types
            ]
    acknowledged, response = _acknowledged(request), await answer(request)
    name = "acknowledge_error_code" if isinstance(request, ShareFetchRequest) else "error_code"
    for topic in response.responses:
        for each in topic.partitions:
            if (topic.topic_id, each.partition_index) in acknowledged:
                setattr(each, name, ErrorCode.INVALID_RECORD_STATE)
    return response


def _partitions_in(request: ShareRequest) -> Iterator[tuple[bytes, Any]]:
    return ((topic.topic_id, each) for topic in request.topics for each in topic.partitions)


def _acknowledged(request: ShareRequest) -> set[tuple[bytes, int]]:
    return {
        (topic_id, each.partition_index)
        for topic_id, each in _partitions_in(request)
        if each.acknowledgement_batches
    }
