"""Reads a whole log back, for the coordinators that keep their state in one."""

from collections.abc import AsyncIterator

import trio

from ottla.broker.log.files import ColdReadError, DamagedLogError, warm_up
from ottla.broker.log.log import Log
from ottla.protocol.records.batch import CONTROL, batch_records, checksum, split_batches
from ottla.protocol.records.record import Record

_SLICE_BYTES = 128 << 10


async def replay(log: Log) -> AsyncIterator[Record]:
    """Every record up to the log's end, letting other tasks run between slices."""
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
            if not header.attributes & CONTROL:
                for record in batch_records(batch):
                    yield record
        if offset == slice_start:
            raise DamagedLogError(f"{log.folder.path} is damaged at offset {offset}")
        await trio.lowlevel.checkpoint()
