"""Reads frames from a stream into reused memory, and copies only small ones."""

import mmap
import struct
from functools import cached_property

from ottla.broker.transport.streams import Stream

SMALL_BYTES = 32 << 10
"""What any connection may hold, however short memory is."""
READ_AHEAD_BYTES = 256 << 10

_POOLED_BYTES = 2 << 20
_POOL_SIZE = 16
_PAST_FRAME_BYTES = 4096
_frame_size = struct.Struct(">i").unpack_from
_unsigned_size = struct.Struct(">I").unpack_from
_NO_BUFFER = memoryview(b"")


class BadFrameError(Exception):
    pass


def _new_buffer(size: int) -> memoryview:
    # Mapped pages cost nothing until bytes arrive, so a claimed size allocates nothing.
    return memoryview(mmap.mmap(-1, size, mmap.MAP_PRIVATE))


class BufferPool:
    """Memory that connections use in turn."""

    def __init__(self) -> None:
        self._free: list[tuple[memoryview, int]] = []
        """Buffers, and how much of each has ever been written."""
        self.spare, self._spare_footprint = _new_buffer(_POOLED_BYTES), 0
        """The next to be taken. Until then, anyone may use it for a moment."""
        self.wide_tls_streams = 0

    @cached_property
    def tls_scratch(self) -> memoryview:
        return memoryview(bytearray(READ_AHEAD_BYTES))

    def take(self) -> tuple[memoryview, int]:
        taken = self.spare, self._spare_footprint
        self.spare, self._spare_footprint = (
            self._free.pop() if self._free else (_new_buffer(_POOLED_BYTES), 0)
        )
        return taken

    def give_back(self, buffer: memoryview, footprint: int) -> None:
        if len(buffer) == _POOLED_BYTES and len(self._free) < _POOL_SIZE:
            # It goes first, as it is the likeliest to be in the processor's cache.
            self._free.append((self.spare, self._spare_footprint))
            self.spare, self._spare_footprint = buffer, footprint


