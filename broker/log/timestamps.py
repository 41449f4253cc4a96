"""Finding records by time."""

import logging
from typing import NamedTuple

import trio

from ottla.broker import pacing
from ottla.broker.log.files import DamagedLogError, LogFile
from ottla.broker.log.log import Log
from ottla.broker.log.segment import Segment
from ottla.protocol.records.batch import (
    CODEC_MASK,
    HEADER_BYTES,
    LOG_APPEND_TIME,
    NO_TIMESTAMP,
    BatchHeader,
    checksum,
)
from ottla.protocol.records.record import skim_records

logger = logging.getLogger(__name__)

_HEADERS_PER_SLICE = 2000
_turns = pacing.Turns()


class Found(NamedTuple):
    offset: int
    timestamp: int
    leader_epoch: int


async def first_at_or_after(log: Log, timestamp: int) -> Found | None:
    """The lowest offset whose record is not older than `timestamp`."""
    for segment in list(log.segments[log.segment_number(log.start_offset) :]):
        if segment.max_timestamp < timestamp or not segment.size:
            continue
        if not _is_indexed_truly(segment, timestamp):
            logger.warning("%s does not match its log; rebuilding it.", segment.times.file.path)
            segment.rebuild_indexes()
        start = segment.position_before_time(timestamp)
        if log.start_offset > segment.base_offset:
            start = max(start, segment.position_of(log.start_offset))
        for count, (position, header) in enumerate(segment.walk(start, segment.size), 1):
            may_match = header.max_timestamp >= timestamp
            if may_match and (
                found := await _first_in(segment.file, position, header, timestamp, log)
            ):
                return found
            if count % _HEADERS_PER_SLICE == 0:
                await trio.lowlevel.checkpoint()
    return None


async def _first_in(
    file: LogFile, position: int, header: BatchHeader, timestamp: int, log: Log
) -> Found | None:
    # Before any wait, during which compaction could replace the file.
    batch = memoryview(file.read(position, header.size))
    if checksum(batch) != header.crc:
        raise DamagedLogError(f"{file.path} is damaged at byte {position}")

    async def search(limit: int) -> Found | None:
        body = await pacing.inflate(header.attributes & CODEC_MASK, batch[HEADER_BYTES:], limit)
        pace, bases = pacing.Pace(), (header.base_offset, header.base_timestamp)
        for record in skim_records(body, header.record_count, *bases):
            at_ms = (
                header.max_timestamp if header.attributes & LOG_APPEND_TIME else record.timestamp
            )
            if at_ms >= timestamp and record.offset >= log.start_offset:
                return Found(record.offset, at_ms, header.leader_epoch)
            if pace.is_due():
                await pace.rest()
        return None

    return await _turns.take(search)


async def newest(log: Log) -> Found | None:
    """The first record that has the log's greatest timestamp."""
    greatest = max(segment.max_timestamp for segment in log.segments)
    return None if greatest == NO_TIMESTAMP else await first_at_or_after(log, greatest)


def _is_indexed_truly(segment: Segment, timestamp: int) -> bool:
    """Checks the entries on both sides of `timestamp`, as a wrong one would hide records."""
    times = segment.times
    earlier = times.count_up_to(0, timestamp - 1)
    entries = [times.entry(n) for n in (earlier - 1, earlier) if 0 <= n < times.count]
    if entries and earlier == times.count and entries[0][0] != segment.summary().indexed_timestamp:
        return False
    return all(_is_batch(segment, *entry) for entry in entries)


def _is_batch(segment: Segment, max_timestamp: int, relative_offset: int) -> bool:
    offset = segment.base_offset + relative_offset
    for _, header in segment.walk(segment.position_of(offset), segment.size):
        return (header.max_timestamp, header.next_offset - 1) == (max_timestamp, offset)
    return False
