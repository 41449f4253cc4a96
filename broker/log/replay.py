"""Reads a log back: for the coordinators that keep their state in one, and to derive its own."""

from collections.abc import AsyncIterator, Iterator

import trio

from ottla.broker.log.files import ColdReadError, DamagedLogError, warm_up
from ottla.broker.log.log import Log
from ottla.broker.log.segment import Segment
from ottla.protocol.records.batch import CONTROL, BatchHeader, checksum, split_batches
from ottla.protocol.records.markers import Marker, read_marker

_SLICE_BYTES = 128 << 10


async def replay(log: Log) -> AsyncIterator[tuple[memoryview, BatchHeader]]:
    """Every batch up to the log's end, letting other tasks run between slices."""
    offset, is_warm = 0, False
    while (offset := max(offset, log.start_offset)) < log.end_offset:
        try:
            region, _ = log.read(offset, log.end_offset, _SLICE_BYTES, True, is_warm)
        except ColdReadError as cold:
            await warm_up(cold.region)
            is_warm = True
            continue
        slice_start, is_warm = offset, False
        for batch, header in split_batches(memoryview(region.read() if region else b"")):
            if checksum(batch) != header.crc:
                break
            offset = header.next_offset
            yield batch, header
        if offset == slice_start:
            raise DamagedLogError(f"{log.folder.path} is damaged at offset {offset}")
        await trio.lowlevel.checkpoint()


def walk_log(
    log: Log, start_offset: int, end_offset: int
) -> Iterator[tuple[Segment, BatchHeader, Marker | None]]:
    """The header of each batch between these offsets, and its marker if it is one."""
    for segment in log.segments[log.segment_number(start_offset) :]:
        for position, header in segment.walk(segment.position_of(start_offset), segment.size):
            if header.base_offset >= end_offset:
                return
            marker = None
            if header.attributes & CONTROL:
                batch = memoryview(segment.file.read(position, header.size))
                if checksum(batch) != header.crc:
                    raise DamagedLogError(f"{segment.file.path} is damaged at byte {position}")
                marker = read_marker(batch)
            yield segment, header, marker
