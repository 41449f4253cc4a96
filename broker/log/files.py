"""Files that are opened on demand, so that any number of them need a bounded number of handles."""

import contextlib
import errno
import functools
import os
from pathlib import Path

import trio

from ottla._explained import ExplainedError
from ottla.broker.log.reserve import Reserve
from ottla.broker.platform import Platform
from ottla.broker.platform.slots import Slots
from ottla.protocol.records.batch import HEADER_BYTES, BatchHeader, read_header

SCRATCH_BYTES = 1028 << 10
"""Room for a batch of the largest size that is accepted by default."""

_GONE_OR_UNREADABLE = errno.ENOENT, errno.EIO, errno.EISDIR
_CLOSED = -1
_MAX_SYNCS = 40
_WARM_UPS = 8
_READ_AHEAD_FACTOR = 4
_READ_AHEAD_BYTES = 16 << 20
# From here up, a cold read costs more in CPU than in waiting for the disk.
_LARGE_READ_BYTES = 256 << 10
_NOTHING = range(-1, -1)


class DamagedLogError(ExplainedError):
    """Stored bytes are not what was written."""

    def __init__(self, message: str, file: "LogFile | None" = None, offset: int = -1) -> None:
        super().__init__(message)
        self.file = file
        self.offset = offset
        """The first that cannot be read, if that is known."""


class SyncFailedError(ExplainedError):
    """The system may have dropped written data, and a second sync would not say so."""

    def __init__(self, path: Path, error: OSError) -> None:
        super().__init__(
            f"Could not sync {path}: {error.strerror}. Check the disk, then start again."
        )


