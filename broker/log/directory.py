"""All of a broker's logs: finding them at start-up, and putting away those that have to go."""

import contextlib
import heapq
import logging
import math
import resource
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import trio

from ottla.broker.log import checkpoint
from ottla.broker.log.files import DamagedLogError, Folder, Volume
from ottla.broker.log.folders import folder_names, identity
from ottla.broker.log.folders.folder_names import DELETED, STRAY, put_away
from ottla.broker.log.folders.identity import PartitionName as PartitionName
from ottla.broker.log.folders.inventory import Inventory
from ottla.broker.log.folders.ownership import Owner, owners_in
from ottla.broker.log.log import Log
from ottla.broker.log.recovery.opening import recover
from ottla.broker.log.reserve import Reserve
from ottla.broker.log.segments.segment import Segment
from ottla.broker.log.syncing.durability import Durability
from ottla.broker.platform import Platform
from ottla.broker.settings import TopicSettings
from ottla.controller.model.metadata import ClusterMetadata

logger = logging.getLogger(__name__)

_MAX_OPEN_FILES = 8192

LogEnd = tuple[PartitionName, bytes, int]
"""A partition, its topic's id and its end offset."""


def fingerprint_of(ends: Iterable[LogEnd]) -> str:
    """Changes if any log that has had records goes missing, or ends elsewhere."""
    return f"{zlib.crc32(repr(sorted(end for end in ends if end[2])).encode()):08x}"


