"""`ottla consume --share`: a worker of a share group, whose work is to print each record."""

import argparse
import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator

from ottla._client import configs, groups
from ottla._client.client import Client, TopicPartition
from ottla._client.errors import ClientError, DeniedError
from ottla._client.shares.worker import Worker
from ottla.cli.connecting import connect
from ottla.cli.output import counted, discard_output, note, write
from ottla.protocol.records.record import Record

_AsLine = Callable[[TopicPartition, Record], bytes]

_RECORDS_PER_FETCH = 100
_GRACE_S = 2
_RESET_SETTING = "share.auto.offset.reset"
# A group that has finished nothing in a partition may have no start offset there to show it.
_QUIET_S = 2


def work(client: Client, args: argparse.Namespace, as_line: _AsLine) -> None:
    """A record for which `as_line` gives nothing is released, and ends the work."""
    client.topics([args.topic])
    _check_group(client, args.share, args.topic)
    left, is_stuck, ending = args.count, False, _Ending(client, args)
    worker = Worker(client, connect(args), args.share, args.topic, _note_repeat)
    with worker, _stop_requests() as stop:
        while left != 0 and not is_stuck and not stop.is_set():
            worker.acquire(min(left or _RECORDS_PER_FETCH, _RECORDS_PER_FETCH))
            for partition, record in worker.records():
                if left == 0 or stop.is_set():
                    break
                if line := as_line(partition, record):
                    _print(line)
                    left = left and left - 1
                else:  # The rest is still printed, or it would use up its deliveries with this one.
                    is_stuck = True
                worker.finish(is_accepted=bool(line))
            worker.settle()
            if args.exit and ending.is_due(worker):
                break
    if stop.is_set():
        raise KeyboardInterrupt


def _print(line: bytes) -> None:
    try:
        write(line)
    except KeyboardInterrupt:
        discard_output()  # Or Python would wait for the reader again when it exits.
        raise


def _note_repeat(count: int, cause: str) -> None:
    note(f"ottla: {counted(count, 'printed record')} may be delivered again. {cause}")


def _check_group(client: Client, group: str, topic: str) -> None:
    with contextlib.suppress(DeniedError):  # Working takes fewer rights than looking.
        roster = groups.roster(client, group)
        if roster.exists and not roster.is_share:
            raise ClientError(f"Group {group!r} is not a share group. Choose another name.")
        if topic in roster.topics:
            return
        settings = configs.describe(client, configs.Resource(configs.GROUP, group))
        if any((each.name, each.value) == (_RESET_SETTING, "latest") for each in settings):
            note(
                f"Group {group!r} is new to {topic}, so it starts at the end. "
                "`ottla groups reset` can move it back."
            )


class _Ending:
    """When `--exit` stops."""

    def __init__(self, client: Client, args: argparse.Namespace) -> None:
        self._client = client
        self._args = args
        self._quiet_since = self._troubled_since = time.monotonic()

    def is_due(self, worker: Worker) -> bool:
        now = time.monotonic()
        if worker.trouble is None:
            self._troubled_since = now
        elif now - self._troubled_since > self._client.timeout_s:
            raise worker.trouble
        if not worker.has_asked_all:
            self._quiet_since = now
            return False
        # Records that other workers hold, or that wait for a retry, may yet come to this one.
        unfinished = groups.roster(self._client, self._args.share).unfinished
        counts = [unfinished.get(each) for each in self._client.partitions(self._args.topic)]
        return not any(counts) and (None not in counts or now - self._quiet_since > _QUIET_S)


@contextlib.contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """A signal lets the line or the request in hand finish, so that no printed record comes again.

    A second one interrupts whatever is stuck, and is sent from here if nobody else sends it.
    """
    stop, main = threading.Event(), threading.main_thread()
    if threading.current_thread() is not main:
        yield stop
        return
    insist = threading.Timer(_GRACE_S, signal.pthread_kill, (main.ident, signal.SIGTERM))

    def on_signal(*_: object) -> None:
        if stop.is_set():
            insist.cancel()
            raise KeyboardInterrupt
        stop.set()
        insist.start()

    before = {each: signal.signal(each, on_signal) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        insist.cancel()
        for each, handler in before.items():
            signal.signal(each, handler)
