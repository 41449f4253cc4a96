"""The partitions' folders of a stopped broker."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from ottla.broker.log import checkpoint, folder_names, identity
from ottla.broker.log.files import Folder, OpenFiles
from ottla.broker.log.identity import PartitionName
from ottla.broker.log.log import Log
from ottla.broker.log.ownership import owners_in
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

    def recovered(self) -> Log:
        """As a start would find it. Its files are closed."""
        folder = Folder(self.path, OpenFiles(_OPEN_FILES))
        try:
            return recover(folder, self.topic_id, TopicSettings())[0]
        finally:
            folder.open_files.close_all()

    def used_epoch(self) -> int:
        if not self.is_stray:
            return self.recovered().epochs.latest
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
        for folder, owner in owners_in(path, self.roster).items():
            if owner:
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
