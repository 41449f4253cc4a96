"""Finding records by time."""

from typing import NamedTuple

import trio

from ottla.broker.log.log import Log
from ottla.protocol.records.batch import NO_TIMESTAMP, batch_records

_HEADERS_PER_SLICE = 2000
_RECORDS_PER_SLICE = 2000


class Found(NamedTuple):
    offset: int
    timestamp: int
    leader_epoch: int


async def first_at_or_after(log: Log, timestamp: int) -> Found | None:
    """The lowest offset whose record is not older than `timestamp`."""
    for segment in list(log.segments[log.segment_number(log.start_offset) :]):
        if segment.max_timestamp < timestamp or not segment.size:
            continue
        start = segment.position_before_time(timestamp)
        if log.start_offset > segment.base_offset:
            start = max(start, segment.position_of(log.start_offset))
        for count, (position, header) in enumerate(segment.walk(start, segment.size), 1):
            if header.max_timestamp >= timestamp:
                batch = memoryview(segment.file.read(position, header.size))
                for seen, record in enumerate(batch_records(batch), 1):
                    if record.timestamp >= timestamp and record.offset >= log.start_offset:
                        return Found(record.offset, record.timestamp, header.leader_epoch)
                    if seen % _RECORDS_PER_SLICE == 0:
                        await trio.lowlevel.checkpoint()
            if count % _HEADERS_PER_SLICE == 0:
                await trio.lowlevel.checkpoint()
    return None


async def newest(log: Log) -> Found | None:
    """The first record that has the log's greatest timestamp."""
    greatest = max(segment.max_timestamp for segment in log.segments)
    return None if greatest == NO_TIMESTAMP else await first_at_or_after(log, greatest)
