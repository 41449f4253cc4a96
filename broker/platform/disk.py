"""Every call that a broker makes on the files of its data folder.

Most are the system's own functions under another name, so going through a `Disk` costs nothing.
"""

import contextlib
import errno
import fcntl
import math
import mmap
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import trio

from ottla import _disk

_IS_LINUX = sys.platform == "linux"
_NO_WAIT: int = getattr(os, "RWF_NOWAIT", 0)
_DROPPED_BYTES = 64 << 10
_MOST_BUFFERS = 512
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Disk:
    sector_bytes = 512
    """A power cut leaves each run of this many bytes either written or not."""
    cached_s = 30.0
    """What was written this lately is taken to be read from memory, and not from the disk."""

    open = staticmethod(os.open)
    close = staticmethod(os.close)
    dup = staticmethod(os.dup)
    flock = staticmethod(fcntl.flock)
    pread = staticmethod(os.pread)
    preadv = staticmethod(os.preadv)
    pwrite = staticmethod(os.pwrite)
    pwritev = staticmethod(os.pwritev)
    ftruncate = staticmethod(os.ftruncate)
    sync = staticmethod(_disk.sync)

    exists = staticmethod(Path.exists)
    is_dir = staticmethod(Path.is_dir)
    stat = staticmethod(os.stat)
    utime = staticmethod(os.utime)
    listdir = staticmethod(os.listdir)
    read_bytes = staticmethod(Path.read_bytes)
    mkdir = staticmethod(Path.mkdir)
    rename = staticmethod(os.rename)
    unlink = staticmethod(Path.unlink)
    rmtree = staticmethod(shutil.rmtree)
    usage = staticmethod(shutil.disk_usage)

    def boot_id(self) -> str:
        """It changes when the page cache is lost."""
        try:
            return _BOOT_ID.read_text().strip()
        except OSError:
            return "unknown"

    def write_all(self, handle: int, data: bytes | bytearray | memoryview, position: int) -> None:
        written = self.pwrite(handle, data, position)
        while written < len(data):
            written += self.pwrite(handle, data[written:], position + written)

    @contextlib.contextmanager
    def opened(
        self, path: Path, flags: int = os.O_RDONLY, folder: int | None = None
    ) -> Iterator[int]:
        handle = self.open(path, flags, 0o644, dir_fd=folder)
        try:
            yield handle
        finally:
            self.close(handle)

    def allocate(self, path: Path, size: int) -> None:
        """Makes the file take up this much of the disk."""
        with self.opened(path, os.O_WRONLY | os.O_CREAT) as handle:
            if sys.platform == "linux":
                os.posix_fallocate(handle, 0, size)
            else:
                self.write_all(handle, bytes(size), 0)

    def sync_all(self, handles: Sequence[int]) -> None:
        try:
            for handle in handles:
                self.sync(handle)
        except OSError:
            # Linux keeps pages that it could not write, as if it had. The next start would find
            # them sound, and count on records that the disk does not hold.
            for handle in handles:
                self.uncache(handle, 0, 0)
            raise

    def sync_paths(self, *paths: Path) -> None:
        """Of files or folders."""
        for path in paths:
            with self.opened(path) as handle:
                self.sync_all([handle])

    def replace_file(self, path: Path, content: bytes) -> None:
        """After a power cut the file is whole: the old one or the new one."""
        with self.opened(path.parent) as folder:
            self.replace_file_in(folder, path.name, content)

    def replace_file_in(self, folder: int, name: str, content: bytes) -> None:
        draft = f"{name}.tmp"
        with self.opened(Path(draft), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, folder) as handle:
            self.write_all(handle, content, 0)
            self.sync(handle)
        self.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        self.sync(folder)

    async def in_thread(self, work: Callable[..., None], *arguments: object) -> None:
        """Nothing cancels it, and the caller bounds how many run at once.

        It takes half the CPU of `trio.to_thread`, and no pass of the loop before it starts.
        """
        token, task = trio.lowlevel.current_trio_token(), trio.lowlevel.current_task()
        deliver = partial(token.run_sync_soon, trio.lowlevel.reschedule, task)
        trio.lowlevel.start_thread_soon(partial(work, *arguments), deliver)
        await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)

    def is_cached(self, handle: int, position: int, size: int) -> bool:
        """False if the first or last byte would wait for the disk, where the system can tell."""
        try:
            if _NO_WAIT:
                os.preadv(handle, probe := [bytearray(1)], position, _NO_WAIT)
                if position % mmap.PAGESIZE + size > mmap.PAGESIZE:
                    os.preadv(handle, probe, position + size - 1, _NO_WAIT)
        except OSError as error:
            return error.errno != errno.EAGAIN
        return True

    def cache(self, handle: int, position: int, size: int) -> None:
        """Reads these bytes and drops them. In a virtual machine, a page's first use is slow."""
        if _IS_LINUX:
            os.posix_fadvise(handle, 0, 0, os.POSIX_FADV_SEQUENTIAL)
        nowhere, end = bytearray(min(size, _DROPPED_BYTES)), position + size
        while position < end:
            # Few calls, as each waits for the interpreter's lock.
            times = min(math.ceil((end - position) / len(nowhere)), _MOST_BUFFERS)
            if not (count := os.preadv(handle, [nowhere] * times, position)):
                break
            position += count

    def uncache(self, handle: int, position: int, size: int) -> None:
        if _IS_LINUX:
            with contextlib.suppress(OSError):
                os.posix_fadvise(handle, position, size, os.POSIX_FADV_DONTNEED)
