"""Files that are opened on demand, so that any number of them need a bounded number of handles."""

import contextlib
import errno
import functools
import math
import os
import time
from collections import OrderedDict
from collections.abc import Iterable
from pathlib import Path

import trio

from ottla import _disk
from ottla._explained import ExplainedError

SCRATCH_BYTES = 1028 << 10
"""Room for a batch of the largest size that is accepted by default."""

_GONE_OR_UNREADABLE = errno.ENOENT, errno.EIO, errno.EISDIR
_NO_WAIT: int = getattr(os, "RWF_NOWAIT", 0)
_WARM_CHUNK_BYTES = 256 << 10
_WARM_UPS = 8
_READ_AHEAD_FACTOR = 4
_READ_AHEAD_BYTES = 16 << 20
_probe = [bytearray(1)]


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


class OpenFiles:
    """Closes the least recently used handle to make room."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._handles: OrderedDict[LogFile, int] = OrderedDict()
        self.sync_slots = trio.CapacityLimiter(max(1, limit // 32))
        """A sync holds up to 16 handles of its own, so all of them take half as many again."""
        self.warm_up_slots = trio.CapacityLimiter(_WARM_UPS)

    @functools.cached_property
    def scratch(self) -> memoryview:
        """For bytes that are only looked at. Fresh memory would cost more than the look."""
        return memoryview(bytearray(SCRATCH_BYTES))

    def handle(self, file: "LogFile", flags: int = 0) -> int:
        """Good until the next call. Use `os.dup` to keep it across an await."""
        handle = self._handles.get(file)
        if handle is None:
            while len(self._handles) >= self._limit:
                os.close(self._handles.popitem(last=False)[1])
            handle = self._handles[file] = os.open(file.path, os.O_RDWR | flags, 0o644)
        else:
            self._handles.move_to_end(file)
        return handle

    def close(self, file: "LogFile") -> None:
        handle = self._handles.pop(file, None)
        if handle is not None:
            os.close(handle)

    def close_all(self) -> None:
        while self._handles:
            os.close(self._handles.popitem()[1])

    def close_within(self, paths: set[Path]) -> None:
        for file in list(self._handles):
            if file.folder.path in paths or file.path in paths:
                self.close(file)


class Folder:
    """Where a log's files are. They follow it when it is renamed."""

    __slots__ = ("open_files", "path")

    def __init__(self, path: Path, open_files: OpenFiles) -> None:
        self.path = path
        self.open_files = open_files


