"""How the kit fails, and how it waits."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

PATIENCE_S = 30.0


class ClusterError(RuntimeError):
    """A broker did not start, or refused what the test asked for."""


def wait_for(find: Callable[[], T | None], what: Callable[[], str], timeout_s: float) -> T:
    """Calls `find` until it returns something other than None."""
    deadline, pause_s = time.monotonic() + timeout_s, 0.001
    while (found := find()) is None:
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout_s:g} s for {what()}.")
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.5, 0.05)
    return found
