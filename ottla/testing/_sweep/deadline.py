"""Ends a run that waits for ever, as a test may for a record that its program has lost."""

import contextlib
import signal
import threading
import traceback
from collections.abc import Iterator
from types import FrameType

import pytest

# Not SIGALRM, which pytest-timeout uses.
_SIGNAL = signal.SIGVTALRM
# The test's own clean-up may hang too.
_AGAIN_S = 10
_DEBUGGERS = ("bdb", "pydevd", "_pydevd_bundle", "debugpy")


@contextlib.contextmanager
def deadline(timeout_s: float | None) -> Iterator[None]:
    if timeout_s is None or threading.current_thread() is not threading.main_thread():
        yield
        return

    def fail(number: int, frame: FrameType | None) -> None:
        __tracebackhide__ = True
        frames = [each for each, _ in traceback.walk_stack(frame)]
        packages = {str(each.f_globals.get("__name__")).partition(".")[0] for each in frames}
        is_in_test = any(each.f_code.co_name == "runtest" for each in frames)
        if is_in_test and packages.isdisjoint(_DEBUGGERS):
            pytest.fail(
                f"The run did not end within {timeout_s:.0f} s (timeout_s of kafka_faults)."
            )

    def interrupt(wait_s: float) -> None:
        while not is_over.wait(wait_s):
            signal.pthread_kill(test_thread, _SIGNAL)
            wait_s = _AGAIN_S

    is_over, test_thread = threading.Event(), threading.get_ident()
    previous = signal.signal(_SIGNAL, fail)
    timer = threading.Thread(target=interrupt, args=(timeout_s,), daemon=True)
    timer.start()
    try:
        yield
    finally:
        is_over.set()
        timer.join()
        signal.signal(_SIGNAL, previous)
