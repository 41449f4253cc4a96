"""Keeps Python work for each record of a batch from holding up other clients."""

from time import perf_counter

import trio

from ottla.protocol.records import compression

_SLICE_S = 0.001
_INLINE_DEFLATE_BYTES = 32 << 10

slots = trio.CapacityLimiter(2)
"""Hold one meanwhile. That bounds the inflated data, and the slices in each turn."""
large_inflations = trio.CapacityLimiter(1)
"""For threads that may inflate as much as a batch can hold."""


class Pace:
    """Slices work on the loop. In a thread it would hold the GIL, and slow the loop far more."""

    __slots__ = ("_slice_end",)

    def __init__(self) -> None:
        self._slice_end = perf_counter() + _SLICE_S

    def is_due(self) -> bool:
        return perf_counter() >= self._slice_end

    async def rest(self) -> None:
        await trio.lowlevel.checkpoint()
        self._slice_end = perf_counter() + _SLICE_S


async def inflate(codec: int, data: bytes | memoryview) -> bytes | memoryview:
    """Raises what `decompress` does."""
    try:
        # A copy, because others inflate into the same memory between slices.
        return bytes(compression.decompress(codec, data, compression.SMALL_INFLATED_BYTES))
    except compression.InflatedTooLargeError:
        limit = compression.MAX_INFLATED_BYTES
        return await trio.to_thread.run_sync(
            compression.decompress, codec, data, limit, limiter=large_inflations
        )


async def deflate(codec: int, data: bytes | bytearray, level: int | None = None) -> bytes:
    if len(data) <= _INLINE_DEFLATE_BYTES or codec == compression.NONE:
        return compression.compress(codec, data, level)
    return await trio.to_thread.run_sync(compression.compress, codec, data, level)
