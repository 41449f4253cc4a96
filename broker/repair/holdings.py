"""The partitions' folders of a stopped broker, looked at without recovering them."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from ottla.broker.log import checkpoint, folder_names, identity, synced
from ottla.broker.log.identity import PartitionName
from ottla.broker.log.ownership import owner_of
from ottla.broker.log.roster import Roster
from ottla.protocol.records.batch import HEADER_BYTES, read_header


class Holding(NamedTuple):
    path: Path
    topic_id: bytes
    name: PartitionName
    is_stray: bool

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
        self.roster.find_losses(
            {(each.topic_id, each.name[1]) for each in self.live.values() if _has_log(each.path)}
        )


def _segments(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix == ".log")


def _has_log(folder: Path) -> bool:
    """Also if only its description is left, which makes it a damaged log and not a lost one."""
    names = checkpoint.FILE_NAME, synced.FILE_NAME
    return bool(_segments(folder)) or any((folder / name).exists() for name in names)


def _last_epoch_in(segment: Path) -> int:
    epoch, position = 0, 0
    with segment.open("rb") as file:
        while len(head := file.read(HEADER_BYTES)) == HEADER_BYTES:
            if not (header := read_header(head)).is_plausible:
                break
            epoch, position = header.leader_epoch, position + header.size
            file.seek(position)
    return epoch
