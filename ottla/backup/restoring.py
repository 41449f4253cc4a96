"""Makes one broker's data folder and store from a backup.

The logs are written by the broker's own code, in a folder within the data folder. A broker refuses
both the data folder and the store until everything is in place.
"""

import contextlib
import itertools
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import trio

from ottla.backup import group_offsets, share_state, stores
from ottla.backup.folder import BackupFolder, OnProgress
from ottla.backup.manifest import BackupError, Manifest, SavedPartition
from ottla.broker.folder import meta_file
from ottla.broker.folder.data_folder import take_lock
from ottla.broker.folder.journal import Origin
from ottla.broker.folder.store_location import StoreLocation, store_name
from ottla.broker.log.directory import LogDirectory
from ottla.broker.log.folders import inventory
from ottla.broker.log.log import Log
from ottla.broker.log.upkeep.retention import expired_segment_count
from ottla.broker.platform import Platform
from ottla.broker.repair.merging import EPOCH_JUMP
from ottla.broker.settings import BrokerSettings
from ottla.broker.transport.backups import topic_defaults
from ottla.controller.decisions.fresh_numbers import fresh_number
from ottla.controller.model.metadata import (
    BROKER_CONFIGS,
    DEFAULT_ENTITY,
    OFFSETS_TOPIC,
    SHARE_STATE_TOPIC,
    TOPIC_CONFIGS,
    PartitionState,
    parse_id,
)
from ottla.controller.store.interface import Node
from ottla.controller.znodes import layout as znodes
from ottla.protocol.records.batch import BatchHeader, build_batch, split_batches
from ottla.protocol.records.markers import Marker, build_marker
from ottla.protocol.records.record import Record

_WORK_FOLDER = "unfinished-restore"
_CONTROLLER_EPOCH = 0

Batch = tuple[memoryview, BatchHeader]


class Outcome(NamedTuple):
    manifest: Manifest
    carried: dict[str, str]
    """The old brokers' defaults for topics that the new one lacked. They are now live ones."""
    expiring: list[str]
    """The topics with records that were past their retention even when the backup was taken."""


def restore(
    path: Path, settings: BrokerSettings, without: Iterable[str], on_progress: OnProgress
) -> Outcome:
    with BackupFolder(path) as backup:
        manifest = backup.finished_manifest()
        for name in sorted(set(without)):
            manifest.leave_out(name)
        with _claimed(settings.data_dir):
            return trio.run(_Restore(backup, manifest, settings, on_progress).run)


@contextlib.contextmanager
def _claimed(path: Path) -> Iterator[None]:
    """Locks a folder that is not in use. A failure leaves it as it was."""

    def check_unused() -> None:
        for name in sorted(set(os.listdir(path)) - {_WORK_FOLDER, "lost+found"}):
            if name == inventory.FOLDER_NAME or not name.startswith("."):
                raise BackupError(
                    f"Will not overwrite {path}, which holds {name!r}. "
                    "Pass a new or empty --data-dir."
                )

    is_new, disk = not path.exists(), Platform().disk
    path.mkdir(parents=True, exist_ok=True)
    check_unused()  # Before the lock too, so that not even that is left in a stranger's folder.
    before = set(path.iterdir()) - {path / _WORK_FOLDER}
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, take_lock(disk, path))
        check_unused()
        shutil.rmtree(path / _WORK_FOLDER, ignore_errors=True)
        try:
            yield
        except BaseException:
            for each in [path] if is_new else set(path.iterdir()) - before:
                if each.is_dir():
                    shutil.rmtree(each)
                else:
                    each.unlink()
            raise
        disk.sync_paths(path.absolute().parent)


