"""Two ways to leave a broker without disk space."""

import contextlib
import os
import resource
import shutil
import subprocess


class SizeLimit:
    """Needs no privilege: no write to any file succeeds, though files can still be created."""

    def __init__(self, broker):
        self._broker = broker

    @contextlib.contextmanager
    def full(self):
        pid = self._broker.pid
        usual = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, usual[1]))
        try:
            yield
        finally:
            if self._broker.is_running and self._broker.pid == pid:
                resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)

    def close(self):
        pass


class Tmpfs:
    """A file system of the broker's own, which really fills up. Mounting it takes root."""

    def __init__(self, broker, megabytes):
        self._kept, self._path = broker.data_dir, broker.folder / "disk"
        self._path.mkdir()
        options = f"size={megabytes}m"
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", self._path], check=True)
        broker.data_dir = self._data_dir = self._path / "data"

    @contextlib.contextmanager
    def full(self):
        ballast = self._path / "ballast"
        with open(ballast, "wb", buffering=0) as file, contextlib.suppress(OSError):
            for _ in range((shutil.disk_usage(self._path).total >> 20) + 2):
                file.write(bytes(1 << 20))
        try:
            yield
        finally:
            os.unlink(ballast)

    def close(self):
        """Keeps a copy of the data, for looking into a failure."""
        with contextlib.suppress(OSError):
            shutil.copytree(self._data_dir, self._kept)
        subprocess.run(["umount", "--lazy", self._path], check=True)
