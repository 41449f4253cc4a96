"""One client's connection: requests in, handlers called, replies out in the same order."""

import logging
import socket
import struct
import time
from collections import deque
from collections.abc import Callable
from types import CoroutineType
from typing import Any, NamedTuple

from trio.lowlevel import checkpoint, wait_readable

from ottla.broker.api.api_versions import unsupported_version_reply
from ottla.broker.api.dispatch import (
    ROUTES,
    CloseConnectionError,
    Deferred,
    Handler,
    RequestContext,
)
from ottla.broker.core import Broker
from ottla.broker.log.durability import SyncFailedError
from ottla.broker.log.files import DamagedLogError
from ottla.broker.network.receiver import BadFrameError, Receiver
from ottla.broker.network.sender import Sender
from ottla.protocol import codec
from ottla.protocol.framing import parse_request_header, response_header_version
from ottla.protocol.messages.api_versions import ApiVersionsRequest
from ottla.protocol.messages.produce import ProduceRequest

logger = logging.getLogger(__name__)

_MAX_QUEUED_BYTES = 256 << 10
_MAX_DEFERRED = 64
_REQUESTS_PER_TURN = 256
_REQUEST_START = struct.Struct(">hhi")
_PRODUCE = ProduceRequest.API_KEY


class _Plan(NamedTuple):
    """Everything that serving one version of one request needs, looked up once."""

    handler: Handler
    is_flexible: bool
    decode: Callable[[memoryview, int], tuple[Any, int]]
    encode: Callable[[Any], list[Any]]
    reply_has_tags: int


_plans: dict[tuple[int, int], _Plan] = {}


def _make_plan(api_key: int, version: int) -> _Plan | None:
    """None for an ApiVersions request that is too new, which still gets an answer."""
    route = ROUTES.get(api_key)
    if route is None:
        raise BadFrameError(f"it sent a request with API key {api_key}, which is not served")
    request_class = route.request_class
    if version not in route.handlers:
        if api_key == ApiVersionsRequest.API_KEY:
            return None
        raise BadFrameError(
            f"it sent version {version} of {request_class.__name__}, "
            f"and versions {route.min_version} to {route.max_version} are served"
        )
    plan = _plans[api_key, version] = _Plan(
        route.handlers[version],
        version >= request_class.FIRST_FLEXIBLE,
        codec.decoder(request_class, version),
        codec.encoder(request_class.RESPONSE, version),
        response_header_version(request_class, version),
    )
    return plan


class Connection:
    def __init__(self, broker: Broker, sock: socket.socket, listener_name: str, host: str) -> None:
        self._broker = broker
        self._socket = sock
        self._context = RequestContext(listener_name, host)
        self._receiver = Receiver(sock, broker.settings.socket_request_max_bytes)
        self._sender = Sender(sock)
        self._deferred: deque[tuple[int, _Plan, Deferred]] = deque()
        self.idle_since: float | None = time.monotonic()
        """None while a request is being handled."""

    async def serve(self) -> None:
        """Whatever goes wrong here ends this connection and no other."""
        try:
            try:
                await self._serve()
            except (BadFrameError, CloseConnectionError, codec.MalformedError) as error:
                logger.warning("Closing the connection of %s: %s.", self._peer(), error)
            await self._settle()
            await self._sender.flush()
        except (ConnectionError, TimeoutError, FileNotFoundError) as error:
            logger.debug("Lost the connection of %s: %s.", self._peer(), error)
        except (OSError, DamagedLogError) as error:
            logger.error("Closing the connection of %s: %s.", self._peer(), error)
        except SyncFailedError:
            raise
        except Exception:
            logger.exception("Closing the connection of %s after an internal error.", self._peer())

    async def _serve(self) -> None:
        receiver, sender, deferred = self._receiver, self._sender, self._deferred
        while receiver.receive():
            handled = 0
            while (frame := receiver.next_frame()) is not None:
                self.idle_since = None
                await self._handle(frame)
                handled += 1
                if len(deferred) >= _MAX_DEFERRED:
                    await self._settle()
                if sender.queued_bytes >= _MAX_QUEUED_BYTES:
                    await self._flush()
                if handled % _REQUESTS_PER_TURN == 0:
                    await checkpoint()
            receiver.release()
            if deferred and not receiver.may_have_more:
                await self._settle()
            self.idle_since = time.monotonic()
            if sender.queued_bytes:
                await sender.flush()
            if receiver.may_have_more:
                await checkpoint()
            else:
                await wait_readable(self._socket)

    async def _handle(self, frame: memoryview) -> None:
        if len(frame) < _REQUEST_START.size:
            raise BadFrameError("it sent a request with no header")
        api_key, version, correlation_id = _REQUEST_START.unpack_from(frame)
        if self._deferred and api_key != _PRODUCE:
            await self._settle()
        plan = _plans.get((api_key, version)) or _make_plan(api_key, version)
        if plan is None:
            self._sender.add(correlation_id, 0, [unsupported_version_reply()])
            return
        context = self._context
        client_id, offset = parse_request_header(frame, plan.is_flexible)
        context.client_id, context.version = client_id or "", version
        reply: Any = plan.handler(self._broker, context, plan.decode(frame, offset)[0])
        if type(reply) is CoroutineType:
            if api_key != _PRODUCE:  # The one request that points into the buffer.
                self._receiver.release()
            try:
                if self._sender.queued_bytes:
                    await self._sender.flush()
            except BaseException:
                reply.close()
                raise
            reply = await reply
        if isinstance(reply, Deferred):
            self._deferred.append((correlation_id, plan, reply))
        elif reply is not None:
            if self._deferred:
                await self._settle()
            self._sender.add(correlation_id, plan.reply_has_tags, plan.encode(reply))

    async def _settle(self) -> None:
        while self._deferred:
            correlation_id, plan, reply = self._deferred.popleft()
            if self._sender.queued_bytes and not reply.is_ready():
                await self._sender.flush()
            response = await reply.response()
            self._sender.add(correlation_id, plan.reply_has_tags, plan.encode(response))

    async def _flush(self) -> None:
        # A client that never reads counts as idle.
        self.idle_since = time.monotonic()
        await self._sender.flush()

    def _peer(self) -> str:
        client_id = self._context.client_id
        return self._context.client_host + (f" ({client_id[:100]!r})" if client_id else "")