class _Restore:
    def __init__(
        self, backup: BackupFolder, manifest: Manifest, settings: BrokerSettings, on: OnProgress
    ) -> None:
        self._backup, self._manifest, self._on_progress = backup, manifest, on
        self._settings, self._platform = settings, Platform()
        self._now_ms = self._platform.clock.wall_ms()
        age_ms = max(self._now_ms - manifest.taken_ms, 0)
        # Clients ignore a leader whose epoch is below one that they have seen, since the backup
        # or in an earlier restore of it.
        self._epoch_jump = EPOCH_JUMP + age_ms // 1000
        self._done_bytes, self._total_bytes = 0, manifest.size
        self._end_offsets = {
            (topic.name, index): saved.end_offset
            for topic in manifest.topics
            for index, saved in enumerate(topic.partitions)
        }
        ids = {topic.name: parse_id(topic.id) for topic in manifest.topics}
        self._end_offsets_by_id = {
            (ids[name], index): end for (name, index), end in self._end_offsets.items()
        }
        live = self._config(BROKER_CONFIGS, DEFAULT_ENTITY)
        broker = settings.with_dynamic(live, {})
        # Without the old server.properties, a topic that was kept for ever would get seven days.
        self._carried = {
            name: old
            for name, new in topic_defaults(broker).items()
            if (old := manifest.defaults.get(name, new)) != new
            and (name != "min.insync.replicas" or int(old) > int(new))
        }
        self._live_settings = {
            **live,
            **self._carried,
            "log.retention.restored.at.ms": str(self._now_ms),
            "log.retention.restored.age.ms": str(broker.log_retention_restored_age_ms + age_ms),
        }

    async def run(self) -> Outcome:
        settings, disk, cluster_id = self._settings, self._platform.disk, self._manifest.cluster_id
        location, name, path = StoreLocation(settings), store_name(settings), settings.data_dir
        if location.file is None or location.file.exists():
            async with location.open() as store:
                await stores.check_free(store, name)
        work = path.absolute() / _WORK_FOLDER
        work.mkdir()
        logs = LogDirectory(work, self._platform)
        try:
            await self._write_logs(logs)
        finally:
            logs.volume.close_all()
        expiring = {
            topic
            for (topic, _), (log, _) in logs.logs.items()
            if expired_segment_count(log, self._now_ms)
        }
        async with location.open() as store:
            await stores.fill(store, name, self._nodes())
            for each in list(work.iterdir()):
                each.rename(path / each.name)
                await trio.lowlevel.checkpoint()
            work.rmdir()
            disk.sync_paths(path)
            origin = Origin(settings.node_id, cluster_id, location.note)
            meta_file.write_meta(disk, path, meta_file.fields_of(origin))
            await stores.open_to_brokers(store, cluster_id)
        return Outcome(self._manifest, self._carried, sorted(expiring))

    def _nodes(self) -> dict[str, bytes]:
        manifest, node_id = self._manifest, self._settings.node_id
        # The cluster went on giving out ids after its backup.
        next_id = max(manifest.next_producer_id, fresh_number(self._now_ms))
        nodes = {path: text.encode() for path, text in manifest.nodes.items()}
        defaults_path = znodes.config_path(BROKER_CONFIGS, DEFAULT_ENTITY)
        nodes[defaults_path] = znodes.encode_config(self._live_settings)
        nodes[znodes.PRODUCER_ID_BLOCK] = znodes.encode_producer_id_block(node_id, 0, next_id - 1)
        nodes[znodes.BROKER_EPOCHS] = znodes.encode_broker_epochs({node_id: -1})
        for topic in manifest.topics:
            states = [
                PartitionState(
                    (node_id,),
                    node_id,
                    saved.leader_epoch + self._epoch_jump,
                    (node_id,),
                    resume_offset=saved.resume_offset,
                )
                for saved in topic.partitions
            ]
            assignment = znodes.encode_assignment(parse_id(topic.id), states)
            nodes[znodes.topic_path(topic.name)] = assignment
            nodes.setdefault(
                znodes.config_path(TOPIC_CONFIGS, topic.name), znodes.encode_config({})
            )
            for index, state in enumerate(states):
                content = znodes.encode_state(state, _CONTROLLER_EPOCH)
                nodes[znodes.state_path(topic.name, index)] = content
        return nodes

    def _config(self, entity_type: str, name: str) -> dict[str, str]:
        path = znodes.config_path(entity_type, name)
        data = self._manifest.nodes.get(path, "").encode()
        return znodes.decode_config(path, Node(data, 0, 0, 0, 0))

    async def _write_logs(self, logs: LogDirectory) -> None:
        broker = self._settings.with_dynamic(self._live_settings, {})
        for topic in self._manifest.topics:
            settings = broker.for_topic(self._config(TOPIC_CONFIGS, topic.name))
            for index, saved in enumerate(topic.partitions):
                if not saved.end_offset:
                    continue
                batches = self._batches(saved)
                if topic.name in (OFFSETS_TOPIC, SHARE_STATE_TOPIC):
                    # Other records at old offsets would pass for the old ones in the next backup.
                    batches = self._rewritten(topic.name, batches, saved)
                    start_offset = saved.end_offset
                else:
                    start_offset = saved.start_offset
                first = next(batches, None)
                # A log can start inside a batch.
                base_offset = min(first[1].base_offset, start_offset) if first else start_offset
                name = topic.name, index
                log, durability = logs.open(name, parse_id(topic.id), settings, base_offset)
                log.create()
                self._append_all(log, itertools.chain([first] if first else [], batches))
                self._abort_open_transactions(log, saved.leader_epoch + self._epoch_jump)
                log.high_watermark = log.end_offset
                log.advance_start(start_offset)
                await durability.checkpoint()
        logs.note_ends()
        logs.inventory.sync()

    def _batches(self, saved: SavedPartition) -> Iterator[Batch]:
        for piece in saved.pieces:
            # First, so that nothing is made of damaged bytes. The second read finds them cached.
            for _ in self._backup.chunks(self._manifest, piece):
                pass
            rest = bytearray()
            for chunk in self._backup.chunks(self._manifest, piece):
                data, size = rest + chunk, 0
                for batch, header in split_batches(memoryview(data)):
                    size += len(batch)
                    if header.next_offset > saved.start_offset:
                        yield batch, header
                rest = data[size:]
                self._done_bytes += len(chunk)
                self._on_progress("Restoring", self._done_bytes, self._total_bytes)
            if rest:
                raise BackupError(f"The backup cannot be used: {piece.file} has a garbled batch.")

    def _rewritten(
        self, name: str, batches: Iterator[Batch], saved: SavedPartition
    ) -> Iterator[Batch]:
        if name == OFFSETS_TOPIC:
            records = group_offsets.restored_records(batches, self._end_offsets, self._now_ms)
        else:
            records = share_state.restored_records(batches, self._end_offsets_by_id, self._now_ms)
        leader_epoch = saved.leader_epoch + self._epoch_jump
        for offset, (key, value) in enumerate(records, saved.end_offset):
            batch, header = build_batch([Record(0, self._now_ms, key, value)])
            yield batch, header._replace(base_offset=offset, leader_epoch=leader_epoch)

    def _append_all(self, log: Log, batches: Iterator[Batch]) -> None:
        run: list[Batch] = []
        for batch, header in batches:
            if run:
                last_batch, last = run[-1]
                if (
                    header.base_offset != last.next_offset
                    or header.leader_epoch != last.leader_epoch
                    or batch.obj is not last_batch.obj  # So that only one chunk is in memory.
                ):
                    self._append_run(log, run)
            run.append((batch, header))
        self._append_run(log, run)
        idle_since_ms = self._now_ms - self._settings.producer_id_expiration_ms
        log.producers.expire(idle_since_ms, log.transactions.open)

    def _append_run(self, log: Log, run: list[Batch]) -> None:
        """Takes them out of the list. They are of one epoch, with no gap between them."""
        while run:
            header = run[0][1]
            if gap := header.base_offset - log.end_offset:
                log.allow_gaps()
                log.compaction = log.compaction._replace(copied_offset=header.next_offset)
            written_ms = min(run[-1][1].max_timestamp, self._now_ms)
            del run[: log.append(run, header.leader_epoch, written_ms, gap)]

    def _abort_open_transactions(self, log: Log, leader_epoch: int) -> None:
        for producer_id in list(log.transactions.open):
            producer = log.producers.by_id[producer_id]
            marker = Marker(producer_id, producer.epoch, False, 0)
            log.append([build_marker(marker, self._now_ms)], leader_epoch, self._now_ms)
