"""The partitions' folders of a stopped broker."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from ottla.broker.log import checkpoint, folder_names, identity
from ottla.broker.log.files import Folder, OpenFiles
from ottla.broker.log.identity import PartitionName
from ottla.broker.log.ownership import owner_of
from ottla.broker.log.recovery import recover
from ottla.broker.log.roster import Roster
from ottla.broker.settings import TopicSettings
from ottla.protocol.records.batch import HEADER_BYTES, read_header

_OPEN_FILES = 64


class Holding(NamedTuple):
    path: Path
    topic_id: bytes
    name: PartitionName
    is_stray: bool

    def recovered_end(self) -> int | None:
        """Recovers the log, as a start would. None if the folder has none."""
        folder = Folder(self.path, OpenFiles(_OPEN_FILES))
        try:
            log, _ = recover(folder, self.topic_id, TopicSettings())
        finally:
            folder.open_files.close_all()
        return log.end_offset if log.is_on_disk else None

    def used_epoch(self) -> int:
        epochs = [0]
        with contextlib.suppress(FileNotFoundError, checkpoint.UnreadableCheckpointError):
            stored = checkpoint.decode_checkpoint((self.path / checkpoint.FILE_NAME).read_bytes())
            epochs += [epoch for epoch, _ in stored.epochs]
        filled = [path for path in _segments(self.path) if path.stat().st_size]
        return max(epochs + [_last_epoch_in(segment) for segment in filled[-1:]])


class Holdings:
    def __init__(self, path: Path) -> None:
        self.roster = Roster(path)
        self.live: dict[PartitionName, Holding] = {}
        self.nameless: list[Path] = []
        """Nothing says whose they are."""
        for folder in folder_names.partition_folders(path):
            if owner := owner_of(folder, self.roster):
                self.live[owner.name] = Holding(folder, owner.topic_id, owner.name, False)
            else:
                self.nameless.append(folder)
        self.strays = [
            Holding(folder, stored.topic_id, name, True)
            for folder in folder_names.folders_put_away(path, folder_names.STRAY)
            if (stored := identity.read_identity(folder))
            and (name := stored.name or folder_names.name_before(folder))
        ]


def _segments(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix == ".log")


def _last_epoch_in(segment: Path) -> int:
    epoch, position = 0, 0
    with segment.open("rb") as file:
        while len(head := file.read(HEADER_BYTES)) == HEADER_BYTES:
            if not (header := read_header(head)).is_plausible:
                break
            epoch, position = header.leader_epoch, position + header.size
            file.seek(position)
    return epoch
