"""One client's socket: bytes in and frames out to its chain, and the chain's replies back.

It reads when the loop says that the socket is ready, and sends when that turn ends. Whatever goes
wrong here ends this connection and no other.
"""

import logging
import socket
from collections.abc import Callable
from selectors import EVENT_READ, EVENT_WRITE
from time import perf_counter

import trio

from ottla.broker.api.dispatch import CloseConnectionError
from ottla.broker.log.files import DamagedLogError
from ottla.broker.platform.scheduler import Timer
from ottla.broker.serving.chain import Chain
from ottla.broker.serving.client import Client
from ottla.broker.serving.loop import Loop
from ottla.broker.serving.memory import ORDINARY_BYTES
from ottla.broker.serving.sender import Sender
from ottla.broker.serving.services import Services
from ottla.broker.transport.receiver import SMALL_BYTES, BadFrameError, Receiver
from ottla.broker.transport.streams import PlainStream, Stream
from ottla.protocol import codec
from ottla.protocol.security.errors import AuthenticationError

logger = logging.getLogger(__name__)

_MAX_QUEUED_BYTES = 256 << 10
_SLICE_S = 0.001
_SLICES_IN_A_ROW = 8
# A connection that has to wait for memory gives its buffer back, if that takes no larger a copy.
_MOST_COPIED_BYTES = 16 * SMALL_BYTES


class _HungUpError(Exception):
    pass


