"""Stands before each handler of a broker that the kit started: notes requests, applies faults."""

import copy
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import trio

from ottla.broker.api.dispatch import (
    BoundHandler,
    CloseConnectionError,
    RequestContext,
    response_of,
)
from ottla.broker.core import Broker
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.fetch import FetchRequest, FetchResponse
from ottla.protocol.messages.metadata import MetadataRequest
from ottla.protocol.refusals import refusal, results_of, struct_arrays
from ottla.protocol.schema import Struct
from ottla.testing import _shares
from ottla.testing._client import CLIENT_ID
from ottla.testing._faults import Rule, Rules
from ottla.testing._journal import JournalWriter, Request, plain
from ottla.testing._sweep.strikes import Striker
from ottla.testing._sweep.stuck_producers import StuckProducers
from ottla.testing._sweep.trap import STRUCK, Trap

_NOT_CLIENTS = re.compile(
    rf"{CLIENT_ID}|ottla-schema-registry"
    r"|broker-\d+(-fetcher|-cleaner|-transactions|-share-state|-dead-letters)?"
)
_TOPIC_RESOURCE = 2
_NO_SESSION = -1


class Interceptor:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._rules = Rules(folder)
        self._striker = Striker()
        self._share_sessions = _shares.Sessions()
        self._stuck_producers: StuckProducers | None = None
        self._journal = JournalWriter(folder)

    def __call__(self, broker: Broker, handler: BoundHandler) -> BoundHandler:
        return functools.partial(self._intercept, handler, broker)

    def _intercept(
        self, handler: BoundHandler, broker: Broker, context: RequestContext, request: Any
    ) -> Any:
        if _NOT_CLIENTS.fullmatch(context.client_id):
            return handler(context, request)
        if self._striker.awaits_kill:
            return trio.sleep_forever()
        api, version = type(request).__name__.removesuffix("Request"), context.version
        topics = list(dict.fromkeys(_topics_in(broker, request, version)))
        shared = {}
        if isinstance(request, _shares.ShareRequest):
            shared, by_id = self._share_sessions.note(request), broker.metadata.topics_by_id
            topics = [by_id[topic_id].name for topic_id in shared if topic_id in by_id]
        fields = plain(request, version)
        noted = Request(api, version, context.client_id, broker.node_id, topics, fields, False)
        answer = functools.partial(_answer, handler, context)
        trap = Trap.find(self._folder)
        if trap and (self._stuck_producers is None or self._stuck_producers.trap != trap):
            self._stuck_producers = StuckProducers(broker, trap)
        if self._stuck_producers:
            self._stuck_producers.note(context, noted)
        if trap and self._striker.is_due(trap, noted):
            trap.write_note(STRUCK, self._journal.append(noted._replace(faulted=True)))
            return self._striker.strike(trap, answer, broker, request, version)
        rules = [
            rule
            for rule in self._rules.read()
            if rule.api == api
            and rule.client in (None, context.client_id)
            and rule.broker in (None, broker.node_id)
            and not self._rules.is_spent(rule)
        ]
        # A fetch within a session names no partitions, so the client is made to leave it.
        ends_session = (
            bool(rules) and isinstance(request, FetchRequest) and request.session_epoch > 0
        )
        named = [*broker.metadata.topics] if _asks_for_all(request, version) else topics
        matching = (rule for rule in rules if not ends_session and rule.topic in (None, *named))
        rule = next(filter(self._rules.claim, matching), None)
        self._journal.append(noted._replace(faulted=bool(rule)))
        if ends_session:
            return FetchResponse(error_code=ErrorCode.FETCH_SESSION_ID_NOT_FOUND)
        if rules and isinstance(request, FetchRequest):
            request.session_epoch = _NO_SESSION
        if rule is None:
            return handler(context, request)
        return _strike(rule, answer, broker, request, version, shared)


async def _answer(handler: BoundHandler, context: RequestContext, request: Any) -> Any:
    return await response_of(handler(context, request), context)


async def _strike(
    rule: Rule,
    answer: Any,
    broker: Broker,
    request: Any,
    version: int,
    shared: dict[bytes, set[int]],
) -> Any:
    """`shared` are the partitions that a request of a share session is about."""
    await trio.sleep(rule.delay_s)
    if rule.lose_reply:
        await answer(request)
    # Kafka closes the connection when a write that has no reply fails.
    if rule.drop or rule.lose_reply or (rule.error_code and getattr(request, "acks", None) == 0):
        raise CloseConnectionError("a test injected that fault")
    if not rule.error_code:
        return await answer(request)
    code = ErrorCode(rule.error_code)
    if isinstance(request, MetadataRequest):
        response = await answer(request)
        for topic in response.topics:
            if rule.topic in (None, topic.name):
                topic.error_code, topic.partitions = code, []
        return response
    if isinstance(request, _shares.ShareRequest):
        if named := broker.metadata.topics.get(rule.topic or ""):
            shared = {
                topic_id: own for topic_id, own in shared.items() if topic_id == named.topic_id
            }
        return await _shares.refuse(answer, request, code, shared)
    struck, spared = _split(broker, request, version, rule.topic)
    refused, results = refusal(struck, version, code), results_of(request.RESPONSE, version)
    if spared is None or results is None or not getattr(refused, results.name):
        return refused
    response = await answer(spared)
    getattr(response, results.name).extend(getattr(refused, results.name))
    return response


def _split(broker: Broker, request: Any, version: int, topic: str | None) -> tuple[Any, Any]:
    """Into the part that is about the topic, and the rest if there is any."""
    arrays = struct_arrays(type(request), version)
    if topic is None or not arrays:
        return request, None
    name, struck, spared = arrays[0].name, copy.copy(request), copy.copy(request)
    setattr(struck, name, [])
    setattr(spared, name, [])
    for entry in getattr(request, name) or ():
        part = struck if topic in _topics_in(broker, entry, version) else spared
        getattr(part, name).append(entry)
    return (struck, spared) if getattr(struck, name) and getattr(spared, name) else (request, None)


def _asks_for_all(request: Any, version: int) -> bool:
    return isinstance(request, MetadataRequest) and (
        request.topics is None or (version == 0 and not request.topics)
    )


def _topics_in(broker: Broker, struct: Struct, version: int) -> Iterator[str]:
    is_topic = "Topic" in type(struct).__name__ and "Config" not in type(struct).__name__
    for row in struct.FIELDS:
        value = getattr(struct, row.name)
        if not value or not row.exists_in(version) or row.name == "forgotten_topics_data":
            continue
        if row.name in ("topic", "topic_name") or (row.name == "name" and is_topic):
            yield value
        elif row.name == "topic_id" and value in broker.metadata.topics_by_id:
            yield broker.metadata.topics_by_id[value].name
        elif row.name in ("topic_names", "subscribed_topic_names", "source_topics"):
            yield from value
        elif row.name == "resource_type" and value == _TOPIC_RESOURCE:
            yield getattr(struct, "resource_name")  # noqa: B009
        elif not isinstance(row.kind, str):
            for entry in value if row.is_array else [value]:
                yield from _topics_in(broker, entry, version)
