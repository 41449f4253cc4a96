"""Workers that do nothing for each record, so that the broker is the limit.

They send what Java's do: each fetch asks for 500 records, and accepts those of the last one.
"""

import contextlib
import os
import selectors
import time
from types import SimpleNamespace

from benchmarks.prebuilt import frame, receive_into
from harness.groups import shares
from ottla.protocol.framing import decode_response
from ottla.protocol.messages.share_fetch import ShareFetchRequest

MAX_WAIT_MS = 100
_VERSION = 2
_PATIENCE_S = 300


class PrebuiltWorkers:
    process = SimpleNamespace(pid=os.getpid())

    def accept_all(self, group, topic, partition_count, worker_count, records, on_start):
        """Returns how many records were timed, and the seconds."""
        indexes = range(partition_count)
        # No fetch is checked against the assignment. It only makes the partitions' state.
        shares.Worker(group, topic, indexes).join()
        buffer, tally = memoryview(bytearray(8 << 20)), _Tally()
        with contextlib.ExitStack() as stack:
            selector = stack.enter_context(selectors.DefaultSelector())
            held = {}
            for number in range(worker_count):
                own = indexes[number % partition_count :: worker_count]
                worker = stack.enter_context(contextlib.closing(shares.Worker(group, topic, own)))
                worker.connection.socket.settimeout(None)
                selector.register(worker.connection.socket, selectors.EVENT_READ, worker)
                held[worker] = {}
            on_start()
            began = time.perf_counter()
            for worker in held:
                _fetch(worker, {})
            while tally.count < records:
                if time.perf_counter() > began + _PATIENCE_S:
                    raise RuntimeError(f"Only {tally.count} of {records} records were accepted.")
                for key, _ in selector.select(1):
                    reply = receive_into(key.fileobj, buffer)
                    acquired = _acquired_in(decode_response(ShareFetchRequest, _VERSION, reply)[1])
                    tally.add(held[key.data])
                    held[key.data] = acquired
                    _fetch(key.data, acquired)
            seconds = time.perf_counter() - began
        tally.check()
        return records, seconds

    def dismiss(self):
        """They have hung up already."""


class _Tally:
    """What the broker has confirmed as accepted."""

    def __init__(self):
        self.count, self._ranges = 0, []

    def add(self, accepted):
        for index, batches in accepted.items():
            for each in batches:
                self._ranges.append((index, each.first_offset, each.last_offset + 1))
                self.count += each.last_offset + 1 - each.first_offset

    def check(self):
        ends = {}
        for index, first, end in sorted(self._ranges):
            if first != ends.get(index, 0):
                raise RuntimeError(f"Partition {index} has a gap or a repeat at offset {first}.")
            ends[index] = end


def _fetch(worker, acks):
    request = worker.fetch_request(acks, max_wait_ms=MAX_WAIT_MS)
    worker.connection.send_bytes(frame(request, _VERSION))


def _acquired_in(response):
    """As the acknowledgements that accept it."""
    answers = shares.answers_in(response)
    errors = [each.error_code or each.acknowledge_error_code for each in answers.values()]
    if response.error_code or any(errors):
        raise RuntimeError(f"A ShareFetch failed: {response.error_code}, {errors}")
    return {
        index: [shares.batch(each.first_offset, each.last_offset, shares.ACCEPT) for each in spans]
        for index, answer in answers.items()
        if (spans := answer.acquired_records)
    }
