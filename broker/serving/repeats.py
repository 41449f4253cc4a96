"""Keeps a small request from having one large answer repeated without end."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ottla.broker.api.dispatch import BoundHandler, CloseConnectionError, RequestContext
from ottla.protocol.schema import Request

MAX_REPEATS = 32


def _offset_keys(request: Any) -> list[Hashable]:
    """Older versions name one group in the request itself."""
    return [group.group_id for group in request.groups] + [
        (group.group_id, topic.name, getattr(topic, "topic_id", None), index)
        for group in request.groups or [request]
        for topic in group.topics or ()
        for index in topic.partition_indexes
    ]


# The requests that answer each mention, with something whose size does not depend on the request.
_SUBJECTS: dict[str, Callable[[Any], Sequence[Hashable]]] = {
    "ConsumerGroupDescribeRequest": lambda request: request.group_ids,
    "DescribeConfigsRequest": lambda request: [
        (each.resource_type, each.resource_name) for each in request.resources
    ],
    "ShareGroupDescribeRequest": lambda request: request.group_ids,
    "StreamsGroupDescribeRequest": lambda request: request.group_ids,
    "DescribeGroupsRequest": lambda request: request.groups,
    "DescribeProducersRequest": lambda request: [
        (topic.name, index) for topic in request.topics for index in topic.partition_indexes
    ],
    "DescribeShareGroupOffsetsRequest": lambda request: [g.group_id for g in request.groups],
    "DescribeTransactionsRequest": lambda request: request.transactional_ids,
    "OffsetFetchRequest": _offset_keys,
}


def refusing_repeats(handler: BoundHandler, request_class: type[Request]) -> BoundHandler:
    subjects_of = _SUBJECTS.get(request_class.__name__)
    if subjects_of is None:
        return handler

    def check(context: RequestContext, request: Any) -> Any:
        subjects = subjects_of(request)
        if (repeats := len(subjects) - len(set(subjects))) > MAX_REPEATS:
            raise CloseConnectionError(
                f"its {request_class.__name__} repeats itself {repeats} times, "
                f"and the limit is {MAX_REPEATS}"
            )
        return handler(context, request)

    return check
