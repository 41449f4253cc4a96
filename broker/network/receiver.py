"""Reads frames from a socket into reused memory, without copying them."""

import mmap
import struct
from typing import Protocol

_POOLED_BYTES = 2 << 20
_POOL_SIZE = 16
_READ_AHEAD_BYTES = 256 << 10
_PAST_FRAME_BYTES = 4096
_frame_size = struct.Struct(">i").unpack_from

_pool: list[memoryview] = []
_NO_BUFFER = memoryview(b"")


class BadFrameError(Exception):
    pass


class Source(Protocol):
    """A non-blocking socket, or TLS over one."""

    def recv_into(self, room: memoryview, /) -> int: ...


def _new_buffer(size: int) -> memoryview:
    # Mapped pages cost nothing until bytes arrive, so a claimed size allocates nothing.
    return memoryview(mmap.mmap(-1, size, mmap.MAP_PRIVATE))


class Receiver:
    """Holds a buffer only while it holds bytes, so an idle connection costs no memory."""

    __slots__ = (
        "_buffer",
        "_end",
        "_keeps_buffer",
        "_limit_name",
        "_max_bytes",
        "_needed",
        "_socket",
        "_start",
        "may_have_more",
    )

    def __init__(self, sock: Source, max_frame_bytes: int, keeps_buffer: bool = False) -> None:
        self._socket = sock
        self.limit("socket.request.max.bytes", max_frame_bytes)
        self._keeps_buffer = keeps_buffer
        """For a steady flow of large frames, where fresh pages would cost more than the copying."""
        self._buffer = _NO_BUFFER
        self._start = self._end = 0
        self._needed = 0
        """The size, with its prefix, of the frame that is partly here."""
        self.may_have_more = True

    def limit(self, setting_name: str, max_frame_bytes: int) -> None:
        self._limit_name, self._max_bytes = setting_name, max_frame_bytes

    def receive(self) -> bool:
        """Reads what has arrived, which overwrites earlier frames. False at the stream's end."""
        held = self._end - self._start
        buffer = self._buffer
        if buffer is _NO_BUFFER:
            buffer = _pool.pop() if _pool else _new_buffer(_POOLED_BYTES)
        elif self._needed > len(buffer):
            buffer = _new_buffer(self._needed * (2 if self._keeps_buffer else 1))
            buffer[:held] = self._buffer[self._start : self._end]
            self._give_back()
        elif self._start:
            buffer[:held] = buffer[self._start : self._end]
        self._buffer, self._start, self._end = buffer, 0, held
        # Stopping just past a large frame leaves little of the next one to be moved.
        room = buffer[held : max(self._needed + _PAST_FRAME_BYTES, _READ_AHEAD_BYTES)]
        try:
            count = self._socket.recv_into(room)
        except BlockingIOError:
            self.may_have_more = False
            return True
        self._end = held + count
        self.may_have_more = count == len(room)
        return count > 0

    def next_frame(self) -> memoryview | None:
        """Valid until the next `receive` or `release`."""
        start = self._start + 4
        if start > self._end:
            self._needed = 0
            return None
        (size,) = _frame_size(self._buffer, self._start)
        if not 0 <= size <= self._max_bytes:
            raise BadFrameError(
                f"it announced a request of {size} bytes, and {self._limit_name} is "
                f"{self._max_bytes}. Is it a Kafka client, and without TLS?"
            )
        if start + size > self._end:
            self._needed = size + 4
            return None
        self._start = start + size
        return self._buffer[start : start + size]

    def release(self) -> None:
        """Lets others use the buffer, unless it holds bytes that are still to be read."""
        if self._start == self._end:
            if not self._keeps_buffer:
                self._give_back()
            self._start = self._end = self._needed = 0

    def _give_back(self) -> None:
        if len(self._buffer) == _POOLED_BYTES and len(_pool) < _POOL_SIZE:
            _pool.append(self._buffer)
        self._buffer = _NO_BUFFER
