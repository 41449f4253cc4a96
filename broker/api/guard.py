"""Stands before each handler while there is an authorizer, and enforces what the API needs."""

import copy
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

from ottla.broker.api.dispatch import (
    CloseConnectionError,
    Deferred,
    Handler,
    Reply,
    RequestContext,
)
from ottla.broker.api.needs import Each, Need, Whole
from ottla.broker.security.access import CLUSTER, GROUP, REFUSALS, TOPIC, UNRESTRICTED, Access
from ottla.protocol.errors import ErrorCode
from ottla.protocol.refusals import refusal, refused_entries, results_of
from ottla.protocol.schema import ZERO_ID, Response
from ottla.protocol.security.acls import CLUSTER_NAME, Operation

if TYPE_CHECKING:
    from ottla.broker.core import Broker

_CONFIG_RESOURCES = {2: TOPIC, 32: GROUP}


def guarded(handler: Handler, needs: Sequence[Need]) -> Handler:
    wholes = [need for need in needs if isinstance(need, Whole)]
    each = next((need for need in needs if isinstance(need, Each)), None)

    def guard(broker: "Broker", context: RequestContext, request: Any) -> Reply | Awaitable[Reply]:
        access = context.access
        if access is UNRESTRICTED:
            return handler(broker, context, request)
        for need in wholes:
            name = need.resource(request)
            if name is None or _is_waived(access, need.or_on_cluster):
                continue
            if not access.grants(need.operation, need.resource_type, name):
                code = REFUSALS[need.resource_type]
                _require_reply(request, code)
                return (
                    need.refuse(request) if need.refuse else refusal(request, context.version, code)
                )
        if each is None or _is_waived(access, each.or_on_cluster):
            return handler(broker, context, request)
        return _serve_in_part(handler, each, broker, context, request)

    return guard if wholes or each else handler


def _is_waived(access: Access, on_cluster: Operation | None) -> bool:
    return on_cluster is not None and access.allows(on_cluster, CLUSTER)


def _require_reply(request: Any, code: ErrorCode) -> None:
    if getattr(request, "acks", None) == 0:
        raise CloseConnectionError(f"its write with acks=0 failed with {code.name}")


def _serve_in_part(
    handler: Handler, need: Each, broker: "Broker", context: RequestContext, request: Any
) -> Reply | Awaitable[Reply]:
    entries, version = getattr(request, need.array), context.version
    codes = [_verdict(broker, context.access, need, entry) for entry in entries]
    if not any(codes):
        return handler(broker, context, request)
    refused = [(entry, code) for entry, code in zip(entries, codes, strict=True) if code]
    allowed = copy.copy(request)
    setattr(allowed, need.array, [e for e, code in zip(entries, codes, strict=True) if not code])

    def complete(response: Response) -> Response:
        if not getattr(response, "error_code", 0):
            results = results_of(request.RESPONSE, version)
            assert results is not None
            getattr(response, results.name).extend(refused_entries(results, refused, version))
        return response

    async def serve() -> Reply:
        reply = handler(broker, context, allowed)
        if isinstance(reply, Awaitable):
            reply = await reply
        _require_reply(request, refused[0][1])
        if isinstance(reply, Deferred):
            return _Completed(reply, complete)
        return reply and complete(reply)

    return serve()


def _verdict(broker: "Broker", access: Access, need: Each, entry: Any) -> ErrorCode:
    kind = need.resource_type
    if kind is None:
        kind = _CONFIG_RESOURCES.get(entry.resource_type, CLUSTER)
        name = CLUSTER_NAME if kind is CLUSTER else entry.resource_name
    elif isinstance(entry, str):
        name = entry
    elif (topic_id := getattr(entry, "topic_id", ZERO_ID)) != ZERO_ID:
        # Not left to the handler, which may hear of the topic while it waits.
        if (topic := broker.metadata.topics_by_id.get(topic_id)) is None:
            return ErrorCode.UNKNOWN_TOPIC_ID
        name = topic.name
    else:
        name = entry.name if hasattr(entry, "name") else entry.topic
    return ErrorCode.NONE if access.grants(need.operation, kind, name) else REFUSALS[kind]


class _Completed(Deferred):
    __slots__ = ("_complete", "_reply")

    def __init__(self, reply: Deferred, complete: Callable[[Response], Response]) -> None:
        self._reply = reply
        self._complete = complete

    def is_ready(self) -> bool:
        return self._reply.is_ready()

    async def response(self) -> Response:
        return self._complete(await self._reply.response())
