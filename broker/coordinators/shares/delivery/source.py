"""Finds the batches for one reply in one partition, and the offsets that hold nothing to deliver.

Records are left in their file, unseen, unless the log has gaps or aborted transactions there, or
the group waits for timestamps.
"""

from collections.abc import Callable, Iterator

from ottla.broker.coordinators.shares.delivery.window import Window
from ottla.broker.log.files import ColdReadError, DamagedLogError, Region
from ottla.broker.log.reading.aborts import aborted_between
from ottla.broker.platform import pacing
from ottla.broker.replication.partition import Partition
from ottla.protocol.errors import KafkaError
from ottla.protocol.records.batch import (
    CODEC_MASK,
    CONTROL,
    HEADER_BYTES,
    LOG_APPEND_TIME,
    TRANSACTIONAL,
    BatchHeader,
    read_header,
    split_batches,
)
from ottla.protocol.records.record import skim_records
from ottla.protocol.schema import Records

_LEAST_READ_BYTES = 4096
_MOST_SIFTS = 200
_MOST_SIFTED_BYTES = 16 << 20
_TICK_MS = 100
"""Timestamps are rounded up to this, so that neighbours wait as one range."""


class LogSource:
    error: KafkaError | None = None
    cold: Region | None = None
    """It stopped at these bytes, which are not in the page cache."""
    untimed: list[memoryview] | None = None
    """It stopped at these batches, some of whose records are not due."""
    size = _sift_count = _sifted_bytes = 0

    def __init__(
        self,
        partition: Partition,
        limit_offset: int,
        max_bytes: int,
        is_first: bool,
        record_bytes: int,
        may_block: bool,
        now_ms: int,
    ) -> None:
        """The reply's first batch may pass `max_bytes`. `record_bytes` is a guess."""
        self._partition, self._log, self.limit_offset = partition, partition.log, limit_offset
        self._max_bytes, self._is_first, self._may_block = max_bytes, is_first, may_block
        self.record_bytes, self._now_ms = record_bytes, now_ms
        self._taken: list[Region] = []
        self._taken_end = -1
        self._found: list[Region] = []
        self._found_first = -1

    @property
    def has_paused(self) -> bool:
        """It has passed over so much that others should get a turn."""
        return self._sift_count >= _MOST_SIFTS or self._sifted_bytes >= _MOST_SIFTED_BYTES

    def records(self) -> Records:
        taken = self._taken
        return taken[0] if len(taken) == 1 else b"".join(map(bytes, taken))

    def read(self, first: int, end: int) -> int:
        if self.error or self.untimed or self.has_paused:
            return first
        self._found, self._found_first = [], max(first, self._taken_end)
        try:
            self._find(end)
        except ColdReadError as cold:
            self.cold = cold.region
        except (OSError, DamagedLogError) as error:
            self.error = None if self._found else self._partition.storage_error(error)
        return self._found[-1].next_offset if self._found else self._found_first

    def _find(self, end: int) -> None:
        log, offset, room = self._log, self._found_first, self._max_bytes - self.size
        while offset < end:
            # A read that has to be checked looks at as many bytes as it is allowed.
            guess = min(room, (end - offset) * self.record_bytes + _LEAST_READ_BYTES)
            if end - offset > 1 and (
                region := log.read(offset, end, guess, False, self._may_block)[0]
            ):
                offset, room = self._add(region, offset), room - region.size
                if offset >= end:
                    return
            region = log.read(offset, self.limit_offset, 1, True, self._may_block)[0]
            if region is None:
                return
            if region.size > room and (self._found or self._taken or not self._is_first):
                return
            offset, room = self._add(region, offset), room - region.size

    def _add(self, region: Region, offset: int) -> int:
        self.record_bytes = region.size // (region.next_offset - offset) + 1
        _append(self._found, region)
        return region.next_offset

    def sift(self, window: Window) -> bool:
        if not self._found:
            return True
        first, end, rules = self._found_first, self._found[-1].next_offset, window.rules
        try:
            aborted: dict[int, list[range]] = {}
            for each in aborted_between(self._log, first, end) if rules.is_read_committed else ():
                offsets = range(each.first_offset, each.marker_offset)
                aborted.setdefault(each.producer_id, []).append(offsets)
            must_look = aborted or rules.waits_for_timestamp or self._log.gaps_file is not None
            if must_look and self._has_news(window, aborted):
                self._sift_count += 1
                self._sifted_bytes += sum(map(len, self._found))
                return False
        except (OSError, DamagedLogError) as error:
            self.error = self._partition.storage_error(error)
            return False
        for region in self._found:
            self.size += region.size
            _append(self._taken, region)
        self._taken_end = end
        return True

    def _has_news(self, window: Window, aborted: dict[int, list[range]]) -> bool:
        has_news, offset = False, self._found_first
        for batch, header in self._batches():
            base, end = header.base_offset, header.next_offset
            is_aborted = header.attributes & (TRANSACTIONAL | CONTROL) == TRANSACTIONAL and any(
                base in offsets for offsets in aborted.get(header.producer_id, ())
            )
            useless_end = end if is_aborted or not header.record_count else base
            has_news |= offset < useless_end and window.skip(offset, useless_end)
            offset = end
            is_early = header.max_timestamp > self._now_ms and window.rules.waits_for_timestamp
            is_senders_time = not header.attributes & (LOG_APPEND_TIME | CONTROL)
            if is_early and is_senders_time and window.has_untimed(base, end):
                has_news = True
                if header.record_count == 1:
                    window.defer(base, end, _rounded_up(header.max_timestamp))
                else:
                    self.untimed = [*(self.untimed or ()), batch]
        return has_news

    def _batches(self) -> Iterator[tuple[memoryview, BatchHeader]]:
        for region in self._found:
            yield from split_batches(memoryview(region.read()))


async def due_times(
    batch: memoryview, now_ms: int, most_ranges: Callable[[], int], turns: pacing.Turns
) -> list[tuple[int, int, int | None]]:
    """Ranges that cover the batch, each with the time that it waits for, or None if it is due.

    After `most_ranges`, the rest waits as one for the batch's latest timestamp.
    """
    header = read_header(batch)
    latest_ms = _rounded_up(header.max_timestamp)

    async def scan(limit: int) -> list[tuple[int, int, int | None]]:
        body = await pacing.inflate(header.attributes & CODEC_MASK, batch[HEADER_BYTES:], limit)
        pace, first, due_ms = pacing.Pace(), header.base_offset, None
        runs: list[tuple[int, int, int | None]] = []
        most = most_ranges()  # Only now, as others may have taken memory while this one waited.
        for record in skim_records(body, header.record_count, first, header.base_timestamp):
            own_due_ms = _rounded_up(record.timestamp) if record.timestamp > now_ms else None
            if own_due_ms != due_ms:
                runs.append((first, record.offset, due_ms))
                first, due_ms = record.offset, own_due_ms
                if len(runs) >= most:
                    due_ms = latest_ms
                    break
            if pace.is_due():
                await pace.rest()
        return [*runs, (first, header.next_offset, due_ms)]

    try:
        return await turns.take(scan)
    except ValueError:
        # Its workers will say that they cannot read it.
        return [(header.base_offset, header.next_offset, latest_ms)]


def _rounded_up(timestamp: int) -> int:
    return timestamp + -timestamp % _TICK_MS


def _append(regions: list[Region], region: Region) -> None:
    if not (regions and regions[-1].absorb(region)):
        regions.append(region)
