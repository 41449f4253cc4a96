"""The one way from a frame to its reply: login, decoding, quotas, ACLs, the handler, metrics.

Replies leave in the order of their requests. A write may start while earlier writes wait to be
confirmed. Any other request starts only after every earlier one has its reply. No socket is here.
"""

import struct
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from time import perf_counter
from types import CoroutineType
from typing import Any, Protocol

import trio

from ottla.broker.api.dispatch import BoundHandler, PendingReply, Reply, handled
from ottla.broker.log.files import SyncFailedError
from ottla.broker.quotas.throttle import Throttle
from ottla.broker.serving.client import CLIENT_ID_POSITION, Client
from ottla.broker.serving.metering import Meter
from ottla.broker.serving.plans import Plan
from ottla.broker.serving.services import Services
from ottla.broker.transport.receiver import SMALL_BYTES, BadFrameError
from ottla.protocol.errors import KafkaError
from ottla.protocol.schema import Response
from ottla.protocol.security.errors import AuthenticationError

_MAX_WAITING_WRITES = 64
_MAX_WAITING_ENTRIES = 16_384
# About what an entry takes once it is decoded, with its part of the reply.
_BYTES_PER_ENTRY = 512
_FEW_ENTRIES = SMALL_BYTES // _BYTES_PER_ENTRY
_ENTRIES_PER_TURN = 2000
_read_request_start = struct.Struct(">hhi").unpack_from

_Exchange = tuple[int, Plan, float, Meter | None]
"""A request's correlation id, its plan, when it began, and its meter if a quota binds it."""


class Outbox(Protocol):
    def add(self, correlation_id: int, has_tags: int, body: list[Any]) -> None: ...

    def add_raw(self, message: bytes) -> None: ...


