"""One file of batches, named by its first offset, with its indexes."""

import contextlib
import logging
from bisect import bisect_right
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from ottla.broker.log.files import ColdReadError, DamagedLogError, Folder, LogFile, Region
from ottla.broker.log.segments.index import OFFSET_ENTRY, TIME_ENTRY, AbortIndex, Index
from ottla.protocol.records.batch import (
    HEADER_BYTES,
    LENGTH_END,
    NO_TIMESTAMP,
    BatchHeader,
    checksum,
    read_header,
)

logger = logging.getLogger(__name__)

DEFAULT_INDEX_INTERVAL_BYTES = 4096
MAX_RELATIVE_OFFSET = (1 << 31) - 1
UNKNOWN_CRC = -1
_WALK_CHUNK_BYTES = 8192
_base_offset = attrgetter("base_offset")

Batch = tuple[memoryview, BatchHeader]


class SegmentSummary(NamedTuple):
    """All that is needed to open a segment without reading it."""

    base_offset: int
    size: int = 0
    first_timestamp: int = NO_TIMESTAMP
    max_timestamp: int = NO_TIMESTAMP
    offset_of_max_timestamp: int = -1
    indexed_position: int = 0
    indexed_timestamp: int = NO_TIMESTAMP
    offset_entries: int = 0
    time_entries: int = 0
    abort_entries: int = 0
    first_crc: int = UNKNOWN_CRC
    """That of the first batch, by which another partition's file is told from this one."""
    offsets_crc: int = 0
    times_crc: int = 0
    aborts_crc: int = 0


