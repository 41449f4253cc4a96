"""Accepts connections within their limits, and closes those that are idle."""

import errno
import gc
import logging
import math
import socket
from contextlib import suppress

import trio

from ottla.broker.platform.limits import warn_of_limit
from ottla.broker.serving.census import Census
from ottla.broker.serving.connection import Connection
from ottla.broker.serving.loop import Loop
from ottla.broker.serving.services import Services

logger = logging.getLogger(__name__)

_RETRY_S = 0.1
_MAX_IDLE_CHECK_S = 30
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
# Requests in flight are not garbage, so the collector does not start for as many objects as theirs.
_OBJECTS_PER_REQUEST = 32
_MOST_UNCOLLECTED_OBJECTS = 50_000
_USUAL_COLLECTION_THRESHOLD = gc.get_threshold()[0]


class Connections:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._loop = Loop(services.scheduler)
        self._census = Census()
        self._open: dict[Connection, str | None] = {}
        """With the host that each is counted against, unless it came beyond a limit."""
        self._on_trial: list[Connection] = []

    async def serve(self, listening: dict[str, socket.socket]) -> None:
        """The sockets are by their listeners' names."""
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._loop.run)
                nursery.start_soon(self._close_idle_regularly)
                for name, sock in listening.items():
                    nursery.start_soon(self._accept_all, name, sock)
        finally:
            for connection in list(self._open):
                connection.close()
            self._loop.close()

    def add(self, sock: socket.socket, listener_name: str, host: str) -> Connection | None:
        """None if it is refused."""
        settings = self._services.settings.current
        exceeded_limit = self._census.exceeded_limit(host, settings)
        if exceeded_limit and listener_name != settings.inter_broker_listener_name:
            warn_of_limit(f"a connection of {host}", exceeded_limit)
            sock.close()
            return None
        sock.setblocking(False)
        connection = Connection(self._services, self._loop, sock, listener_name, host, self._forget)
        self._open[connection] = None if exceeded_limit else host
        self._pace_collector()
        connection.start()
        if exceeded_limit:
            self._put_on_trial(connection, host, exceeded_limit)
        else:
            self._census.add(host)
        return connection

    def _forget(self, connection: Connection) -> None:
        if (host := self._open.pop(connection)) is not None:
            self._census.remove(host)
        self._pace_collector()

    def _pace_collector(self) -> None:
        in_flight = min(_OBJECTS_PER_REQUEST * len(self._open), _MOST_UNCOLLECTED_OBJECTS)
        gc.set_threshold(max(_USUAL_COLLECTION_THRESHOLD, in_flight))

    def _put_on_trial(self, connection: Connection, host: str, exceeded_limit: str) -> None:
        """It may be a broker's, which its first requests will tell."""
        connection.client.exceeded_limit = exceeded_limit
        still = [
            each for each in self._on_trial if each.client.exceeded_limit and not each.is_closed
        ]
        self._on_trial = [*still, connection]
        if len(self._on_trial) > self._census.most_on_trial:
            warn_of_limit(f"a connection before that of {host}", exceeded_limit)
            self._on_trial.pop(0).close()

    async def _accept_all(self, listener_name: str, listening: socket.socket) -> None:
        while True:
            sock, host, port = await _accept(listening)
            if connection := self.add(sock, listener_name, host):
                connection.client.context.client_port = port

    async def _close_idle_regularly(self) -> None:
        max_idle_s = self._services.settings.current.connections_max_idle_ms / 1000
        interval_s = min(max(max_idle_s / 4, _RETRY_S), _MAX_IDLE_CHECK_S)
        while max_idle_s >= 0:
            await trio.sleep(interval_s)
            for connection in list(self._open):
                connection.idle_checks += connection.is_idle
                if connection.idle_checks > math.ceil(max_idle_s / interval_s):
                    logger.debug("Closing a connection after connections.max.idle.ms.")
                    connection.close()


async def _accept(listening: socket.socket) -> tuple[socket.socket, str, int]:
    has_warned = False
    while True:
        await trio.lowlevel.wait_readable(listening)
        try:
            sock, address = listening.accept()
        except OSError as error:
            if error.errno in _OUT_OF_RESOURCES:
                if not has_warned:
                    logger.warning("Cannot accept connections for now: %s.", error.strerror)
                has_warned = True
                await trio.sleep(_RETRY_S)
            continue
        with suppress(OSError):  # The peer may be gone already.
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        return sock, address[0].removeprefix("::ffff:"), address[1]