class Chain:
    """One connection's requests. Call `collect` after `take`, and after each `on_progress`."""

    def __init__(
        self, services: Services, client: Client, outbox: Outbox, on_progress: Callable[[], None]
    ) -> None:
        self._services = services
        self._plans, self._quotas = services.plans, services.quotas
        self._client, self._context = client, client.context
        self._outbox, self._on_progress = outbox, on_progress
        self._throttle = Throttle(services.quotas, on_progress)
        self._waiting: deque[tuple[PendingReply, _Exchange]] = deque()
        self._waiting_entries = 0
        self._must_drain = False
        """It takes no frame until all of the waiting replies are finished."""
        self._is_handling = self._holds_memory = False
        self._tasks: dict[trio.CancelScope, bool] = {}
        """Those that hold the chain up, and whether each points into a frame."""
        self._failure: Exception | None = None
        self.is_open = True
        """Whether it takes another frame now."""

    @property
    def is_busy(self) -> bool:
        """Waiting for memory, or for a quota, does not count."""
        return bool(self._waiting) or self._is_handling

    @property
    def borrows_frame(self) -> bool:
        """If not, a frame that was taken may be overwritten once its turn has ended."""
        return any(self._tasks.values())

    def take(self, frame: memoryview) -> bool:
        """False if that frame has to be offered again, once the chain is open."""
        began, client, context = perf_counter(), self._client, self._context
        if context.login is not None:
            if context.login.is_raw:
                self.hold_for(self._answer_raw_login(bytes(frame)))
                return True
            client.check_login(int.from_bytes(frame[:2]))
        try:
            api_key, version, correlation_id = _read_request_start(frame)
        except struct.error:
            raise BadFrameError("it sent a request with no header") from None
        plan = self._plans[api_key, version]
        if self._waiting and not plan.is_write:
            self._must_drain, self.is_open = True, False
            return False
        known, offset = client.known_headers[plan.is_flexible]
        if not known or frame[CLIENT_ID_POSITION:offset] != known:
            offset = client.read_header(frame, api_key, plan.is_flexible)
        context.version, context.is_over_quota = version, False

        request, room = plan.decode(frame, offset, client.max_entries)
        handler, meter = plan.handler, None
        if self._quotas.are_set and self._is_metered(api_key):
            meter = Meter(self._throttle, api_key, len(frame), perf_counter() - began)
            handler = partial(meter.serve, handler)
        if (entries := client.max_entries - room) > _FEW_ENTRIES:
            if not client.decoded_claim.try_hold(entries * _BYTES_PER_ENTRY):
                # It waits as bytes, which take far less.
                self.hold_for(client.decoded_claim.hold(entries * _BYTES_PER_ENTRY))
                return False
            self._holds_memory = True
            self._waiting_entries += entries
            if self._waiting_entries > _MAX_WAITING_ENTRIES:
                self._must_drain, self.is_open = True, False
            if entries > _ENTRIES_PER_TURN:
                handler = partial(_in_own_turn, handler)

        reply: Any = handler(context, request)
        exchange = correlation_id, plan, began, meter
        if type(reply) is CoroutineType:
            self.hold_for(self._accept_when_handled(reply, exchange), plan.is_write)
        else:
            self._accept(reply, exchange)
        if self._holds_memory and (self.is_open or (plan.is_write and not self._tasks)):
            self._release_memory()
        return True

    def collect(self) -> None:
        """Moves finished replies to the outbox. Raises what ends the connection, after those."""
        waiting = self._waiting
        while waiting and waiting[0][0].is_done:
            reply, exchange = waiting.popleft()
            if reply.error is not None:
                raise reply.error
            self._send(reply.response, exchange, reply.busy_s)
        if not waiting:
            self._must_drain, self._waiting_entries = False, 0
        if not (self.is_open or self._tasks or self._must_drain):
            if self._failure is None:
                self.is_open = True
                if self._holds_memory:
                    self._release_memory()
            elif not waiting:
                raise self._failure

    def fail(self, error: Exception) -> None:
        """Ends the connection, once the requests that it has taken are answered."""
        self._failure, self.is_open = self._failure or error, False

    def hurry(self) -> None:
        """The client has hung up, so there is no use in waiting for news to tell it."""
        for reply, _ in list(self._waiting):
            reply.hurry()
        if self._context.awaited:
            self._context.awaited.hurry()

    def waits_in_vain(self, has_more: bool) -> bool:
        """For a client that has hung up. What it wrote must be stored, at its quota's pace."""
        throttle = self._throttle
        is_over = throttle.is_waiting_to_fetch or (throttle.is_waiting and not has_more)
        return is_over and not self._waiting

    def close(self) -> None:
        self.hurry()
        self._waiting.clear()
        self._failure, self.is_open = None, False
        for scope in self._tasks:
            scope.cancel()
        for closer in list(self._context.closers):
            closer()

    def hold_for(self, work: Awaitable[object], borrows_frame: bool = False) -> None:
        """Runs it in a task, and takes no frame meanwhile."""
        scope = trio.CancelScope()
        self._tasks[scope], self.is_open = borrows_frame, False
        self._services.nursery.start_soon(self._run, work, scope)

    async def _run(self, work: Awaitable[object], scope: trio.CancelScope) -> None:
        with scope:
            try:
                await work
                self._client.review()
            except SyncFailedError:
                raise
            except Exception as error:
                self.fail(error)
        # Not at once: an append that it has queued reads from the frame at the turn's end.
        self._services.scheduler.soon(partial(self._on_task_ended, scope))

    def _on_task_ended(self, scope: trio.CancelScope) -> None:
        del self._tasks[scope]
        self._on_progress()

    def _release_memory(self) -> None:
        """That of a large decoded request, once it is answered or its batches are queued."""
        self._holds_memory = False
        self._client.decoded_claim.release()

    def _is_metered(self, api_key: int) -> bool:
        is_bound = self._throttle.binds(self._context.principal, self._context.client_id)
        return is_bound and not self._client.is_exempt_from_quotas(api_key)

    async def _accept_when_handled(self, handling: Awaitable[Reply], exchange: _Exchange) -> None:
        self._is_handling = True
        try:
            self._accept(await handling, exchange)
        finally:
            self._is_handling = False

    def _accept(self, reply: Reply, exchange: _Exchange) -> None:
        _, plan, _, meter = exchange
        waiting = self._waiting
        if isinstance(reply, PendingReply):
            reply.on_done = self._on_progress
            waiting.append((reply, exchange))
            if not plan.is_write or len(waiting) >= _MAX_WAITING_WRITES:
                self._must_drain, self.is_open = True, False
        elif waiting:
            finished = PendingReply()
            finished.finish(reply)
            self._accept(finished, exchange)
            return
        else:
            self._send(reply, exchange, 0)
        if meter is not None and meter.delay_ms:
            self.hold_for(meter.wait_out(meter.delay_ms))

    def _send(self, response: Response | None, exchange: _Exchange, busy_s: float) -> None:
        correlation_id, plan, began, meter = exchange
        if response is not None:
            body = meter.encode(plan.encode, response, busy_s) if meter else plan.encode(response)
            self._outbox.add(correlation_id, plan.reply_has_tags, body)
        elif meter:
            meter.charge_time(busy_s)
        plan.latencies.add_since(began)

    async def _answer_raw_login(self, message: bytes) -> None:
        assert self._context.login is not None
        try:
            self._outbox.add_raw(await self._context.login.answer(message))
        except KafkaError as error:
            # There is no way to say so but to close the connection.
            raise AuthenticationError(str(error)) from None


async def _in_own_turn(handler: BoundHandler, *arguments: Any) -> Reply:
    """Decoding it took long enough for one turn."""
    await trio.lowlevel.checkpoint()
    return await handled(handler(*arguments))
