"""This broker as a client of another."""

import contextlib
import socket
from typing import TypeVar

import trio

from ottla.broker.network.receiver import BadFrameError, Receiver
from ottla.controller.metadata import Endpoint
from ottla.protocol.codec import MalformedError
from ottla.protocol.framing import decode_response, encode_request
from ottla.protocol.schema import Request, Response

_MAX_RESPONSE_BYTES = (1 << 31) - 1
_R = TypeVar("_R", bound=Response)


class PeerError(Exception):
    """The request may or may not have been acted on."""


class Peer:
    """One request at a time. It connects on demand, and again after any failure."""

    def __init__(self, endpoint: Endpoint, client_id: str) -> None:
        self.endpoint = endpoint
        self._client_id = client_id
        self._connection: tuple[socket.socket, Receiver] | None = None

    async def call(self, request: Request, expected: type[_R], timeout_s: float) -> _R:
        """Sends the request's newest version. Records in the reply last until the next call."""
        try:
            with trio.fail_after(timeout_s):
                response = await self._exchange(request)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError | BadFrameError | MalformedError | trio.TooSlowError):
                raise PeerError(
                    getattr(error, "strerror", None) or str(error) or "no answer"
                ) from None
            raise
        assert isinstance(response, expected)
        return response

    def close(self) -> None:
        if self._connection is not None:
            self._connection[0].close()
            self._connection = None

    async def _exchange(self, request: Request) -> Response:
        if self._connection is None:
            sock = await _connect(self.endpoint)
            self._connection = sock, Receiver(sock, _MAX_RESPONSE_BYTES, keeps_buffer=True)
        sock, receiver = self._connection
        receiver.release()
        unsent = memoryview(encode_request(request, request.MAX_VERSION, 0, self._client_id))
        while True:
            with contextlib.suppress(BlockingIOError):
                unsent = unsent[sock.send(unsent) :]
            if not unsent:
                break
            await trio.lowlevel.wait_writable(sock)
        receiver.may_have_more = False
        while (frame := receiver.next_frame()) is None:
            if not receiver.may_have_more:
                await trio.lowlevel.wait_readable(sock)
            if not receiver.receive():
                raise ConnectionError("it closed the connection")
        return decode_response(type(request), request.MAX_VERSION, frame)[1]


async def _connect(endpoint: Endpoint) -> socket.socket:
    async with await trio.open_tcp_stream(*endpoint) as stream:
        sock = socket.fromfd(stream.socket.fileno(), stream.socket.family, stream.socket.type)
    sock.setblocking(False)
    return sock
