"""Writes replies to a socket: small ones together, and large records straight from their file."""

import os
import socket
import struct
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from trio.lowlevel import checkpoint, wait_writable

from ottla.broker.log.files import Region

# Below this, reading the bytes and sending them with their neighbours is cheaper.
SENDFILE_BYTES = 64 << 10
_COALESCE_BYTES = 256 << 10
_BYTES_PER_TURN = 4 << 20
_MORE: int = getattr(socket, "MSG_MORE", 0)
_classic_head = struct.Struct(">ii").pack
_flexible_head = struct.Struct(">iix").pack


async def send_all(sock: socket.socket, data: bytes | memoryview, flags: int = 0) -> None:
    while data:
        try:
            sent = sock.send(data, flags)
        except BlockingIOError:
            sent = 0
        if sent == len(data):
            return
        data = memoryview(data)[sent:]
        await wait_writable(sock)


class Sender:
    __slots__ = ("_parts", "_send", "_socket", "queued_bytes")

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._send: Callable[[bytes, int], Awaitable[None]] = partial(send_all, sock)
        self._parts: list[Any] = []
        self.queued_bytes = 0

    def add(self, correlation_id: int, has_tags: int, body: list[Any]) -> None:
        size = sum(map(len, body)) + 4 + has_tags
        self._parts.append((_flexible_head if has_tags else _classic_head)(size, correlation_id))
        self._parts += body
        self.queued_bytes += size

    def add_raw(self, message: bytes) -> None:
        self._parts += len(message).to_bytes(4), message
        self.queued_bytes += 4 + len(message)

    async def flush(self) -> None:
        """Waits for a slow reader, holding no more of its records in memory than one chunk."""
        parts, self._parts, self.queued_bytes = self._parts, [], 0
        chunk: list[Any] = []
        chunk_bytes = turn_bytes = 0
        for part in parts:
            if type(part) is not Region:
                chunk.append(part)
                continue
            if part.size >= SENDFILE_BYTES:
                await self._send(b"".join(chunk), _MORE)
                await self._send_file(part)
                chunk, chunk_bytes = [], 0
            else:
                chunk.append(part.read())
                chunk_bytes += part.size
                if chunk_bytes >= _COALESCE_BYTES:
                    await self._send(b"".join(chunk), 0)
                    chunk, chunk_bytes = [], 0
            turn_bytes += part.size
            if turn_bytes >= _BYTES_PER_TURN:
                turn_bytes = 0
                await checkpoint()
        await self._send(b"".join(chunk), 0)

    async def _send_file(self, region: Region) -> None:
        position, end = region.position, region.position + region.size
        while True:
            try:
                sent = os.sendfile(self._socket.fileno(), region.handle(), position, end - position)
            except BlockingIOError:
                pass
            else:
                if not sent:
                    raise FileNotFoundError("a segment ended before its records were sent")
                position += sent
                if position == end:
                    return
            await wait_writable(self._socket)