class LogDirectory:
    def __init__(self, path: Path, platform: Platform, reserve_bytes: int = 0) -> None:
        self.path = path
        self._clock, self._disk, self._random = platform.clock, platform.disk, platform.random
        handle_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if handle_limit == resource.RLIM_INFINITY:
            handle_limit = 2 * _MAX_OPEN_FILES
        self.volume = Volume(platform, max(8, min(_MAX_OPEN_FILES, handle_limit // 2)))
        self.reserve = self.volume.reserve = Reserve(self._disk, path, reserve_bytes)
        self.logs: dict[PartitionName, tuple[Log, Durability]] = {}
        self.inventory = Inventory(self._disk, path)
        self.has_lost_inventory = False
        self._folded_names: dict[str, PartitionName | None] = {}
        """The logs' folders, as a disk that ignores case sees them."""
        self._trash: list[tuple[float, Path]] = []
        """A heap, by when each path may be removed."""

    def __iter__(self) -> Iterator[tuple[Log, Durability]]:
        return iter(list(self.logs.values()))

    def fingerprint(self) -> str:
        return fingerprint_of(
            (name, log.topic_id, log.end_offset) for name, (log, _) in self.logs.items()
        )

    def load(self, settings: TopicSettings, view: ClusterMetadata | None = None) -> None:
        """Recovers every partition that is on disk, given the cluster as last heard of. Blocks."""
        self.reserve.make_room()
        for path in folder_names.folders_put_away(self._disk, self.path, DELETED):
            self.throw_away(path, 0)
        owners = self._owners()
        for path, owner in owners.items():
            is_known = view and owner.topic_id in view.topics_by_id
            state = view.partition(*owner.name) if view and is_known else None
            folder, epoch = (Folder(path, self.volume), state.leader_epoch if state else math.inf)
            log, stored = recover(folder, owner.topic_id, settings, epoch)
            self._add(owner.name, log, Durability(log, stored))
        present = [log for log, _ in self if log.is_on_disk]
        self.inventory.find_losses({owners[log.folder.path].key: log.end_offset for log in present})
        # A folder that names its partition is listed by the time that it is first synced.
        files = [owners[log.folder.path].stored for log in present if log.recovered_offset]
        self.has_lost_inventory = self.inventory.was_empty and any(
            each and each.name for each in files
        )
        for log in present:
            if owners[log.folder.path].key not in self.inventory.losses:
                log.on_created()
        self.inventory.sync()
        for owner in owners.values():
            if owner.stored != (owner.topic_id, owner.name):
                _rewrite_identity(self.logs[owner.name][0], owner)

    def open(
        self, name: PartitionName, topic_id: bytes, settings: TopicSettings, start_offset: int = 0
    ) -> tuple[Log, Durability]:
        """The partition's log. That of another topic of the same name is set aside."""
        if name in self.logs and self.logs[name][0].topic_id != topic_id:
            self.set_aside(name, "another topic has its name")
        if name not in self.logs:
            folder_name = folder_names.plain_name(name)
            if folder_name.lower() in self._folded_names:
                folder_name = folder_names.distinct_name(name, topic_id)
            folder = Folder(self.path / folder_name, self.volume)
            log = Log(folder, topic_id, settings, checkpoint.blank_checkpoint(start_offset))
            self._add(name, log, Durability(log, None))
        return self.logs[name]

    def delete(self, name: PartitionName) -> None:
        """The inventory goes on expecting a folder, until it is told to forget the partition."""
        log = self._close(name)
        folder = log.folder
        path, folder.path = folder.path, put_away(folder.path, DELETED, self._random)
        try:
            self._disk.rename(path, folder.path)
            self.throw_away(folder.path, log.settings.file_delete_delay_ms)
        except FileNotFoundError:
            pass
        except OSError:
            # A full disk may have no room for the longer name.
            self._remove_in_place(path)

    def set_aside(self, name: PartitionName, reason: str) -> None:
        """For a log that cannot be served, but that nobody is known to have deleted."""
        log = self._close(name)
        path = log.folder.path
        if not self._disk.exists(path):
            return
        try:
            self.inventory.note_missing((log.topic_id, name[1]))
            log.folder.path = self._move_aside(path)
        except OSError as error:
            self._folded_names[path.name.lower()] = None
            logger.error("Could not set %s aside, although %s: %s.", path, reason, error.strerror)
            return
        logger.error(
            "Set %s aside as %s, since %s. To serve it again, stop the broker and run "
            "`ottla repair`. If it is not needed, delete it.",
            *(path, log.folder.path.name, reason),
        )

    def note_end(self, index: int, log: Log, durability: Durability) -> bool:
        """Returns whether the inventory had another."""
        safe_offset = min(log.high_watermark, durability.synced_offset)
        return self.inventory.note_end((log.topic_id, index), safe_offset, log.end_offset)

    def note_ends(self) -> None:
        for name, (log, durability) in self.logs.items():
            self.note_end(name[1], log, durability)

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
        suffix = f".{self._random.randbytes(4).hex()}.deleted"
        for file in segment.files:
            with contextlib.suppress(FileNotFoundError):  # That may be why it is replaced.
                file.rename(file.name + suffix)
        self.discard(segment, delay_ms)

    async def empty_trash(self, even_if_early: bool = False) -> None:
        due, now = [], math.inf if even_if_early else self._clock.monotonic_s()
        while self._trash and self._trash[0][0] <= now:
            due.append(heapq.heappop(self._trash)[1])
        if due:
            # A late read may have reopened one, and an open file keeps its disk space.
            self.volume.close_within(set(due))
            await trio.to_thread.run_sync(self._remove, due)

    def throw_away(self, path: Path, delay_ms: int) -> None:
        heapq.heappush(self._trash, (self._clock.monotonic_s() + delay_ms / 1000, path))

    def _owners(self) -> dict[Path, Owner]:
        owners = owners_in(self._disk, self.path, self.inventory)
        for path in [path for path, owner in owners.items() if owner is None]:
            self._set_aside_half_made(path)
        return {path: owner for path, owner in owners.items() if owner}

    def _add(self, name: PartitionName, log: Log, durability: Durability) -> None:
        log.identity = identity.encode_identity(log.topic_id, name)
        log.on_created = partial(self.inventory.add, (log.topic_id, name[1]), log.folder.path)
        self.logs[name] = log, durability
        self._folded_names[log.folder.path.name.lower()] = name

    def _close(self, name: PartitionName) -> Log:
        log, durability = self.logs.pop(name)
        durability.is_closed = True
        folded_name = log.folder.path.name.lower()
        if self._folded_names.get(folded_name) == name:
            del self._folded_names[folded_name]
        for segment in log.segments:
            for file in segment.files:
                file.close()
        return log

    def _set_aside_half_made(self, path: Path) -> None:
        """A crash can catch a folder while it is being made, but not one that has a checkpoint."""
        if self._disk.exists(path / checkpoint.FILE_NAME):
            raise DamagedLogError(
                f"{path / identity.FILE_NAME} is missing or damaged, so the folder's topic is "
                "unknown. Restore the file, or run `ottla repair`."
            )
        logger.warning(
            "%s names no topic, so it was moved to %s.", path, self._move_aside(path).name
        )

    def _move_aside(self, path: Path) -> Path:
        aside = put_away(path, STRAY, self._random)
        self._disk.rename(path, aside)
        return aside

    def _remove_in_place(self, path: Path) -> None:
        """Its identity goes last, so that what a power cut leaves is still known to be deleted."""
        with contextlib.suppress(OSError):  # Removing the folder runs into it again.
            names = sorted(self._disk.listdir(path), key=lambda name: name != checkpoint.FILE_NAME)
            self._remove([path / name for name in names if name != identity.FILE_NAME])
            self._disk.sync_paths(path)
        self._remove([path])

    def _remove(self, paths: list[Path]) -> None:
        for path in paths:
            try:
                if self._disk.is_dir(path):
                    self._disk.rmtree(path)
                else:
                    self._disk.unlink(path, missing_ok=True)
            except OSError as error:
                logger.warning("Could not remove %s: %s.", path, error.strerror)


def _rewrite_identity(log: Log, owner: Owner) -> None:
    """It needs no sync of its own: if it is torn, the inventory brings it back again."""
    file = log.identity_file
    if owner.is_file_damaged:
        logger.warning("%s was missing or damaged, and has been written again.", file.path)
    if log.is_on_disk:
        file.store(log.identity)
