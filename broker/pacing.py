"""Keeps Python work for each record of a batch from holding up other clients."""

import traceback
from collections.abc import Awaitable, Callable
from functools import partial
from time import perf_counter
from typing import TypeVar

import trio

from ottla.protocol.records import compression

_Result = TypeVar("_Result")
_SLICE_S = 0.001
_INLINE_DEFLATE_BYTES = 32 << 10

slots = trio.CapacityLimiter(2)
"""Hold one meanwhile. That bounds the inflated data, and the slices in each turn."""
large_inflations = trio.CapacityLimiter(1)
"""Held for as long as a batch that may inflate to the most is in memory."""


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


async def in_thread(work: Callable[[], _Result], limiter: trio.CapacityLimiter | None) -> _Result:
    """An error from a thread lives until the next garbage collection. Its locals must not."""

    def forgetting_locals() -> _Result:
        try:
            return work()
        except Exception as error:
            cause: BaseException | None = error
            while cause is not None:
                traceback.clear_frames(cause.__traceback__)
                cause = cause.__context__
            raise

    return await trio.to_thread.run_sync(forgetting_locals, limiter=limiter)


async def with_inflated(
    codec: int, data: bytes | memoryview, use: Callable[[bytes | memoryview], Awaitable[_Result]]
) -> _Result:
    """Raises what `decompress` does. Only one large result is in use at a time."""
    if codec == compression.NONE:
        return await use(data)
    try:
        # A copy, because others inflate into the same memory between slices.
        small = bytes(compression.decompress(codec, data, compression.SMALL_INFLATED_BYTES))
    except compression.InflatedTooLargeError:
        pass
    else:
        return await use(small)
    async with large_inflations:
        inflate = partial(compression.decompress, codec, data, compression.MAX_INFLATED_BYTES)
        return await use(await in_thread(inflate, None))


async def deflate(codec: int, data: bytes | bytearray, level: int | None = None) -> bytes:
    if len(data) <= _INLINE_DEFLATE_BYTES or codec == compression.NONE:
        return compression.compress(codec, data, level)
    return await trio.to_thread.run_sync(compression.compress, codec, data, level)
