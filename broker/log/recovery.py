"""Opens a log that is on disk: trusts what its checkpoint vouches for, and checks the rest."""

import logging
import os
import re
import shutil
import time

from ottla.broker.log import checkpoint
from ottla.broker.log.aborts import rebuild_aborts
from ottla.broker.log.checkpoint import Checkpoint, Swap, blank_checkpoint
from ottla.broker.log.files import DamagedLogError, Folder, LogFile, open_folder, sync_and_close
from ottla.broker.log.log import GAPS_FILE_NAME, Log
from ottla.broker.log.segment import MAX_RELATIVE_OFFSET, Segment, SegmentSummary
from ottla.broker.settings import TopicSettings
from ottla.protocol.records.batch import HEADER_BYTES, BatchHeader, checksum, read_header

logger = logging.getLogger(__name__)

_SEGMENT_FILE = re.compile(r"(\d{20})\.(log|index|timeindex|txnindex)")
_SCAN_BUFFER_BYTES = 1 << 20
_INCOMPLETE = "the last batch is incomplete"


def recover(
    folder: Folder, topic_id: bytes, settings: TopicSettings
) -> tuple[Log, Checkpoint | None]:
    """Returns the log and the checkpoint that is stored with it. Blocks."""
    stored = _read_checkpoint(folder)  # First, so that a newer format's files are not touched.
    if stored and stored.swap:
        _finish_swap(folder, stored.swap)
    bases = _segments_on_disk(folder)
    state = (
        _still_on_disk(folder, stored, bases) if stored else blank_checkpoint(min(bases, default=0))
    )
    log = Log(folder, topic_id, settings, state)
    log.identity_file.is_dirty = stored is None
    log.is_on_disk = bool(bases)
    if (folder.path / GAPS_FILE_NAME).exists():
        log.gaps_file = LogFile(folder, GAPS_FILE_NAME)
        log.gaps_file.is_dirty = True
    if bases:
        for segment in log.segments:
            _check_vouched(segment, may_have_grown=segment is log.segments[-1])
        _check_aborts(log)
        _scan_tail(log, [base for base in bases if base > log.segments[-1].base_offset])
        log.start_offset = min(max(log.start_offset, log.segments[0].base_offset), log.end_offset)
        log.epochs.drop_before(log.start_offset)
        log.high_watermark = max(log.high_watermark, log.start_offset)
        log.compaction = log.compaction.cut_to(log.end_offset)
    return log, stored


def _finish_swap(folder: Folder, swap: Swap) -> None:
    for name in os.listdir(folder.path):
        match = _SEGMENT_FILE.fullmatch(name)
        if match and swap.base_offset < int(match[1]) < swap.end_offset:
            (folder.path / name).unlink()
    work_folder = folder.path / swap.folder_name
    for name in os.listdir(work_folder) if work_folder.is_dir() else ():
        if name.startswith(f"{swap.base_offset:020}."):
            (work_folder / name).replace(folder.path / name)
    sync_and_close([open_folder(folder.path)])


def _segments_on_disk(folder: Folder) -> list[int]:
    """Also clears away what a crash left half deleted or half written."""
    names = set(os.listdir(folder.path))
    bases = []
    for name in sorted(names):
        match = _SEGMENT_FILE.fullmatch(name)
        if name.endswith(".tmp") and (folder.path / name).is_dir():
            # The last broker's cleaner may not have noticed yet that it is alone.
            shutil.rmtree(folder.path / name, ignore_errors=True)
        elif name.endswith((".deleted", ".tmp")) or (match and f"{match[1]}.log" not in names):
            (folder.path / name).unlink()
        elif match and match[2] == "log":
            bases.append(int(match[1]))
    return sorted(bases)


def _read_checkpoint(folder: Folder) -> Checkpoint | None:
    path = folder.path / checkpoint.FILE_NAME
    try:
        return checkpoint.decode_checkpoint(path.read_bytes())
    except FileNotFoundError:
        return None
    except checkpoint.NewerFormatError as error:
        raise checkpoint.NewerFormatError(f"{path} {error}. Upgrade ottla.") from None
    except checkpoint.UnreadableCheckpointError as error:
        logger.warning("Ignoring %s, as %s. Checking the whole log instead.", path, error)
        return None


def _still_on_disk(folder: Folder, stored: Checkpoint, bases: list[int]) -> Checkpoint:
    """The checkpoint without the oldest segments that have been deleted since."""
    if not bases:
        raise _damaged(folder, f"{folder.path} has lost its segments")
    for base in bases:
        if base < stored.segments[0].base_offset:
            # Retention let this one go, and then a power cut undid the removal.
            for file in Segment(folder, SegmentSummary(base)).files:
                file.path.unlink(missing_ok=True)
    kept = [summary for summary in stored.segments if summary.base_offset >= bases[0]]
    if bases[0] > stored.start_offset:
        logger.warning(
            "%s now starts at offset %d: its older segments were deleted.", folder.path, bases[0]
        )
    if kept:
        return stored._replace(segments=kept)
    if bases[0] < stored.recovery_point:
        raise _damaged(folder, f"{folder.path} holds segments that its checkpoint does not know")
    return stored._replace(segments=[SegmentSummary(bases[0])], recovery_point=bases[0])


