"""Runs many store calls side by side, to hide the round trips."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import trio

from ottla.controller.store.interface import StoreError

T = TypeVar("T")

_CONCURRENT_CALLS = 32


async def map_concurrently(call: Callable[[str], Awaitable[T]], paths: Sequence[str]) -> list[T]:
    """Results in the order of `paths`. The first StoreError is raised as itself, not in a group."""
    results: dict[str, T] = {}
    errors: list[StoreError] = []
    remaining = iter(paths)

    async def call_remaining() -> None:
        try:
            for path in remaining:
                results[path] = await call(path)
        except StoreError as error:
            errors.append(error)
            nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for _ in range(min(len(paths), _CONCURRENT_CALLS)):
            nursery.start_soon(call_remaining)
    if errors:
        raise errors[0]
    return [results[path] for path in paths]
