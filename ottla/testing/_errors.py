"""How the kit fails, and how it waits."""

import sys
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

PATIENCE_S = 30.0

ABANDONED: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)
"""Set once the task that awaits this thread's result is cancelled."""


class ClusterError(RuntimeError):
    """A broker did not start, or refused what the test asked for."""


def wait_for(find: Callable[[], T | None], what: Callable[[], str], timeout_s: float) -> T:
    """Calls `find` until it returns something other than None."""
    __tracebackhide__ = True
    deadline, pause_s, abandoned = time.monotonic() + timeout_s, 0.001, ABANDONED.get()
    while (found := find()) is None:
        if time.monotonic() > deadline or (abandoned and abandoned.is_set()):
            hint = " That blocked the event loop: await the same method of `.aio` instead."
            raise TimeoutError(
                f"Waited {timeout_s:g} s for {what()}.{hint if event_loop() else ''}"
            )
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.5, 0.05)
    return found


def event_loop() -> str | None:
    """The library whose task is running in this thread. It imports neither."""
    for library in ("trio", "asyncio"):
        if module := sys.modules.get(library):
            try:
                (module.lowlevel if library == "trio" else module).current_task()
            except RuntimeError:
                continue
            return library
    return None