def _check_vouched(segment: Segment, may_have_grown: bool) -> None:
    file = segment.file
    size = file.size_on_disk()
    if size is None:
        raise _damaged(file.folder, f"{file.path} is missing")
    if size < segment.size or (size > segment.size and not may_have_grown):
        problem = f"{file.path} has {size} bytes where {segment.size} were safely written"
        raise _damaged(file.folder, problem)
    for index in (segment.offsets, segment.times):
        index_size = index.file.size_on_disk()
        if index_size is None or index_size < index.size:
            try:
                segment.rebuild_indexes()
            except DamagedLogError as error:
                raise _damaged(file.folder, str(error)) from None
            return
        if index_size > index.size:
            index.file.truncate(index.size)


def _check_aborts(log: Log) -> None:
    for segment in log.segments:
        aborts = segment.aborts
        size = aborts.file.size_on_disk()
        if (size or 0) < aborts.size:
            try:
                return rebuild_aborts(log)
            except DamagedLogError as error:
                raise _damaged(log.folder, str(error)) from None
        if size is not None and not aborts.count:
            aborts.reset()
        elif size and size > aborts.size:
            aborts.file.truncate(aborts.size)
    return None


def _damaged(folder: Folder, problem: str) -> DamagedLogError:
    return DamagedLogError(
        f"{problem}. Restore the folder, or delete {folder.path / checkpoint.FILE_NAME} "
        "to keep the records before the damage."
    )


def _scan_tail(log: Log, later_bases: list[int]) -> None:
    """Takes in the batches past the recovery point, up to the first that is not right."""
    while (fault := _scan_segment(log, log.segments[-1])) is None and later_bases:
        if later_bases[0] != log.end_offset:
            fault = f"the next segment starts at offset {later_bases[0]}"
            break
        log.segments[-1].index_max_timestamp()
        log.segments.append(Segment(log.folder, SegmentSummary(later_bases.pop(0))))
        log.segments[-1].rebuild_indexes()
        log.segments[-1].aborts.reset()
    if fault:
        _cut(log, fault, later_bases)


def _scan_segment(log: Log, segment: Segment) -> str | None:
    """Returns what is wrong with the first batch that cannot be kept."""
    file_size = segment.file.size_on_disk() or 0
    if segment.size == file_size:
        return None
    segment.file.is_dirty = True
    now_ms = int(time.time() * 1000)
    every = log.settings.index_interval_bytes
    with open(segment.file.path, "rb", buffering=_SCAN_BUFFER_BYTES) as file:
        file.seek(segment.size)
        while left := file_size - segment.size:
            if left < HEADER_BYTES:
                return _INCOMPLETE
            head = file.read(HEADER_BYTES)
            header = read_header(head)
            if fault := _header_fault(header, log, left):
                return fault
            batch = memoryview(head + file.read(header.size - HEADER_BYTES))
            if checksum(batch) != header.crc:
                return "a batch does not match its CRC"
            segment.note(header.size, header.max_timestamp, header.next_offset - 1, every)
            log.note(batch, header, header.base_offset, header.leader_epoch, now_ms)
    return None


def _header_fault(header: BatchHeader, log: Log, bytes_left: int) -> str | None:
    if not header.is_plausible:
        return "a batch's header is garbled"
    gap, span = (
        header.base_offset - log.end_offset,
        header.next_offset - log.segments[-1].base_offset,
    )
    if gap and not (log.gaps_file and gap > 0 and span - 1 <= MAX_RELATIVE_OFFSET):
        return f"a batch claims offset {header.base_offset}"
    return _INCOMPLETE if header.size > bytes_left else None


def _cut(log: Log, fault: str, later_bases: list[int]) -> None:
    """Moves everything past the last good batch into files that the log ignores."""
    segment = log.segments[-1]
    suffix = f".cut-{time.time_ns() // 1_000_000}"
    cut_bytes = (segment.file.size_on_disk() or 0) - segment.size
    if cut_bytes:
        with (
            open(segment.file.path, "rb") as source,
            open(f"{segment.file.path}{suffix}", "wb") as copy,
        ):
            source.seek(segment.size)
            shutil.copyfileobj(source, copy)
            copy.flush()
            os.fsync(copy.fileno())
    for base in later_bases:
        later = Segment(log.folder, SegmentSummary(base))
        cut_bytes += later.file.size_on_disk() or 0
        later.file.rename(later.file.name + suffix)
        for index in (later.offsets, later.times, later.aborts):
            index.file.path.unlink(missing_ok=True)
    sync_and_close([open_folder(log.folder.path)])
    segment.file.truncate(segment.size)
    log.was_torn = True
    logger.warning(
        "Cut a torn tail of %d bytes from %s at offset %d: %s. The bytes are kept in *%s there.",
        cut_bytes,
        log.folder.path,
        log.end_offset,
        fault,
        suffix,
    )
