"""TLS over a non-blocking socket.

OpenSSL works on memory here. Given the socket, it would make a system call or two for each
record of 16 KB.
"""

import contextlib
import socket
import ssl

from trio.lowlevel import wait_readable

from ottla.broker.network.sender import send_all
from ottla.protocol.security.tls import explain_tls_failure

# Large enough to make system calls rare, and small enough to stay in the processor's cache.
_STEP_BYTES = 256 << 10
_MAX_HANDSHAKE_BYTES = 256 << 10
# Shared, as it is emptied before anything else runs.
_arrivals = memoryview(bytearray(_STEP_BYTES))


class TlsError(ConnectionError):
    pass


class TlsStream:
    __slots__ = ("_incoming", "_outgoing", "_socket", "session")

    def __init__(self, sock: socket.socket, context: ssl.SSLContext, host: str | None) -> None:
        """`host` is the server's name, or None for the server itself."""
        self._socket = sock
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.session = context.wrap_bio(self._incoming, self._outgoing, host is None, host)

    async def shake_hands(self) -> None:
        received = 0
        while True:
            try:
                self.session.do_handshake()
                break
            except ssl.SSLWantReadError:
                await send_all(self._socket, self._outgoing.read())
            except ssl.SSLError as error:
                with contextlib.suppress(OSError):
                    self._socket.send(self._outgoing.read())  # The alert that tells why.
                raise TlsError(explain_tls_failure(error)) from None
            if received > _MAX_HANDSHAKE_BYTES:
                raise TlsError("its handshake is too long")
            await wait_readable(self._socket)
            with contextlib.suppress(BlockingIOError):
                if not (count := self._pull()):
                    raise ConnectionError("it closed the connection in the TLS handshake")
                received += count
        await send_all(self._socket, self._outgoing.read())

    def recv_into(self, room: memoryview) -> int:
        """Like a socket's. If it leaves room, only the socket's being readable brings more."""
        read, filled, size, may_pull = self.session.read, 0, len(room), True
        while filled < size:
            try:
                count: int = read(size - filled, room[filled:])  # type: ignore[assignment]
            except ssl.SSLWantReadError:
                try:
                    if not may_pull:
                        raise BlockingIOError from None
                    count = self._pull()
                except BlockingIOError:
                    if filled:
                        break
                    raise
                may_pull = count == _STEP_BYTES
            except ssl.SSLError as error:
                raise TlsError(explain_tls_failure(error)) from None
            else:
                filled += count
            if not count:
                break
        return filled

    async def send_all(self, data: bytes | memoryview) -> None:
        unsent, write, outgoing = memoryview(data), self.session.write, self._outgoing
        while unsent:
            try:
                while unsent and outgoing.pending < _STEP_BYTES:
                    unsent = unsent[write(unsent[:_STEP_BYTES]) :]
            except ssl.SSLError as error:
                raise TlsError(explain_tls_failure(error)) from None
            await send_all(self._socket, outgoing.read())

    def _pull(self) -> int:
        count = self._socket.recv_into(_arrivals)
        self._incoming.write(_arrivals[:count])
        return count
