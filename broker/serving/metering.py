"""Charges one request to its client's quotas.

The reply names the delay, and the connection takes nothing more until that is over (KIP-219).
"""

from collections.abc import Awaitable, Callable
from typing import Any

import trio

from ottla.broker.api.dispatch import BoundHandler, Reply, RequestContext, handled, needs_task
from ottla.broker.quotas.limits import Kind
from ottla.broker.quotas.stopwatch import Stopwatch
from ottla.broker.quotas.throttle import Throttle
from ottla.protocol.messages.fetch import FetchRequest
from ottla.protocol.messages.produce import ProduceRequest
from ottla.protocol.schema import Request, Response

_SHARE_FETCH_KEY = 78
_BYTE_QUOTAS = {
    ProduceRequest.API_KEY: Kind.PRODUCE,
    FetchRequest.API_KEY: Kind.FETCH,
    _SHARE_FETCH_KEY: Kind.FETCH,
}
_FIRST_FETCH_WITH_MAX_BYTES = 3
_FIRST_FETCH_THAT_BACKS_OFF = 8


class Meter:
    __slots__ = ("_held_ms", "_kind", "_size", "_stopwatch", "_throttle", "delay_ms")

    def __init__(self, throttle: Throttle, api_key: int, size: int, decoding_s: float) -> None:
        self._throttle = throttle
        self._kind, self._size = _BYTE_QUOTAS.get(api_key), size
        self._stopwatch = Stopwatch(decoding_s)
        self._held_ms = 0
        self.delay_ms = 0
        """Known once the handler has returned."""

    def serve(
        self, handler: BoundHandler, context: RequestContext, request: Any
    ) -> Reply | Awaitable[Reply]:
        throttle = self._throttle
        if self._kind is not Kind.FETCH:
            # First, as a failed write may end the connection.
            throttle.charge_bytes(self._kind, self._size)
            return self._timed(handler, context, request)
        delay_ms = 0 if throttle.has_fetch_turn else throttle.delay_ms(Kind.FETCH)
        if delay_ms and _is_fetch_before(_FIRST_FETCH_THAT_BACKS_OFF, context, request):
            return self._fetch_late(handler, context, request, delay_ms)
        self.delay_ms = delay_ms
        return self._fetch(handler, context, request)

    def encode(
        self, encode: Callable[[Response], list[Any]], response: Response, busy_s: float
    ) -> list[Any]:
        """`busy_s` is the request's share of what was done after its handler returned."""
        if hasattr(response, "throttle_time_ms"):
            response.throttle_time_ms = self._held_ms or self.delay_ms
        body = self._stopwatch.call(encode, response)
        if self._kind is Kind.FETCH and not self.delay_ms:
            self._throttle.charge_bytes(Kind.FETCH, sum(map(len, body)))
        self.charge_time(busy_s)
        return body

    def charge_time(self, busy_s: float = 0) -> None:
        self._throttle.charge_time(self._stopwatch.take_s() + busy_s)

    async def wait_out(self, delay_ms: int) -> None:
        await self._throttle.wait(trio.current_time() + delay_ms / 1000, self._kind)

    def _fetch(
        self, handler: BoundHandler, context: RequestContext, request: FetchRequest
    ) -> Reply | Awaitable[Reply]:
        self._throttle.has_fetch_turn = context.is_over_quota = bool(self.delay_ms)
        # Older clients do not take turns among their partitions, so a limit would starve the last.
        if not _is_fetch_before(_FIRST_FETCH_WITH_MAX_BYTES, context, request):
            request.max_bytes = min(request.max_bytes, self._throttle.max_fetch_bytes())
        return self._timed(handler, context, request)

    async def _fetch_late(
        self, handler: BoundHandler, context: RequestContext, request: FetchRequest, delay_ms: int
    ) -> Reply:
        """Clients of that age expect a late answer, and some fail on one with no partitions."""
        began = trio.current_time()
        await self.wait_out(delay_ms)
        self._held_ms = min(round((trio.current_time() - began) * 1000), delay_ms)
        return await handled(self._fetch(handler, context, request))

    def _timed(
        self, handler: BoundHandler, context: RequestContext, request: Any
    ) -> Reply | Awaitable[Reply]:
        try:
            reply = self._stopwatch.call(handler, context, request)
        finally:
            self._settle()
        return self._timed_steps(reply) if needs_task(reply) else reply

    async def _timed_steps(self, handling: Any) -> Reply:
        try:
            reply: Reply = await self._stopwatch.run(handling)
        finally:
            self._settle()
        return reply

    def _settle(self) -> None:
        self.charge_time()
        if self._kind is not Kind.FETCH:
            self.delay_ms = self._throttle.delay_ms(self._kind)


def _is_fetch_before(version: int, context: RequestContext, request: Request) -> bool:
    return context.version < version and request.API_KEY == FetchRequest.API_KEY
