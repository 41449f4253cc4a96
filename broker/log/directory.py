"""All of a broker's logs: finding them at start-up, and putting away those that are deleted."""

import contextlib
import heapq
import logging
import os
import re
import resource
import shutil
import time
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import trio

from ottla.broker.log import checkpoint, identity
from ottla.broker.log.durability import Durability
from ottla.broker.log.files import DamagedLogError, Folder, OpenFiles
from ottla.broker.log.log import Log
from ottla.broker.log.recovery import recover
from ottla.broker.log.segment import Segment
from ottla.broker.settings import TopicSettings

logger = logging.getLogger(__name__)

_PARTITION_FOLDER = re.compile(r"([a-zA-Z0-9._-]+)-(0|[1-9][0-9]*)")
_DELETED_SUFFIX = "-delete"
_DELETED_FOLDER = re.compile(rf".+\.[0-9a-f]{{32}}{_DELETED_SUFFIX}")
_MAX_OPEN_FILES = 8192

PartitionName = tuple[str, int]
LogEnd = tuple[PartitionName, bytes, int]
"""A partition, its topic's id and its end offset."""


def fingerprint_of(ends: Iterable[LogEnd]) -> str:
    """Changes if any log that has had records goes missing, or ends elsewhere."""
    return f"{zlib.crc32(repr(sorted(end for end in ends if end[2])).encode()):08x}"


def partition_folders(path: Path) -> list[Path]:
    entries = [entry for entry in os.scandir(path) if _PARTITION_FOLDER.fullmatch(entry.name)]
    return sorted(Path(entry.path) for entry in entries if entry.is_dir())


class LogDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        handle_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if handle_limit == resource.RLIM_INFINITY:
            handle_limit = 2 * _MAX_OPEN_FILES
        self._open_files = OpenFiles(max(8, min(_MAX_OPEN_FILES, handle_limit // 2)))
        self.logs: dict[PartitionName, tuple[Log, Durability]] = {}
        self._trash: list[tuple[float, Path]] = []
        """A heap, by when each path may be removed."""

    def __iter__(self) -> Iterator[tuple[Log, Durability]]:
        return iter(list(self.logs.values()))

    def fingerprint(self) -> str:
        return fingerprint_of(
            (name, log.topic_id, log.end_offset) for name, (log, _) in self.logs.items()
        )

    def load(self, settings: TopicSettings) -> None:
        """Recovers every partition that is on disk. Blocks."""
        for entry in list(os.scandir(self.path)):
            path = Path(entry.path)
            if _DELETED_FOLDER.fullmatch(entry.name):
                self.throw_away(path, 0)
            elif entry.is_dir() and (match := _PARTITION_FOLDER.fullmatch(entry.name)):
                topic_id = _topic_id_of(path)
                if topic_id is not None:
                    log, stored = recover(Folder(path, self._open_files), topic_id, settings)
                    self.logs[match[1], int(match[2])] = log, Durability(log, stored)

    def open(
        self, name: PartitionName, topic_id: bytes, settings: TopicSettings, start_offset: int = 0
    ) -> tuple[Log, Durability]:
        """The partition's log. That of an earlier topic of the same name is deleted."""
        if name in self.logs and self.logs[name][0].topic_id != topic_id:
            self.delete(name)
        if name not in self.logs:
            folder = Folder(self.path / f"{name[0]}-{name[1]}", self._open_files)
            log = Log(folder, topic_id, settings, checkpoint.blank_checkpoint(start_offset))
            self.logs[name] = log, Durability(log, None)
        return self.logs[name]

    def delete(self, name: PartitionName) -> None:
        log, durability = self.logs.pop(name)
        durability.is_closed = True
        folder = log.folder
        path, folder.path = folder.path, _renamed(folder.path, _DELETED_SUFFIX)
        try:
            path.rename(folder.path)
            self.throw_away(folder.path, log.settings.file_delete_delay_ms)
        except FileNotFoundError:
            pass
        except OSError:
            # A full disk may have no room for the longer name. In this order a crash leaves a
            # folder that the next start sets aside.
            _remove([path / checkpoint.FILE_NAME, path / identity.FILE_NAME, path])
        for segment in log.segments:
            for file in segment.files:
                file.close()

    def discard(self, segment: Segment, delay_ms: int) -> None:
        for file in segment.files:
            file.close()
            # By the time that it is removed, a live file may have taken over its old name.
            with contextlib.suppress(FileNotFoundError):
                if not file.name.endswith(".deleted"):
                    file.rename(f"{file.name}.deleted")
                self.throw_away(file.path, delay_ms)

    def free_name(self, segment: Segment, delay_ms: int) -> None:
        """Discards a segment under a name unlike that of any earlier one with its offset."""
        suffix = f".{os.urandom(4).hex()}.deleted"
        for file in segment.files:
            file.rename(file.name + suffix)
        self.discard(segment, delay_ms)

    async def empty_trash(self, now: float) -> None:
        """Removes what is due by `now`, on `time.monotonic`."""
        due = []
        while self._trash and self._trash[0][0] <= now:
            due.append(heapq.heappop(self._trash)[1])
        if due:
            # A late read may have reopened one, and an open file keeps its disk space.
            self._open_files.close_within(set(due))
            await trio.to_thread.run_sync(_remove, due)

    def throw_away(self, path: Path, delay_ms: int) -> None:
        heapq.heappush(self._trash, (time.monotonic() + delay_ms / 1000, path))


def _renamed(path: Path, suffix: str) -> Path:
    # A topic's name can be nearly as long as a file name may be.
    return path.with_name(f"{path.name[:200]}.{os.urandom(16).hex()}{suffix}")


def _topic_id_of(path: Path) -> bytes | None:
    """None for a folder that a crash caught while it was being made, which is set aside."""
    file = path / identity.FILE_NAME
    topic_id = identity.decode_identity(file.read_bytes()) if file.exists() else None
    if topic_id is None:
        if (path / checkpoint.FILE_NAME).exists():
            raise DamagedLogError(
                f"{file} is missing or damaged, so the folder's topic is unknown. "
                "Restore the file, or move the folder away."
            )
        aside = path.rename(_renamed(path, "-stray"))
        logger.warning("%s names no topic, so it was moved to %s.", path, aside.name)
    return topic_id


def _remove(paths: list[Path]) -> None:
    for path in paths:
        try:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        except OSError as error:
            logger.warning("Could not remove %s: %s.", path, error.strerror)
