"""Starts brokers by forking a process that has already imported them, which takes milliseconds.

That process leads a process group, and kills the group when its socket to the tests closes. So no
broker outlives them, even if they are killed while it is paused.
"""

import atexit
import os
import pickle
import socket
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any, NamedTuple

from ottla.testing._errors import ClusterError


class Launch(NamedTuple):
    settings: dict[str, str]
    folder: Path
    """The cluster's, which holds its faults and its journal of requests."""
    log_path: Path
    status_path: Path
    """The broker writes READY there, or why it did not start."""


READY = "ready"


class Reap(NamedTuple):
    """Answered with whether the process has ended."""

    pid: int
    waits: bool


class Freeze(NamedTuple):
    """Answered once the process has stopped."""

    pid: int


class _Launcher:
    def __init__(self) -> None:
        self.owner = os.getpid()
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "ottla.testing._forker"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,
            )
            self.channel = ours.makefile("rwb")

    def close(self) -> None:
        self.channel.close()
        if self.owner == os.getpid():
            self.process.wait()


_lock = threading.Lock()
_launcher: _Launcher | None = None
_is_answer_due = False


def ask(message: Launch | Reap | Freeze) -> Any:
    global _launcher, _is_answer_due
    with _lock:
        if _launcher is None or _launcher.process.poll() is not None:
            _launcher, _is_answer_due = _Launcher(), False
        try:
            if _is_answer_due:  # Ctrl-C or a timeout interrupted the last caller.
                pickle.load(_launcher.channel)
            _is_answer_due = True
            pickle.dump(message, _launcher.channel)
            _launcher.channel.flush()
            answer = pickle.load(_launcher.channel)
        except (EOFError, ConnectionError):
            raise ClusterError("The process that starts brokers has ended.") from None
        _is_answer_due = False
        return answer


def _forget() -> None:
    global _launcher
    if _launcher is not None:
        _launcher.close()
    _launcher = None


atexit.register(_forget)
# A forked copy of the socket would keep the brokers alive.
os.register_at_fork(after_in_child=_forget)