class Volume:
    """What the logs of one data folder share: the platform, and bounds on handles and threads."""

    def __init__(self, platform: Platform, max_open_files: int = 64) -> None:
        self.platform = platform
        self.reserve = Reserve(platform.disk, Path())
        self.max_open_files = max_open_files
        self.open_files: dict[LogFile, None] = {}
        """In the order of their opening."""
        self.sync_slots = Slots(max(1, min(max_open_files // 32, _MAX_SYNCS)))
        """A sync holds up to 16 handles of its own, so all of them take half as many again."""
        self.warm_up_slots = Slots(_WARM_UPS)
        self.reading_places: dict[tuple[LogFile, int, int], int] = {}
        """By a file, its count of truncations and an offset: where checked reads began or ended."""

    @functools.cached_property
    def scratch(self) -> memoryview:
        """For bytes that are only looked at. Fresh memory would cost more than the look."""
        return memoryview(bytearray(SCRATCH_BYTES))

    def close_all(self) -> None:
        for file in list(self.open_files):
            file.close()

    def close_within(self, paths: set[Path]) -> None:
        for file in list(self.open_files):
            if file.folder.path in paths or file.path in paths:
                file.close()


class Folder:
    """Where a log's files are. They follow it when it is renamed."""

    __slots__ = ("clock", "disk", "path", "random", "volume")

    def __init__(self, path: Path, volume: Volume) -> None:
        self.path = path
        self.volume = volume
        platform = volume.platform
        self.clock, self.disk, self.random = platform.clock, platform.disk, platform.random

    def cut_suffix(self) -> str:
        """Logs ignore a file whose name ends in this."""
        return f".cut-{self.clock.wall_ms()}"


class LogFile:
    __slots__ = ("_handle", "folder", "is_dirty", "name", "truncations", "warmed")

    def __init__(self, folder: Folder, name: str) -> None:
        self._handle = _CLOSED
        self.folder = folder
        self.name = name
        self.is_dirty = False
        """Changed since it was last handed to a sync."""
        self.truncations = 0
        self.warmed = _NOTHING
        """The bytes that a thread last read for a reader of a backlog."""

    @property
    def path(self) -> Path:
        return self.folder.path / self.name

    def handle(self, flags: int = 0) -> int:
        """Good until another file is opened. Use `dup` to keep it across an await."""
        if self._handle == _CLOSED:
            volume = self.folder.volume
            while len(volume.open_files) >= volume.max_open_files:
                next(iter(volume.open_files)).close()
            self._handle = self.folder.disk.open(self.path, os.O_RDWR | flags, 0o644)
            volume.open_files[self] = None
        return self._handle

    def close(self) -> None:
        handle, self._handle = self._handle, _CLOSED
        if handle != _CLOSED:
            del self.folder.volume.open_files[self]
            self.folder.disk.close(handle)

    def create(self) -> None:
        self.close()
        self.handle(os.O_CREAT | os.O_TRUNC)
        self.is_dirty = True

    def store(self, content: bytes = b"") -> None:
        """Makes it anew, and leaves it closed."""
        self.create()
        try:
            if content:
                self.write(0, content)
        finally:
            self.close()

    def delete(self) -> None:
        self.close()
        self.folder.disk.unlink(self.path, missing_ok=True)
        self.is_dirty = False

    def rename(self, name: str) -> None:
        self.folder.disk.rename(self.path, self.folder.path / name)
        self.name = name

    def size_on_disk(self) -> int | None:
        try:
            return self.folder.disk.stat(self.path).st_size
        except FileNotFoundError:
            return None

    def read(self, position: int, size: int) -> bytes:
        try:
            data = self.folder.disk.pread(self.handle(), size, position)
        except OSError as error:
            raise self._as_damage(error) from None
        if len(data) != size:
            raise DamagedLogError(f"{self.path} ends before byte {position + size}", self)
        return data

    def peek(self, position: int, size: int) -> memoryview:
        """As many of these bytes as there are. They last until the next call, on any file."""
        disk = self.folder.disk
        try:
            if size > SCRATCH_BYTES:
                return memoryview(disk.pread(self.handle(), size, position))
            buffer = self.folder.volume.scratch[:size]
            return buffer[: disk.preadv(self.handle(), [buffer], position)]
        except OSError as error:
            raise self._as_damage(error) from None

    def header_at(self, position: int) -> BatchHeader | None:
        """None unless those bytes are there, and could be a batch's header."""
        data = self.peek(position, HEADER_BYTES)
        header = read_header(data) if len(data) == HEADER_BYTES else None
        return header if header and header.is_plausible else None

    def _as_damage(self, error: OSError) -> Exception:
        if error.errno in _GONE_OR_UNREADABLE:
            return DamagedLogError(f"{self.path} cannot be read: {error.strerror}", self)
        return error

    def write(self, position: int, data: bytes | bytearray | memoryview) -> None:
        self.is_dirty = True
        self.folder.disk.write_all(self.handle(), data, position)

    def truncate(self, size: int) -> None:
        self.folder.disk.ftruncate(self.handle(), size)
        self.is_dirty = True

    def set_aside(self, start: int, end: int) -> None:
        """Durably copies as many of these bytes as there are to a file that logs ignore. Blocks."""
        copy, size = LogFile(self.folder, self.name + self.folder.cut_suffix()), 0
        while copy.size_on_disk() is not None:
            copy.name += "+"
        with contextlib.closing(copy):
            copy.create()
            for position in range(start, end, SCRATCH_BYTES):
                with contextlib.suppress(DamagedLogError):
                    if data := self.peek(position, min(end - position, SCRATCH_BYTES)):
                        copy.write(size, data)
                        size += len(data)
            self.folder.disk.sync(copy.handle())
        self.folder.disk.sync_paths(self.folder.path)

    def runs_past_warm_up(self, position: int, size: int) -> bool:
        """To touch such bytes would have the loop, and not a thread, do the reading ahead."""
        warmed = self.warmed
        return (
            size >= _LARGE_READ_BYTES and warmed.start <= position <= warmed.stop < position + size
        )

    def is_cached(self, position: int, size: int) -> bool:
        try:
            return self.folder.disk.is_cached(self.handle(), position, size)
        except OSError:
            return True  # The read that follows runs into it again, and knows whom to tell.


class Region:
    """Whole batches in a file, left there until they are sent."""

    __slots__ = ("_file", "_truncations", "next_offset", "position", "size")

    def __init__(self, file: LogFile, position: int, size: int, next_offset: int = -1) -> None:
        self._file = file
        self._truncations = file.truncations
        self.position = position
        self.size = size
        self.next_offset = next_offset
        """The batches that follow these begin at or after it."""

    def __len__(self) -> int:
        return self.size

    def handle(self) -> int:
        return self._unchanged_file().handle()

    def read(self) -> bytes:
        return self._unchanged_file().read(self.position, self.size)

    __bytes__ = read

    def after(self, count: int) -> "Region":
        """What is left once that many of its bytes are sent."""
        file = self._unchanged_file()
        return Region(file, self.position + count, self.size - count, self.next_offset)

    def absorb(self, other: "Region") -> bool:
        """Grows by that one, if it follows in the same file."""
        if other._file is not self._file or other.position != self.position + self.size:
            return False
        self.size, self.next_offset = self.size + other.size, other.next_offset
        return True

    async def warm_up(self, bytes_ahead: int) -> None:
        disk, size = self._file.folder.disk, self.size + bytes_ahead
        async with self._file.folder.volume.warm_up_slots:
            handle = disk.dup(self.handle())
            try:
                await disk.in_thread(disk.cache, handle, self.position, size)
                if bytes_ahead and self.size >= _LARGE_READ_BYTES:
                    self._file.warmed = range(self.position, self.position + size)
            finally:
                disk.close(handle)

    def _unchanged_file(self) -> LogFile:
        if self._file.truncations != self._truncations:
            raise FileNotFoundError(f"{self._file.path} was truncated during a read")
        return self._file


class ColdReadError(Exception):
    """These bytes are not in the page cache. Call `warm_up`, then read again."""

    def __init__(self, region: Region) -> None:
        self.region = region


async def warm_up(*regions: Region, reads_ahead: bool = True) -> None:
    """Has threads pull the regions into the page cache, with some of what follows each."""
    most_ahead = _READ_AHEAD_BYTES // max(len(regions), _WARM_UPS // 2) if reads_ahead else 0
    large = [region for region in reversed(regions) if region.size >= _LARGE_READ_BYTES]
    small = [region for region in reversed(regions) if region.size < _LARGE_READ_BYTES]

    async def work(waiting: list[Region]) -> None:
        while waiting:
            region = waiting.pop()
            # The read that follows runs into any error again, and knows whom to tell.
            with contextlib.suppress(OSError):
                await region.warm_up(min(region.size * _READ_AHEAD_FACTOR, most_ahead))

    async with trio.open_nursery() as nursery:
        if large:  # In turn, or their threads would take the processors from the loop.
            nursery.start_soon(work, large)
        for _ in small[:_WARM_UPS]:
            nursery.start_soon(work, small)
