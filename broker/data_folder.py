"""The data folder as a whole: its lock, whose it is, and how its last user left it."""

import contextlib
import fcntl
import logging
import os
from pathlib import Path
from typing import Self

from ottla._explained import ExplainedError
from ottla.broker.log.files import SyncFailedError, open_folder, replace_durably, sync_and_close
from ottla.controller.znodes import Exit

logger = logging.getLogger(__name__)

STORE_FILE = "metadata.db"
_META_FILE = "meta.properties"
_LOCK_FILE = ".lock"
_FORMAT = 1
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class DataFolderError(ExplainedError):
    pass


class DataFolder:
    """Holds the lock from construction until `close`."""

    def __init__(self, path: Path, node_id: int) -> None:
        self.path = path.absolute()
        self._node_id = node_id
        self._create()
        self._read_meta()  # Before the lock, so that not even that is left in a stranger's folder.
        self._lock = self._take_lock()
        self._meta = self._read_meta()
        if not self._meta:
            self._write(version=0, **{"ottla.format": _FORMAT, "broker.id": node_id})
        self.previous_epoch = int(self._meta.get("broker.epoch", -1))
        self.previous_exit = Exit.UNKNOWN
        if self._meta.get("running.on") == "nothing":
            self.previous_exit = Exit.CLEAN
        elif self._meta.get("running.on") == _boot_id() != "unknown":
            self.previous_exit = Exit.KILLED

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error and BaseExceptionGroup("", [error]).subgroup(SyncFailedError):
            # Unlike a crash, this may have cost what was not yet synced.
            with contextlib.suppress(OSError):
                self._write(**{"running.on": "unknown"})
        self.close()

    def check_cluster(self, cluster_id: str | None, store_name: str) -> None:
        """Against the wrong store every partition here would look deleted."""
        own = self._meta.get("cluster.id")
        if own is not None and own != cluster_id:
            found = f"cluster {cluster_id}" if cluster_id else "no cluster"
            raise DataFolderError(
                f"The data folder {self.path} belongs to cluster {own}, but {store_name} holds "
                f"{found}. Use the folder's own store (its ZooKeeper, or its {STORE_FILE}), "
                "or pass another --data-dir."
            )

    def mark_running(self, cluster_id: str, broker_epoch: int) -> None:
        fields = {"cluster.id": cluster_id, "broker.epoch": broker_epoch, "running.on": _boot_id()}
        is_known = "cluster.id" in self._meta
        try:
            self._write(**fields)
        except OSError as error:
            if not is_known:
                raise
            # The file still names an earlier epoch, so after a crash no log here is trusted.
            logger.warning("Could not update %s: %s.", self.path / _META_FILE, error.strerror)
        # Nothing that this process writes can be lost while it still runs.
        self.previous_epoch, self.previous_exit = broker_epoch, Exit.CLEAN

    def check_logs(self, fingerprint: str, were_torn: bool) -> None:
        """An exit vouches for the logs as they were then, not for what was done to them."""
        has_changed = self.previous_exit is Exit.CLEAN and self._meta.get("logs") != fingerprint
        if has_changed:
            message = "The logs in %s have changed since the broker stopped. Records may be gone."
            logger.warning(message, self.path)
        if has_changed or were_torn:
            self.previous_exit = Exit.UNKNOWN
            # The next start would find nothing wrong, even if no controller has heard of this.
            self._write(**{"running.on": "unknown"})

    def mark_clean_exit(self, fingerprint: str) -> None:
        """Only once every log is synced."""
        if self.previous_exit is Exit.CLEAN:
            self._write(**{"running.on": "nothing", "logs": fingerprint})

    def close(self) -> None:
        os.close(self._lock)

    def _create(self) -> None:
        if self.path.is_dir():
            return
        if self.path.exists():
            raise DataFolderError(f"{self.path} is not a folder. Pass another --data-dir.")
        self.path.mkdir(parents=True, exist_ok=True)
        sync_and_close([open_folder(self.path.parent)])

    def _take_lock(self) -> int:
        handle = os.open(self.path / _LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o644)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(handle)
            raise DataFolderError(
                f"The data folder {self.path} is locked by another broker. "
                "Stop that broker, or pass another --data-dir."
            ) from None
        return handle

    def _read_meta(self) -> dict[str, str]:
        try:
            meta = _fields_in(self.path)
        except FileNotFoundError:
            self._check_unused()
            return {}
        problem = None
        if "ottla.format" not in meta:
            problem = "was not written by ottla (it may be Apache Kafka's)"
        elif meta["ottla.format"] != str(_FORMAT):
            problem = f"has format {meta['ottla.format']}, which needs a newer ottla"
        elif not meta.get("broker.epoch", "0").isdecimal():
            problem = f"has a damaged {_META_FILE}"
        elif meta.get("broker.id") != str(self._node_id):
            problem = f"belongs to broker {meta.get('broker.id')}, not to broker {self._node_id}"
        if problem:
            raise DataFolderError(
                f"The data folder {self.path} {problem}. Pass another --data-dir."
            )
        return meta

    def _check_unused(self) -> None:
        harmless = ("lost+found", f"{_META_FILE}.tmp")
        for name in sorted(os.listdir(self.path)):
            if not name.startswith(".") and name not in harmless:
                raise DataFolderError(
                    f"{self.path} is not an ottla data folder: it holds {name!r} but no "
                    f"{_META_FILE}. Pass a new or empty --data-dir."
                )

    def _write(self, **fields: object) -> None:
        self._meta |= {key: str(value) for key, value in fields.items()}
        content = "".join(f"{key}={value}\n" for key, value in self._meta.items())
        folder = open_folder(self.path)
        try:
            replace_durably(folder, _META_FILE, content.encode())
        finally:
            os.close(folder)


def fingerprint_at_stop(path: Path) -> str | None:
    """That of the folder's logs, if its broker stopped cleanly."""
    meta = _fields_in(path)
    return meta.get("logs") if meta.get("running.on") == "nothing" else None


def _fields_in(path: Path) -> dict[str, str]:
    lines = (path / _META_FILE).read_text(errors="replace").splitlines()
    return {key: value for key, _, value in (line.partition("=") for line in lines)}


def _boot_id() -> str:
    try:
        return _BOOT_ID.read_text().strip()
    except OSError:
        return "unknown"