class LogFile:
    __slots__ = ("folder", "is_dirty", "name", "truncations")

    def __init__(self, folder: Folder, name: str) -> None:
        self.folder = folder
        self.name = name
        self.is_dirty = False
        """Changed since it was last handed to a sync."""
        self.truncations = 0

    @property
    def path(self) -> Path:
        return self.folder.path / self.name

    def handle(self) -> int:
        return self.folder.open_files.handle(self)

    def create(self) -> None:
        self.folder.open_files.close(self)
        self.folder.open_files.handle(self, os.O_CREAT | os.O_TRUNC)
        self.is_dirty = True

    def size_on_disk(self) -> int | None:
        try:
            return self.path.stat().st_size
        except FileNotFoundError:
            return None

    def read(self, position: int, size: int) -> bytes:
        try:
            data = os.pread(self.handle(), size, position)
        except OSError as error:
            raise self._as_damage(error) from None
        if len(data) != size:
            raise DamagedLogError(f"{self.path} ends before byte {position + size}", self)
        return data

    def peek(self, position: int, size: int) -> memoryview:
        """As many of these bytes as there are. They last until the next call, on any file."""
        try:
            if size > SCRATCH_BYTES:
                return memoryview(os.pread(self.handle(), size, position))
            buffer = self.folder.open_files.scratch[:size]
            return buffer[: os.preadv(self.handle(), [buffer], position)]
        except OSError as error:
            raise self._as_damage(error) from None

    def _as_damage(self, error: OSError) -> Exception:
        if error.errno in _GONE_OR_UNREADABLE:
            return DamagedLogError(f"{self.path} cannot be read: {error.strerror}", self)
        return error

    def set_aside(self, start: int, end: int) -> Path:
        """Durably copies as many of these bytes as there are to a file that logs ignore. Blocks."""
        name = self.name + cut_suffix()
        while (self.folder.path / name).exists():
            name += "+"
        with open(self.folder.path / name, "wb") as copy:
            for position in range(start, end, SCRATCH_BYTES):
                with contextlib.suppress(DamagedLogError):
                    copy.write(self.peek(position, min(end - position, SCRATCH_BYTES)))
            copy.flush()
            _disk.sync(copy.fileno())
        sync_and_close([open_folder(self.folder.path)])
        return self.folder.path / name

    def write(self, position: int, data: bytes | bytearray | memoryview) -> None:
        handle = self.folder.open_files.handle(self)
        self.is_dirty = True
        written = os.pwrite(handle, data, position)
        while written < len(data):
            written += os.pwrite(handle, data[written:], position + written)

    def truncate(self, size: int) -> None:
        os.ftruncate(self.handle(), size)
        self.is_dirty = True

    def is_cached(self, position: int) -> bool:
        """False if reading there would wait for the disk, where the system can tell."""
        if _NO_WAIT:
            try:
                os.preadv(self.handle(), _probe, position, _NO_WAIT)
            except OSError as error:
                return error.errno != errno.EAGAIN
        return True

    def uncache(self, position: int, size: int) -> None:
        if hasattr(os, "posix_fadvise"):
            with contextlib.suppress(OSError):
                os.posix_fadvise(self.handle(), position, size, os.POSIX_FADV_DONTNEED)

    def rename(self, name: str) -> None:
        self.path.rename(self.folder.path / name)
        self.name = name

    def close(self) -> None:
        self.folder.open_files.close(self)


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

    async def warm_up(self, bytes_ahead: int) -> None:
        async with self._file.folder.open_files.warm_up_slots:
            with trio.CancelScope(shield=True):
                handle, size = os.dup(self.handle()), self.size + bytes_ahead
                await trio.to_thread.run_sync(_warm, handle, self.position, size)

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
    waiting = list(reversed(regions))

    async def work() -> None:
        while waiting:
            region = waiting.pop()
            # The read that follows runs into any error again, and knows whom to tell.
            with contextlib.suppress(OSError):
                await region.warm_up(min(region.size * _READ_AHEAD_FACTOR, most_ahead))

    async with trio.open_nursery() as nursery:
        for _ in regions[:_WARM_UPS]:
            nursery.start_soon(work)


def _warm(handle: int, position: int, size: int) -> None:
    try:
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(handle, 0, 0, os.POSIX_FADV_SEQUENTIAL)
        # One buffer many times over, so that a large read takes one call and little memory.
        chunk = bytearray(min(size, _WARM_CHUNK_BYTES))
        for start in range(0, size, _READ_AHEAD_BYTES):
            count = math.ceil(min(size - start, _READ_AHEAD_BYTES) / len(chunk))
            os.preadv(handle, [chunk] * count, position + start)
    finally:
        os.close(handle)


def sync_and_close(handles: Iterable[int]) -> None:
    """Blocks."""
    handles = list(handles)
    try:
        for handle in handles:
            _disk.sync(handle)
    except OSError:
        # Linux keeps pages that it could not write, as if it had. The next start would check
        # those, and vouch for records that the disk does not hold.
        for handle in handles if hasattr(os, "posix_fadvise") else ():
            with contextlib.suppress(OSError):
                os.posix_fadvise(handle, 0, 0, os.POSIX_FADV_DONTNEED)
        raise
    finally:
        for handle in handles:
            os.close(handle)


def cut_suffix() -> str:
    return f".cut-{time.time_ns() // 1_000_000}"


def open_folder(path: Path) -> int:
    return os.open(path, os.O_RDONLY | os.O_DIRECTORY)


def replace_durably(folder_handle: int, name: str, content: bytes) -> None:
    """After a crash the file is whole: the old one or the new one. Blocks."""
    draft = f"{name}.tmp"
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    with open(os.open(draft, flags, 0o644, dir_fd=folder_handle), "wb") as file:
        file.write(content)
        file.flush()
        _disk.sync(file.fileno())
    os.replace(draft, name, src_dir_fd=folder_handle, dst_dir_fd=folder_handle)
    _disk.sync(folder_handle)