class Connection:
    def __init__(
        self,
        services: Services,
        loop: Loop,
        sock: socket.socket,
        listener_name: str,
        host: str,
        on_closed: "Callable[[Connection], None]",
    ) -> None:
        self._services, self._loop, self._soon = services, loop, services.scheduler.soon
        self._socket, self._on_closed = sock, on_closed
        self.client = client = Client(services, listener_name, host, self.close, self._evict)
        self._stream: Stream = PlainStream(sock)
        if client.security and client.security.tls:
            from ottla.broker.transport.tls import TlsStream

            self._stream = TlsStream(sock, client.security.tls, None, loop.buffers)
        self._receiver = Receiver(self._stream, *client.frame_limit, loop.buffers)
        self._sender = Sender(self._stream, client.reply_claim)
        self._chain = Chain(services, client, self._sender, self._on_progress)
        self._has_login = client.context.login is not None
        self._events = self._backlog_slices = 0
        self._is_scheduled = False
        """`_end_turn` is to come. Until then the buffer is not touched: appends point into it."""
        self._is_ending = self._is_shaking_hands = self.is_closed = False
        self._login_timer: Timer | None = None
        self._login_failure: str | None = None
        self.idle_checks = 0
        """How many of the regular checks have found it idle since anything last happened."""

    @property
    def is_idle(self) -> bool:
        """A client that does not read its replies, or finish its request, counts as idle."""
        return self._events == EVENT_WRITE or not self._chain.is_busy

    def start(self) -> None:
        if self.client.security:
            limit_s = self._services.settings.current.connections_max_login_ms / 1000
            deadline = trio.current_time() + limit_s
            self._login_timer = self._services.scheduler.call_at(deadline, self._check_logged_in)
            if self.client.security.tls:
                self._is_shaking_hands = True
                self._chain.hold_for(self._shake_hands())
                return
        self._watch(EVENT_READ)

    def close(self) -> None:
        if self.is_closed:
            return
        self._watch(0)
        self._loop.forget(self._socket)
        self.is_closed = self._is_scheduled = True
        for part in (self._chain, self._receiver, self._sender, self._stream):
            part.close()
        for claim in self.client.claims:
            claim.release()
        if self._login_timer:
            self._login_timer.cancel()
        context = self.client.context
        if cause := (context.login and context.login.cause) or self._login_failure:
            message = "Failed login of %s on %s: %s."
            logger.warning(message, self.client, context.listener_name, cause)
        self._on_closed(self)

    def _on_ready(self) -> int:
        if self._is_scheduled:
            return 0
        self._is_scheduled, count = True, 0
        if self._events == EVENT_READ:
            count = self._take_in() if self._chain.is_open else self._look_for_hang_up()
        # After the handlers, so that it follows what they left for the turn's end.
        self._soon(self._end_turn)
        return count

    def _on_progress(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            self._soon(self._end_turn)

    def _take_in(self) -> int:
        """Gives the chain the frames that are here, after one read if none is."""
        receiver, chain, claim = self._receiver, self._chain, self.client.frame_claim
        count = 0
        arrived: memoryview | int | None
        try:
            if self._has_login:
                receiver.limit(*self.client.frame_limit)
            if receiver.held_bytes or receiver.footprint:
                arrived = self._receive_more()
            else:
                arrived = receiver.receive_afresh(not claim.budget.is_tight)
            if isinstance(arrived, memoryview):
                if not chain.take(arrived):
                    receiver.put_back(arrived)
                return len(arrived)
            if arrived is None:
                raise _HungUpError
            count = arrived
            if receiver.footprint:
                claim.hold_anyway(max(claim.size, receiver.footprint))
                claim.note_progress(count)
            self._take_frames()
        except Exception as error:
            chain.fail(error)
        return count

    def _receive_more(self) -> int | None:
        receiver = self._receiver
        if receiver.may_hold_frame:
            return 0
        is_granted = receiver.needed > SMALL_BYTES and self._claim_frame()
        if not self._chain.is_open:
            return 0
        return receiver.receive(is_granted, not self.client.frame_claim.budget.is_tight)

    def _claim_frame(self) -> bool:
        """Whether there is memory for the large frame that has begun. If need be, waits for it."""
        receiver, claim = self._receiver, self.client.frame_claim
        needed, is_under_way = receiver.needed, receiver.held_bytes >= SMALL_BYTES
        # A size that is only announced gets no memory, and keeps nobody waiting for any.
        is_granted = (is_under_way or needed <= ORDINARY_BYTES) and claim.try_hold(needed)
        if is_under_way and not is_granted:
            receiver.release(_MOST_COPIED_BYTES)
            receiver.may_have_more = True
            self._chain.hold_for(claim.hold(needed), borrows_frame=True)
        return is_granted

    def _take_frames(self) -> None:
        receiver, chain, slice_end = self._receiver, self._chain, None
        while chain.is_open and (frame := receiver.next_frame()) is not None:
            if not chain.take(frame):
                return receiver.put_back(frame)
            if not receiver.held_bytes or self._sender.queued_bytes >= _MAX_QUEUED_BYTES:
                break
            slice_end = slice_end or perf_counter() + _SLICE_S
            if perf_counter() > slice_end:
                break
        return None

    def _end_turn(self) -> None:
        """Sends the replies that are ready, and then takes in more or waits for the socket."""
        if self.is_closed:
            return
        receiver, chain = self._receiver, self._chain
        self.idle_checks = 0
        try:
            if not self._is_ending:
                chain.collect()
        except Exception as error:
            self._begin_ending(error)
        try:
            is_sent = self._sender.flush()
        except Exception as error:
            self._report(error)
            self.close()
            return
        if is_sent and self._is_ending:
            self.close()
            return
        has_more = receiver.may_have_more or (receiver.held_bytes and receiver.may_hold_frame)
        if has_more and is_sent and chain.is_open:
            self._work_off_backlog()
            return
        self._is_scheduled = False
        if (receiver.footprint or self.client.frame_claim.size) and not chain.borrows_frame:
            self._release_buffer()
        if not is_sent:
            self._watch(EVENT_WRITE)
        elif self._events != EVENT_READ:
            self._watch(EVENT_READ if chain.is_open else 0)
            if not chain.is_open:
                self._stop_waiting_if_hung_up()

    def _work_off_backlog(self) -> None:
        """Turns can follow each other without a pause, so this gives way to tasks now and then."""
        self._backlog_slices += 1
        if self._backlog_slices % _SLICES_IN_A_ROW:
            self._take_in()
            self._soon(self._end_turn)
        else:
            self._services.scheduler.call_at(trio.current_time(), self._end_turn)

    def _release_buffer(self) -> None:
        receiver, claim = self._receiver, self.client.frame_claim
        receiver.release()
        granted_for_next_frame = min(claim.size, receiver.needed) if receiver.footprint else 0
        claim.hold_anyway(max(receiver.footprint, granted_for_next_frame))

    def _look_for_hang_up(self) -> int:
        """What else has come stays in the socket, until the chain is open again."""
        self._watch(0)
        self.client.context.has_hung_up |= self._has_read_all()
        return 0

    def _has_read_all(self) -> bool:
        self._receiver.may_have_more = True  # To look, TLS has to take bytes from the socket.
        return self._stream.has_ended()

    def _on_hang_up(self) -> None:
        self.client.context.has_hung_up = True
        self._on_progress()

    def _stop_waiting_if_hung_up(self) -> None:
        """Requests that came before the hang-up are still served, such as a LeaveGroup."""
        if not self.client.context.has_hung_up:
            self._loop.watch_for_hang_up(self._socket, self._on_hang_up)
            return
        self._chain.hurry()
        receiver = self._receiver
        has_more = bool(receiver.held_bytes and receiver.may_hold_frame) or not self._has_read_all()
        if self._chain.waits_in_vain(has_more):
            self.close()

    def _watch(self, events: int) -> None:
        if events != self._events and not self.is_closed:
            self._loop.watch(self._socket, self._events, events, self._on_ready)
            self._events = events

    async def _shake_hands(self) -> None:
        from ottla.broker.transport.tls import TlsError, TlsStream

        stream, security = self._stream, self.client.security
        assert security is not None and isinstance(stream, TlsStream)
        try:
            await stream.shake_hands()
        except TlsError as error:
            raise AuthenticationError(f"TLS failed, as {error}") from None
        certificate = stream.session.getpeercert(binary_form=True)
        if security.principal_rules and certificate:
            self.client.identify(security.principal_rules.user_of(certificate))
        self._is_shaking_hands, self._receiver.may_have_more = False, True

    def _check_logged_in(self) -> None:
        login = self.client.context.login
        if self._is_shaking_hands or (login is not None and login.user is None):
            late = "it did not finish within connections.max.login.ms"
            self._login_failure = self._login_failure or late
            self.close()

    def _begin_ending(self, error: Exception) -> None:
        """It closes once what it has to send is sent."""
        login = self.client.context.login
        is_first_failure = self._login_failure is None and isinstance(error, AuthenticationError)
        self._report(error)
        if is_first_failure and not (login and login.cause):  # A login has its own delay.
            delay_ms = self._services.settings.current.connection_failed_authentication_delay_ms
            self._chain.hold_for(trio.sleep(delay_ms / 1000))
        else:
            self._chain.close()
            self._is_ending = True

    def _report(self, error: Exception) -> None:
        closing = "Closing the connection of %s: %s."
        if isinstance(error, AuthenticationError):
            self._login_failure = self._login_failure or str(error)
        elif isinstance(error, codec.TooManyEntriesError):
            limit = f"{error}, as max.request.entries is {self.client.max_entries}"
            logger.warning(closing, self.client, limit)
        elif isinstance(error, BadFrameError | CloseConnectionError | codec.MalformedError):
            logger.warning(closing, self.client, error)
        elif isinstance(error, ConnectionError | TimeoutError | FileNotFoundError):
            logger.debug("Lost the connection of %s: %s.", self.client, error)
        elif isinstance(error, OSError | DamagedLogError):
            logger.error(closing, self.client, error)
        elif not isinstance(error, _HungUpError):
            logger.error(closing, self.client, "an internal error", exc_info=error)
        error.__traceback__ = None  # It would keep the frames' buffers until a garbage collection.

    def _evict(self, setting_name: str) -> None:
        reason = f"it holds memory that others need, and {setting_name} is used up"
        logger.warning("Closing the connection of %s: %s.", self.client, reason)
        self.close()