class Receiver:
    """Holds a buffer only while it holds bytes, so an idle connection costs no memory."""

    __slots__ = (
        "_buffer",
        "_keeps_buffer",
        "_limit_name",
        "_max_bytes",
        "_pool",
        "_start",
        "_stream",
        "footprint",
        "held_bytes",
        "may_have_more",
        "needed",
    )

    def __init__(
        self,
        stream: Stream,
        limit_name: str,
        max_frame_bytes: int,
        pool: BufferPool,
        keeps_buffer: bool = False,
    ) -> None:
        self._stream, self._pool = stream, pool
        self.limit(limit_name, max_frame_bytes)
        self._keeps_buffer = keeps_buffer
        """For a steady flow of large frames, where fresh pages would cost more than the copying."""
        self._buffer = _NO_BUFFER
        self._start = self.held_bytes = 0
        self.footprint = 0
        """The pages of its buffer that have been written, in bytes. 0 for a small copy."""
        self.needed = 0
        """The size, with its prefix, of the frame that is partly here."""
        self.may_have_more = False

    def limit(self, limit_name: str, max_frame_bytes: int) -> None:
        self._limit_name, self._max_bytes = limit_name, max_frame_bytes

    @property
    def may_hold_frame(self) -> bool:
        return self.held_bytes >= (self.needed or 4)

    def receive(self, takes_whole_frame: bool = True, reads_ahead: bool = True) -> int | None:
        """Reads what has arrived, which overwrites earlier frames. None at the stream's end.

        With both options off it fills up to `SMALL_BYTES`, so it must hold less than that.
        """
        held, end = self.held_bytes, READ_AHEAD_BYTES if reads_ahead else SMALL_BYTES
        if held or self.footprint:
            needed = self.needed if takes_whole_frame else 0
            # Stopping just past a large frame leaves little of the next one to be moved.
            room = self._make_room(needed)[held : max(needed + _PAST_FRAME_BYTES, end)]
        else:
            room = self._pool.spare[:end]
        try:
            return self._hold(room, self._stream.recv_into(room))
        except BlockingIOError:
            self.may_have_more = False
            return 0

    def receive_afresh(self, reads_ahead: bool) -> memoryview | int | None:
        """`receive`, while it has no bytes and no buffer. A lone small frame is returned."""
        room = self._pool.spare[: READ_AHEAD_BYTES if reads_ahead else SMALL_BYTES]
        self.may_have_more = False
        try:
            count = self._stream.recv_into(room)
        except BlockingIOError:
            return 0
        if count < SMALL_BYTES and count - 4 == _unsigned_size(room)[0] <= self._max_bytes:
            return memoryview(bytearray(room[4:count]))
        return self._hold(room, count)

    def _hold(self, room: memoryview, count: int) -> int | None:
        self.held_bytes += count
        self.may_have_more = count == len(room)
        if self.footprint:
            self.footprint = max(self.footprint, self.held_bytes)
        elif count < SMALL_BYTES:
            # Copying so little is quicker than taking a buffer and accounting for it.
            self._buffer, self._start = memoryview(bytearray(room[:count])), 0
        else:
            self._buffer, footprint = self._pool.take()
            self._start, self.footprint = 0, max(footprint, count)
        return count or None

    def next_frame(self) -> memoryview | None:
        """Valid until the next `receive` or `release`."""
        held, start = self.held_bytes, self._start + 4
        if held < 4:
            return None
        (size,) = _frame_size(self._buffer, start - 4)
        if not 0 <= size <= self._max_bytes:
            raise BadFrameError(
                f"it announced a request of {size} bytes, and {self._limit_name} is "
                f"{self._max_bytes}. The client may be using TLS, or another protocol"
            )
        if size + 4 > held:
            self.needed = size + 4
            return None
        self._start, self.held_bytes, self.needed = start + size, held - size - 4, 0
        frame = self._buffer[start : start + size]
        if not (self.held_bytes or self.footprint):
            self._buffer = _NO_BUFFER
        return frame

    def put_back(self, frame: memoryview) -> None:
        """The one that it has just returned, which `next_frame` will then return."""
        size = len(frame)
        if self._buffer is _NO_BUFFER:
            self._buffer, self._start = memoryview(bytearray(size.to_bytes(4)) + frame), 0
        else:
            self._start -= size + 4
        self.held_bytes += size + 4

    def release(self, most_moved_bytes: int = SMALL_BYTES - 1) -> None:
        """Lets others use the buffer, unless it holds many bytes that are still to be read."""
        if self.footprint and not self._keeps_buffer and self.held_bytes <= most_moved_bytes:
            rest = bytearray(self._buffer[self._start : self._start + self.held_bytes])
            self._pool.give_back(self._buffer, self.footprint)
            self._buffer = memoryview(rest) if rest else _NO_BUFFER
            self._start = self.footprint = 0

    def close(self) -> None:
        """Frees the buffer now, and not when the garbage collector next runs."""
        self._buffer = _NO_BUFFER
        self._start = self.held_bytes = self.footprint = 0

    def _make_room(self, needed: int) -> memoryview:
        """Moves what it holds to the front of a buffer that is its own, and large enough."""
        buffer, held = self._buffer, self.held_bytes
        rest = buffer[self._start : self._start + held]
        if needed > len(buffer) or not self.footprint:
            if needed > _POOLED_BYTES:
                self._buffer, footprint = _new_buffer(needed * (1 + self._keeps_buffer)), 0
            else:
                self._buffer, footprint = self._pool.take()
            self._buffer[:held] = rest
            if self.footprint:
                self._pool.give_back(buffer, self.footprint)
            self.footprint = max(footprint, held)
        elif self._start:
            buffer[:held] = rest
        self._start = 0
        return self._buffer