class Segment:
    def __init__(self, folder: Folder, summary: SegmentSummary) -> None:
        stem = f"{summary.base_offset:020}"
        self.base_offset = summary.base_offset
        self.created_ms = folder.clock.wall_ms()
        self.file = LogFile(folder, f"{stem}.log")
        self.offsets = Index(
            LogFile(folder, f"{stem}.index"),
            OFFSET_ENTRY,
            summary.offset_entries,
            summary.offsets_crc,
        )
        self.times = Index(
            LogFile(folder, f"{stem}.timeindex"),
            TIME_ENTRY,
            summary.time_entries,
            summary.times_crc,
        )
        self.aborts = AbortIndex(
            LogFile(folder, f"{stem}.txnindex"), summary.abort_entries, summary.aborts_crc
        )
        self.is_identified = False
        self._adopt(summary)

    def _adopt(self, summary: SegmentSummary) -> None:
        self.size = summary.size
        self.first_crc = summary.first_crc
        self.first_timestamp = summary.first_timestamp
        self.max_timestamp = summary.max_timestamp
        self.offset_of_max_timestamp = summary.offset_of_max_timestamp
        self._indexed_position = summary.indexed_position
        self._indexed_timestamp = summary.indexed_timestamp

    @property
    def files(self) -> tuple[LogFile, ...]:
        always = self.file, self.offsets.file, self.times.file
        return (*always, self.aborts.file) if self.aborts.has_file else always

    @property
    def oldest_ms(self) -> int:
        return self.first_timestamp if self.first_timestamp >= 0 else self.created_ms

    def store_indexes(self) -> None:
        for index in (self.offsets, self.times, self.aborts):
            index.store()

    def summary(self) -> SegmentSummary:
        return SegmentSummary(
            self.base_offset,
            self.size,
            self.first_timestamp,
            self.max_timestamp,
            self.offset_of_max_timestamp,
            self._indexed_position,
            self._indexed_timestamp,
            self.offsets.count,
            self.times.count,
            self.aborts.count,
            self.first_crc,
            self.offsets.crc,
            self.times.crc,
            self.aborts.crc,
        )

    def create(self) -> None:
        # The log file comes last: recovery takes it for a segment, and ignores lone indexes.
        self.offsets.file.store()
        self.times.file.store()
        self.file.create()

    def append(
        self, batch: memoryview, header: BatchHeader, last_offset: int, every: int, must_index: bool
    ) -> None:
        self.write([batch])
        self.note(header, last_offset, every, must_index)

    def write(self, batches: list[memoryview]) -> None:
        """They are part of the segment only once each is noted."""
        file = self.file
        try:
            written = file.folder.disk.pwritev(file.handle(), batches, self.size)
            file.is_dirty = True
            if written < sum(map(len, batches)):
                file.write(self.size + written, b"".join(batches)[written:])
        except OSError:
            with contextlib.suppress(OSError):
                file.truncate(self.size)
            raise

    def note(self, header: BatchHeader, last_offset: int, every: int, must_index: bool) -> None:
        """Accounts for the batch that now ends the file, indexing it `every` so many bytes.

        One that follows a gap or damage must be indexed, as nothing else bears out its offset.
        """
        position, max_timestamp = self.size, header.max_timestamp
        self.size = position + header.length + LENGTH_END
        if position == 0:
            self.first_timestamp, self.first_crc = max_timestamp, header.crc
        if max_timestamp > self.max_timestamp:
            self.max_timestamp = max_timestamp
            self.offset_of_max_timestamp = last_offset
        if must_index or position - self._indexed_position > every:
            self._indexed_position = position
            self.offsets.append(last_offset - self.base_offset, position)
            self.index_max_timestamp()

    def is_foreign(self) -> bool:
        """Whether the file starts with a sound batch, but not with the one that was written."""
        if not self.is_identified and self.size and self.first_crc != UNKNOWN_CRC:
            header = read_header(self.file.read(0, HEADER_BYTES))
            is_another = header.crc != self.first_crc and header.is_plausible
            if is_another and checksum(self.file.peek(0, header.size)) == header.crc:
                return True
        self.is_identified = True
        return False

    def index_max_timestamp(self) -> None:
        if self.max_timestamp > self._indexed_timestamp:
            self._indexed_timestamp = self.max_timestamp
            self.times.append(self.max_timestamp, self.offset_of_max_timestamp - self.base_offset)

    def rebuild_indexes(self) -> None:
        before = self.summary()
        self.offsets.reset()
        self.times.reset()
        self._adopt(SegmentSummary(self.base_offset))
        next_offset = self.base_offset
        try:
            for _, header in self.walk(0, before.size):
                gap, next_offset = header.base_offset - next_offset, header.next_offset
                self.note(header, next_offset - 1, DEFAULT_INDEX_INTERVAL_BYTES, gap > 0)
        finally:
            # These are surer than headers that may be damaged, and retention goes by them.
            self.size, self.first_crc = before.size, before.first_crc
            self.first_timestamp, self.max_timestamp = before.first_timestamp, before.max_timestamp
            self.offset_of_max_timestamp = before.offset_of_max_timestamp

    def renew_if_damaged(self, index: Index) -> bool:
        """Call when the index and the log disagree. Returns False if the log is at fault."""
        if index.is_intact():
            return False
        logger.warning("%s does not match its log; rebuilding it.", index.file.path)
        self.rebuild_indexes()
        return True

    def truncate(self, size: int, end_offset: int) -> None:
        """Keeps the batches before byte `size`, which are those below `end_offset`."""
        offset_count = self.offsets.count_up_to(1, size - 1)
        time_count = self.times.count_up_to(1, end_offset - 1 - self.base_offset)
        indexed_position = self.offsets.entry(offset_count - 1)[1] if offset_count else 0
        indexed_timestamp, relative = self.times.entry(time_count - 1) if time_count else (-1, -1)
        newest = indexed_timestamp, self.base_offset + relative
        for _, header in self.walk(indexed_position, size):
            if header.max_timestamp > newest[0]:
                newest = header.max_timestamp, header.next_offset - 1
        if size:
            self.file.truncate(size)
        else:
            self.file.create()  # It may be missing.
        self.file.truncations += 1
        self.size = size
        self.max_timestamp, self.offset_of_max_timestamp = newest
        self._indexed_position, self._indexed_timestamp = indexed_position, indexed_timestamp
        self.offsets.truncate(offset_count)
        self.times.truncate(time_count)
        self.aborts.drop_from(end_offset)

    def walk(self, position: int, end: int) -> Iterator[tuple[int, BatchHeader]]:
        """The position and header of each batch from `position` to `end`."""
        chunk, chunk_position = b"", position
        lowest, highest = self.base_offset, self.base_offset + MAX_RELATIVE_OFFSET
        while position < end:
            if position + HEADER_BYTES > chunk_position + len(chunk):
                size = max(HEADER_BYTES, min(_WALK_CHUNK_BYTES, end - position))
                chunk, chunk_position = self.file.read(position, size), position
            header = read_header(chunk, position - chunk_position)
            last_offset = header.base_offset + header.last_offset_delta
            is_in_order = lowest <= header.base_offset and last_offset <= highest
            if not (header.is_plausible and is_in_order) or position + header.size > end:
                raise self.damaged(position, lowest, "a batch's header is garbled")
            yield position, header
            position, lowest = position + header.size, last_offset + 1

    def damaged(self, position: int, offset: int, fault: str) -> DamagedLogError:
        message = f"{self.file.path} is damaged at byte {position} (offset {offset}): {fault}"
        return DamagedLogError(message, self.file, offset)

    def position_of(self, offset: int) -> int:
        """Where the first batch that ends at or after `offset` starts, or the segment's size."""
        for position, header in self.walk(self.indexed_before(offset + 1)[1], self.size):
            if header.next_offset > offset:
                return position
        return self.size

    def require_cached(self, offset: int, position: int | None, max_bytes: int) -> None:
        """Raises ColdReadError if a read from there would wait for the disk."""
        if position is None:
            entry = self.offsets.floor(0, offset - self.base_offset)
            position = min(max(entry[1], 0), self.size) if entry else 0
        size = min(max(max_bytes, 1), self.size - position)
        file = self.file
        if size and (file.runs_past_warm_up(position, size) or not file.is_cached(position, size)):
            raise ColdReadError(Region(file, position, size))

    def indexed_before(self, offset: int) -> tuple[int, int]:
        """The base offset and position of the first batch, or of one close below `offset`."""
        return self._indexed_batch(0, offset - 1 - self.base_offset)

    def offset_before_time(self, timestamp: int) -> int:
        """An offset close before the first batch that reaches `timestamp`."""
        earlier = self.times.count_up_to(0, timestamp - 1)
        if earlier == self.times.count:
            return self._indexed_batch(1, self.size)[0]
        # That entry was made at the first indexed batch on or after the one that we want.
        return self._indexed_batch(0, self.times.entry(earlier)[1] - 1)[0]

    def _indexed_batch(self, column: int, key: int) -> tuple[int, int]:
        try:
            entry = self.offsets.floor(column, key)
            if entry is None:
                return self.base_offset, 0
            if header := self.header_at(*entry):
                return header.base_offset, entry[1]
            last_offset = self.base_offset + entry[0]
            raise self.damaged(entry[1], last_offset, "a batch is not the one that was indexed")
        except DamagedLogError:
            if not self.renew_if_damaged(self.offsets):
                raise
        return self._indexed_batch(column, key)

    def header_at(self, relative_offset: int, position: int) -> BatchHeader | None:
        """That of the batch which an index entry names, if it is there."""
        if not 0 <= position <= self.size - HEADER_BYTES:
            return None
        header = read_header(self.file.read(position, HEADER_BYTES))
        return header if header.next_offset - 1 == self.base_offset + relative_offset else None


def segment_number(segments: list[Segment], offset: int) -> int:
    return max(bisect_right(segments, offset, key=_base_offset) - 1, 0)
