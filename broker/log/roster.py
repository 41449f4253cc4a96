"""Which partitions have a folder here, kept apart from those folders so that one is missed.

Each has an empty file, made after its folder and synced with it. A name cannot be torn, and
names reach the disk in order, so a power cut never leaves a file whose folder did not exist.
"""

import contextlib
import os
import re
import zlib
from pathlib import Path

from ottla.broker.log.files import open_folder, sync_and_close
from ottla.controller.leadership import Loss

FOLDER_NAME = ".partitions"
_ENTRY = re.compile(r"([0-9a-f]{32})-([0-9]{1,10})-(\w+)")
_LOSSES = {loss.name.lower(): loss for loss in Loss}

PartitionId = tuple[bytes, int]


def folders_above(partition_folder: Path) -> list[Path]:
    """Those that name a partition's folder, and so are synced with it."""
    roster = partition_folder.parent / FOLDER_NAME
    return [partition_folder.parent, roster] if roster.is_dir() else [partition_folder.parent]


class Roster:
    def __init__(self, data_folder: Path) -> None:
        self._path = data_folder / FOLDER_NAME
        self._tags: dict[PartitionId, str] = {}
        """A digest of the folder's name, or the kind of loss."""
        self._has_changed = False
        self.losses: dict[PartitionId, Loss] = {}
        with contextlib.suppress(FileNotFoundError):
            for match in filter(None, map(_ENTRY.fullmatch, sorted(os.listdir(self._path)))):
                self._tags[bytes.fromhex(match[1]), int(match[2])] = match[3]
        self._owners: dict[str, list[PartitionId]] = {}
        for key, tag in self._tags.items():
            self._owners.setdefault(tag, []).append(key)

    def owner_of(self, folder: Path) -> PartitionId | None:
        """Whose folder had this name when the roster was read."""
        owners = self._owners.get(_digest(folder), [])
        return owners[0] if len(owners) == 1 else None

    def find_losses(self, present: set[PartitionId]) -> None:
        self.losses = {
            key: _LOSSES.get(tag, Loss.CERTAIN)
            for key, tag in self._tags.items()
            if key not in present
        }

    def enlist(self, key: PartitionId, folder: Path) -> None:
        self._set(key, _digest(folder))
        self.losses.pop(key, None)

    def note_loss(self, key: PartitionId, loss: Loss) -> None:
        self.losses[key] = loss
        self._set(key, loss.name.lower())

    def forget(self, key: PartitionId) -> None:
        self.losses.pop(key, None)
        if key in self._tags:
            with contextlib.suppress(OSError):
                self._file(key, self._tags.pop(key)).unlink()
                self._has_changed = True

    def sync(self) -> None:
        """Blocks."""
        if self._has_changed:
            sync_and_close([open_folder(self._path), open_folder(self._path.parent)])
            self._has_changed = False

    def _set(self, key: PartitionId, tag: str) -> None:
        if self._tags.get(key) == tag:
            return
        file = self._file(key, tag)
        if key in self._tags and (old := self._file(key, self._tags[key])).exists():
            old.rename(file)
        else:
            self._path.mkdir(exist_ok=True)
            os.close(os.open(file, os.O_WRONLY | os.O_CREAT, 0o644))
        self._tags[key], self._has_changed = tag, True

    def _file(self, key: PartitionId, tag: str) -> Path:
        return self._path / f"{key[0].hex()}-{key[1]}-{tag}"


def _digest(folder: Path) -> str:
    return f"{zlib.crc32(folder.name.encode()):08x}"
