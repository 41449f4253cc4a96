"""Writes replies to a socket: small ones together, and large records straight from their file."""

import socket
import struct
from collections import deque
from typing import Any

from ottla.broker.log.files import Region
from ottla.broker.serving.memory import Claim
from ottla.broker.transport.receiver import SMALL_BYTES
from ottla.broker.transport.streams import Stream

# Below this, reading the bytes and sending them with their neighbours is cheaper.
SENDFILE_BYTES = 64 << 10
_COALESCE_BYTES = 256 << 10
_TIGHT_COALESCE_BYTES = 16 << 10
_BYTES_PER_PART = 128
_BYTES_PER_TURN = 4 << 20
_MORE: int = getattr(socket, "MSG_MORE", 0)
_classic_head = struct.Struct(">ii").pack
_flexible_head = struct.Struct(">iix").pack


class Sender:
    __slots__ = (
        "_claim",
        "_error",
        "_parts",
        "_piece",
        "_stream",
        "_waiting_bytes",
        "queued_bytes",
    )

    def __init__(self, stream: Stream, claim: Claim) -> None:
        self._stream, self._claim = stream, claim
        self._parts: deque[Any] = deque()
        self._piece: Any = b""
        """What goes before the parts: small replies, or the rest of what it has begun to send."""
        self._waiting_bytes = 0
        self._error: Exception | None = None
        """Why nothing more can be sent."""
        self.queued_bytes = 0

    def add(self, correlation_id: int, has_tags: int, body: list[Any]) -> None:
        size = sum(map(len, body), 4 + has_tags)
        head = (_flexible_head if has_tags else _classic_head)(size, correlation_id)
        queued_bytes = self.queued_bytes + 4 + size
        if queued_bytes <= _TIGHT_COALESCE_BYTES and not self._parts:
            self._piece = b"".join(map(bytes, (self._piece, head, *body)))
            self.queued_bytes = queued_bytes
            return
        self._parts += head, *body
        self.queued_bytes = queued_bytes
        if self._waiting_bytes:
            self._waiting_bytes += sum(map(_bytes_in_memory, body))
        if self.queued_bytes >= SMALL_BYTES and self._error is None:
            # Or all of a turn's replies would be in memory before any was sent or counted.
            try:
                self.flush()
            except Exception as error:
                self._error = error.with_traceback(None)

    def add_raw(self, message: bytes) -> None:
        self._parts += len(message).to_bytes(4), message
        self.queued_bytes += 4 + len(message)

    def flush(self) -> bool:
        """Sends a turn's worth. False if more is to be sent when the socket is writable."""
        if self._error is not None:
            raise self._error
        until_bytes = self.queued_bytes - _BYTES_PER_TURN
        try:
            while self.queued_bytes:
                if self.queued_bytes <= until_bytes:
                    return False
                piece = self._piece = self._piece or self._next_piece()
                if type(piece) is Region:
                    count = self._stream.send_file(piece.handle(), piece.position, piece.size)
                else:
                    count = self._stream.send(piece, _MORE if self._parts else 0)
                self.queued_bytes -= count
                self._piece = b"" if count == len(piece) else _after(piece, count)
            self._stream.finish_sending()
        except BlockingIOError:
            self._claim_memory()
            return False
        if self._waiting_bytes:
            self._waiting_bytes = 0
            self._claim.release()
        return True

    def close(self) -> None:
        self._parts.clear()
        self._piece, self.queued_bytes = b"", 0
        self._error = ConnectionError("the connection is closed")

    def _next_piece(self) -> Any:
        """So a slow reader has no more of its records in memory than one piece."""
        parts = self._parts
        if len(parts[0]) >= SENDFILE_BYTES:
            return parts.popleft()
        room, taken = _TIGHT_COALESCE_BYTES if self._claim.budget.is_tight else _COALESCE_BYTES, []
        while parts and room > 0 and len(parts[0]) < SENDFILE_BYTES:
            room -= len(parts[0])
            taken.append(bytes(parts.popleft()))
        return b"".join(taken)

    def _claim_memory(self) -> None:
        """Only a reply that has to wait is counted against the broker's memory."""
        if not self._waiting_bytes:
            self._waiting_bytes = _BYTES_PER_PART + sum(map(_bytes_in_memory, self._parts))
        self._claim.hold_by_force(self._waiting_bytes + _bytes_in_memory(self._piece))


def _after(piece: Any, count: int) -> Any:
    return piece.after(count) if type(piece) is Region else memoryview(piece)[count:]


def _bytes_in_memory(part: Any) -> int:
    """What is left of a piece keeps all of it in memory."""
    return _BYTES_PER_PART + (0 if type(part) is Region else len(getattr(part, "obj", part)))
