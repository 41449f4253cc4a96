"""Damage inside a log, where no replica has a sound copy: it is set aside, and the rest is kept.

Each log is first recovered, as a start would do.
"""

import contextlib
import logging
import math
from collections.abc import AsyncIterator
from functools import partial

from ottla.broker.clock import wall_ms
from ottla.broker.log.directory import LogDirectory
from ottla.broker.log.doubt import settle_doubt
from ottla.broker.log.durability import Durability
from ottla.broker.log.files import DamagedLogError, Folder, OpenFiles
from ottla.broker.log.log import Log
from ottla.broker.log.mending import NO_COPY_FILE_NAME, Batch, Hole, Mending, Wanted
from ottla.broker.log.recovery import recover
from ottla.broker.log.segment import Segment
from ottla.broker.repair.finding import Finding
from ottla.broker.repair.holdings import Holding, Holdings
from ottla.broker.repair.stored import Stored
from ottla.broker.settings import TopicSettings
from ottla.protocol.records.batch import (
    CONTROL,
    HEADER_BYTES,
    LENGTH_END,
    MAGIC,
    MAGIC_POSITION,
    checksum,
    read_header,
    stamp,
)
from ottla.protocol.records.markers import Marker, build_marker

logger = logging.getLogger(__name__)

_OPEN_FILES = 64
_NAMED_HOLES = 10
_MARKER_BYTES = len(build_marker(Marker(0, 0, True, 0), 0)[0])
_MAX_BATCH_BYTES = 128 << 20


async def check_segments(stored: Stored, holdings: Holdings) -> list[Finding]:
    findings = []
    for holding in holdings.live.values():
        async with _opened(holding) as (_, _, mendings):
            lines = [_describe(each, hole) for each in mendings for hole in each.holes]
        if lines and _may_heal(stored, holding):
            logger.warning(
                "%s is damaged, and is left as it is: once started, the broker copies that part "
                "from another replica. If it finds that none has it, run this again.",
                holding.path,
            )
        elif lines:
            more = [f"And {len(lines) - _NAMED_HOLES} more."] * (len(lines) > _NAMED_HOLES)
            plan = "Set the damaged bytes aside in *.cut-* files there, and keep all other records."
            text = "\n".join([f"{holding.path} is damaged.", *lines[:_NAMED_HOLES], *more, plan])
            findings.append(Finding(text, partial(_set_damage_aside, holding)))
    return findings


def _may_heal(stored: Stored, holding: Holding) -> bool:
    """To give up here what another replica has would lose it for all who read this one."""
    topic, index = stored.topics.get(holding.name[0]), holding.name[1]
    has_others = topic and index < len(topic.partitions) and topic.partitions[index].replicas[1:]
    return bool(has_others) and not (holding.path / NO_COPY_FILE_NAME).exists()


@contextlib.asynccontextmanager
async def _opened(holding: Holding) -> AsyncIterator[tuple[Log, Durability, list[Mending]]]:
    logs, folder = LogDirectory(holding.path.parent), Folder(holding.path, OpenFiles(_OPEN_FILES))
    try:
        log, checkpoint = recover(folder, holding.topic_id, TopicSettings())
        durability, mendings = Durability(log, checkpoint), []
        for segment in log.segments if log.is_on_disk else ():
            mending = Mending(logs, log, durability, segment)
            await mending.find_holes()
            mendings += [mending] * bool(mending.holes)
        yield log, durability, mendings
        await logs.empty_trash(math.inf)
    finally:
        folder.open_files.close_all()


def _describe(mending: Mending, hole: Hole) -> str:
    name, (start, end) = mending.segment.file.name, hole
    where = f"{name}, from byte {start.position}"
    if not (wanted := mending.wanted_for(hole)):
        return f"{where}: no record is affected."
    offsets = f"offsets {wanted[0].start_offset} to {end.offset - 1}"
    if _restored(mending.segment, hole, wanted[0]):
        return f"{where}: {offsets} can be restored exactly."
    return f"{where}: the records at {offsets} are lost, and readers will skip them."


async def _set_damage_aside(holding: Holding) -> None:
    async with _opened(holding) as (log, durability, mendings):
        for mending in mendings:
            for start, end in mending.holes:
                if start.position < (mending.segment.file.size_on_disk() or 0):
                    mending.segment.file.set_aside(start.position, end.position)
            await mending.replace(partial(_what_is_known, log, mending.segment), is_aside=True)
        if log.doubt_offset is not None:
            await settle_doubt(log, durability)
        await durability.checkpoint()
    (holding.path / NO_COPY_FILE_NAME).unlink(missing_ok=True)


async def _what_is_known(
    log: Log, segment: Segment, hole: Hole, wanted: Wanted
) -> AsyncIterator[Batch]:
    if restored := _restored(segment, hole, wanted):
        yield restored
        return
    # Without its marker, a transaction would never end, or end as the producer's next one does.
    for offset, marker in sorted(_markers(log, segment).items()):
        if wanted.start_offset <= offset < wanted.end_offset:
            batch, _ = build_marker(marker, wall_ms())
            stamp(batch, 0, offset, len(batch) - LENGTH_END, wanted.leader_epoch)
            yield batch, read_header(batch)


def _markers(log: Log, segment: Segment) -> dict[int, Marker]:
    """By offset: each producer's last, and those that aborted."""
    producers = log.producers.by_id
    markers = {
        each.marker.offset: Marker(key, each.epoch, True, each.marker.coordinator_epoch)
        for key, each in producers.items()
    }
    try:
        for producer_id, _, offset, _ in segment.aborts.since(0):
            known = markers.get(offset, Marker(producer_id, 0, False, 0))
            markers[offset] = known._replace(is_commit=False)
    except DamagedLogError:
        return {}
    return markers


def _restored(segment: Segment, hole: Hole, wanted: Wanted) -> Batch | None:
    """The hole's one batch, if the damage spared all that its CRC covers, or it is a marker."""
    size = hole.end.position - hole.start.position
    if not HEADER_BYTES <= size <= _MAX_BATCH_BYTES:
        return None
    try:
        if segment.is_foreign():
            return None
        batch = memoryview(bytearray(segment.file.read(hole.start.position, size)))
    except DamagedLogError:
        return None
    stamp(batch, 0, hole.start.offset, size - LENGTH_END, wanted.leader_epoch)
    batch[MAGIC_POSITION] = MAGIC
    is_sound = checksum(batch) == read_header(batch).crc or _unflip_marker(batch)
    header = read_header(batch)
    return (batch, header) if is_sound and header.next_offset == wanted.end_offset else None


def _unflip_marker(batch: memoryview) -> bool:
    """In so few bytes, the CRC can tell which one bit has flipped."""
    for bit in range(8 * len(batch)) if len(batch) == _MARKER_BYTES else ():
        batch[bit // 8] ^= 1 << bit % 8
        header = read_header(batch)
        if checksum(batch) == header.crc and header.attributes & CONTROL:
            return True
        batch[bit // 8] ^= 1 << bit % 8
    return False
