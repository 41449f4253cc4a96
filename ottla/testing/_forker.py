"""The process that brokers are forked from."""

import contextlib
import gc
import os
import pickle
import signal
import socket
import traceback
from io import BufferedIOBase

from ottla.testing._launcher import Freeze, Launch, Reap


def serve() -> None:
    gc.disable()
    from ottla.testing import _broker

    _broker.prepare()
    gc.freeze()
    channel = socket.socket(fileno=os.dup(0)).makefile("rwb")
    while True:
        message = pickle.load(channel)
        if isinstance(message, Reap):
            _answer(channel, _reap(message))
        elif isinstance(message, Freeze):
            _freeze(message.pid)
            _answer(channel, True)
        elif pid := os.fork():
            _answer(channel, pid)
        else:
            try:
                _detach(channel, message)
                _broker.run(message)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)


def _reap(message: Reap) -> bool:
    try:
        return os.waitpid(message.pid, 0 if message.waits else os.WNOHANG)[0] != 0
    except ChildProcessError:
        return True


def _freeze(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError, ChildProcessError):
        os.kill(pid, signal.SIGCONT)  # One that is stopped already would not report it again.
        os.kill(pid, signal.SIGSTOP)
        os.waitpid(pid, os.WUNTRACED)


def _detach(channel: BufferedIOBase, launch: Launch) -> None:
    channel.close()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    log = os.open(launch.log_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    for stream in (1, 2):
        os.dup2(log, stream)


def _answer(channel: BufferedIOBase, answer: int) -> None:
    pickle.dump(answer, channel)
    channel.flush()


if __name__ == "__main__":
    try:
        serve()
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os.killpg(0, signal.SIGKILL)
