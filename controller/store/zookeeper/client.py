"""A kazoo client that has one session in its life. All use of kazoo's private parts is here."""

import logging
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from kazoo.client import KazooClient
from kazoo.exceptions import AuthFailedError, ConnectionDropped
from kazoo.handlers.threading import SequentialThreadingHandler
from kazoo.protocol.serialization import SASL
from kazoo.protocol.states import KazooState
from kazoo.retry import KazooRetry

from ottla.controller.store.zookeeper.security import LoginRefusedError, ZooKeeperSecurity, log_in

# The least that a server is given to answer, when there is no other to turn to.
_LEAST_SOLE_ATTEMPT_S = 2
_MOST_WAKE_UPS = 4096


class Listener(Protocol):
    """Called on kazoo's thread, so it must not block."""

    def on_connected(self, session_id: int, timeout_s: float, asked_at: float) -> None: ...

    def on_disconnected(self) -> None: ...

    def on_ended(self, reason: str) -> None: ...


class Reply(Protocol):
    """Called on kazoo's thread, or within `send`."""

    def set(self, value: Any) -> None: ...

    def set_exception(self, error: Exception) -> None: ...


class _InlineHandler(SequentialThreadingHandler):  # type: ignore[misc]
    """Has no callback threads, so that watch events and replies keep the server's order."""

    tls: ssl.SSLContext | None = None
    attempt_s: float
    """What one server gets for each step of connecting. kazoo would give it the whole session."""

    def start(self) -> None:
        pass

    def create_connection(self, *arguments: Any, **options: Any) -> Any:
        """kazoo's own TLS reads only PEM files, and always trusts the system's authorities."""
        options["timeout"] = self.attempt_s
        sock = super().create_connection(*arguments, **options)
        if self.tls is None:
            return sock
        sock.settimeout(options["timeout"])
        host = options.get("hostname") or options["address"][0]
        return self.tls.wrap_socket(sock, server_hostname=host)

    def select(self, readers: list[Any], *others: Any) -> Any:
        # One TLS record can hold several replies, of which the socket then shows no sign.
        decrypted = [each for each in readers if isinstance(each, ssl.SSLSocket) and each.pending()]
        return (decrypted, [], []) if decrypted else super().select(readers, *others)

    def dispatch_callback(self, callback: Any) -> None:
        callback.func(*callback.args)

    def spawn(self, function: Callable[[], None]) -> threading.Thread:
        def run() -> None:
            # kazoo reports the session as lost on its way out; a traceback would add nothing.
            with suppress(Exception):
                function()

        thread = threading.Thread(target=run, name="ottla-zookeeper", daemon=True)
        thread.start()
        return thread


class OneSessionClient:
    def __init__(
        self, hosts: str, timeout_ms: int, security: ZooKeeperSecurity, listener: Listener
    ) -> None:
        self.last_failure = "no answer, or the name does not resolve"
        self._listener = listener
        self._login = security.login
        self._timeout_s = timeout_ms / 1000
        handler = self._handler = _InlineHandler()
        handler.tls = security.tls
        silent = logging.Logger("kazoo")
        silent.disabled = True
        self._kazoo = KazooClient(
            hosts,
            timeout=timeout_ms / 1000,
            handler=handler,
            connection_retry=KazooRetry(max_tries=-1, delay=0.05, max_delay=0.3),
            logger=silent,
        )
        self._kazoo.add_listener(self._on_state)
        self._kazoo_connect = self._kazoo._connection._connect
        self._kazoo._connection._connect = self._connect
        self._kazoo_fail_pending = self._kazoo._notify_pending
        self._kazoo._notify_pending = self._fail_pending

    def start(self, patience_s: float) -> None:
        self._share_out(min(patience_s, self._timeout_s))
        self._kazoo.start_async()

    def send(self, request: Any, reply: Reply) -> None:
        """Blocks if a few hundred requests are waiting to go out."""
        self._kazoo._call(request, reply)

    def drop_connection(self) -> None:
        """Makes kazoo reconnect. While it has requests to send, it never notices a dead server."""
        if (connection := self._kazoo._connection._socket) is not None:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """Ends the session. Blocks, for long if the server does not answer."""
        self._kazoo.stop()
        self._kazoo._connection.stop()
        self._kazoo.close()

    def _share_out(self, total_s: float) -> None:
        """Half of the time is enough to try every server. The rest is for noticing a dead one."""
        count = len(self._kazoo.hosts)
        share_s = total_s / 2 / max(count, 2)
        self._handler.attempt_s = share_s if count > 1 else max(share_s, _LEAST_SOLE_ATTEMPT_S)

    def _connect(self, *address: Any) -> tuple[float, float]:
        asked_at = time.monotonic()
        # A server that is starting can accept a connection and never answer it. kazoo would wait
        # for that as long as the session lasts.
        giving_up = threading.Timer(self._handler.attempt_s, self.drop_connection)
        giving_up.daemon = True
        giving_up.start()
        try:
            read_timeout_ms, connect_timeout_ms = self._kazoo_connect(*address)
        except Exception as error:
            self.last_failure = str(error).removeprefix("socket connection error: ")
            raise
        finally:
            giving_up.cancel()
        if self._login:
            self._log_in(*self._login, read_timeout_ms / 1000)
        # The server clamps the session timeout. kazoo keeps only this, two thirds of the result.
        timeout_s = read_timeout_ms * 1.5 / 1000
        self._share_out(timeout_s)
        self._listener.on_connected(self._kazoo._session_id, timeout_s, asked_at)
        return read_timeout_ms, connect_timeout_ms

    def _fail_pending(self, state: str) -> None:
        """kazoo leaves a wake-up byte for each request that it drops, until `send` blocks."""
        self._listener.on_disconnected()  # First, or retries would fill the queue as it empties.
        self._kazoo_fail_pending(state)
        if (wake_ups := self._kazoo._connection._read_sock) is not None:
            with suppress(OSError):
                count = len(wake_ups.recv(_MOST_WAKE_UPS, socket.MSG_PEEK | socket.MSG_DONTWAIT))
                if (stale := count - len(self._kazoo._queue)) > 0:
                    wake_ups.recv(stale)

    def _log_in(self, user: str, password: str, timeout_s: float) -> None:
        connection = self._kazoo._connection

        def exchange(message: bytes) -> bytes:
            connection._submit(SASL(message), timeout_s, 1)
            header, buffer, offset = connection._read_header(timeout_s)
            if header.err:
                raise LoginRefusedError
            return bytes(SASL.deserialize(buffer, offset)[0] or b"")

        try:
            log_in(exchange, user, password)
        except (LoginRefusedError, ConnectionDropped):  # It may just hang up on a wrong password.
            self._listener.on_ended(f"it refused the login of {user!r}")
            raise AuthFailedError from None

    def _on_state(self, state: str) -> None:
        if state == KazooState.LOST:
            # Otherwise kazoo opens a new session, and sends the old one's requests in it.
            self._kazoo._stopped.set()
            self._listener.on_ended("the server ended it")
