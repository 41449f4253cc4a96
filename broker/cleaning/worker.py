"""The process in which rounds of compaction run, so that they never hold up the event loop."""

import os
import pickle
import subprocess
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from ottla.broker.cleaning.job import LENGTH_BYTES, Job, Rewritten, framed


class RoundFailedError(Exception):
    pass


class Worker:
    """The process starts with the first job, and lasts until `stop`."""

    def __init__(self) -> None:
        self._process: trio.Process | None = None

    async def run(self, job: Job, take: Callable[[Rewritten], Awaitable[None]]) -> None:
        try:
            process = self._process = self._process or await _start()
            assert process.stdin
            assert process.stdout
            await process.stdin.send_all(framed(job))
            while isinstance(message := await _receive(process.stdout), Rewritten):
                await take(message)
        except BaseException as error:
            await self.stop()
            if isinstance(error, EOFError | trio.BrokenResourceError):
                raise RoundFailedError("the process that does it ended") from None
            raise
        if message is not None:
            raise RoundFailedError(message)

    async def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()
                for pipe in filter(None, (process.stdin, process.stdout)):
                    await pipe.aclose()


async def _start() -> trio.Process:
    return await trio.lowlevel.open_process(
        [sys.executable, "-P", "-m", "ottla.broker.cleaning.worker_main", str(os.getpid())],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        # Ctrl-C is for the broker. In a session of its own, Linux would disregard its niceness.
        process_group=0,
    )


async def _receive(stream: trio.abc.ReceiveStream) -> Any:
    async def exactly(size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := await stream.receive_some(size - len(data))):
                raise EOFError
            data += more
        return data

    return pickle.loads(await exactly(int.from_bytes(await exactly(LENGTH_BYTES))))
