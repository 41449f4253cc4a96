"""Checks stored batches against their CRCs, and the fields that those leave out against the log."""

from ottla.broker.log.files import DamagedLogError, Region
from ottla.broker.log.log import Log
from ottla.protocol.records.batch import (
    HEADER_BYTES,
    BatchHeader,
    checksum,
    read_header,
    split_batches,
)


def check_region(log: Log, offset: int, region: Region) -> None:
    """Raises DamagedLogError unless what `log.read` just found at `offset` is as it was written."""
    number = log.segment_number(offset)
    segment, end = log.segments[number], region.position + region.size
    # From a batch whose offset the index or the file's name bears out.
    start = position = min(segment.position_before(offset), region.position)
    data = memoryview(segment.file.read(start, min(end + HEADER_BYTES, segment.size) - start))
    next_offset = read_header(data).base_offset if start else segment.base_offset

    def damaged(fault: str) -> DamagedLogError:
        return DamagedLogError(
            f"{segment.file.path} is damaged at byte {position} (offset {next_offset}): {fault}"
        )

    for batch, header in split_batches(data[: end - start]):
        if fault := _fault(log, batch, header, next_offset):
            raise damaged(fault)
        position, next_offset = position + len(batch), header.next_offset
    if position != end:
        raise damaged("a batch's header is garbled")
    # Where gaps are allowed, only what follows shows that an offset is too high.
    if end < segment.size:
        following = read_header(data, end - start).base_offset
    else:
        is_last = segment is log.segments[-1]
        following = log.end_offset if is_last else log.segments[number + 1].base_offset
    if next_offset > following:
        raise damaged(f"what follows claims offset {following}")


def _fault(log: Log, batch: memoryview, header: BatchHeader, next_offset: int) -> str | None:
    if checksum(batch) != header.crc:
        return "a batch does not match its CRC"
    gap = header.base_offset - next_offset
    if gap < 0 or (gap and log.gaps_file is None):
        return f"a batch claims offset {header.base_offset}"
    last_offset = header.next_offset - 1
    if last_offset >= log.start_offset and header.leader_epoch != log.epochs.epoch_at(last_offset):
        return f"a batch claims leader epoch {header.leader_epoch}"
    return None
