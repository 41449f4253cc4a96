"""Keeps /consumers in step with the groups coordinated here: decides when each group gets a pass.

Commits only leave a note here. Nothing is watched or polled, so an idle group costs nothing:
outside writes are looked for when a group is loaded and whenever a client could tell the
difference (`catch_up`).
"""

import contextlib
import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial

import trio

from ottla.broker.coordinators.groups.classic.group import GroupState
from ottla.broker.coordinators.groups.kinds import PluggedGroup
from ottla.broker.coordinators.groups.offsets.table import OffsetChange, Origin, TopicPartition
from ottla.broker.coordinators.groups.shard import GroupShard
from ottla.broker.coordinators.groups.zookeeper import consumers_tree as tree
from ottla.broker.coordinators.groups.zookeeper.budgets import SessionBudget, TreeBudget
from ottla.broker.coordinators.groups.zookeeper.mirror_pass import MirrorPass, warn_left_out
from ottla.broker.settings import BrokerSettings
from ottla.controller.model.metadata import ClusterMetadata
from ottla.controller.store.interface import RefusedError, SessionLostError, Store, StoreError
from ottla.protocol.errors import KafkaError

logger = logging.getLogger(__name__)

PAUSE_S = 0.5
"""Between rounds of publishing. It bounds the store's load however often clients commit."""
CATCH_UP_TIMEOUT_S = 1.0
_CONCURRENT_PASSES = 4
_ATTEMPTS_PER_PASS = 3
_FROM_CLIENTS = (Origin.COMMIT, Origin.TRANSACTION)


class _Work:
    """What the next pass over a group has to look at."""

    def __init__(self) -> None:
        self.members = False
        self.all_offsets = False
        self.changed: set[TopicPartition] = set()
        self.committed: set[TopicPartition] = set()
        """Changed by a client, which beats whatever others wrote to the store."""
        self.done = trio.Event()


class _Lane:
    """Groups that wait for a pass. Lanes run side by side, so none holds up another."""

    def __init__(self, pause_s: float) -> None:
        self.pause_s = pause_s
        self._group_ids: dict[str, None] = {}
        self._woken = trio.Event()

    def add(self, group_id: str) -> None:
        if group_id not in self._group_ids:
            self._group_ids[group_id] = None
            self._woken.set()

    async def take(self) -> list[str]:
        await self._woken.wait()
        group_ids, self._group_ids, self._woken = self._group_ids, {}, trio.Event()
        return list(group_ids)


class Mirror:
    def __init__(
        self,
        settings: BrokerSettings,
        metadata: ClusterMetadata,
        loaded_shard: Callable[[str], GroupShard | None],
    ) -> None:
        self._metadata = metadata
        self._loaded_shard = loaded_shard
        self._store: Store | None = None
        self.tree_budget = TreeBudget(settings.consumers_tree_max_bytes)
        self._chroot = "".join((settings.zookeeper_connect or "").partition("/")[1:])
        self._session_budget = SessionBudget(self._chroot)
        self._waiting: dict[str, _Work] = {}
        self._running: dict[str, _Work] = {}
        self._routine, self._urgent, self._backlog = _Lane(PAUSE_S), _Lane(0), _Lane(0)
        self._shard_loaded = trio.Event()
        self._watched_paths: set[str] = set()
        self._is_failing = False

    def on_members_changed(self, group_id: str) -> None:
        self._note(group_id, self._routine).members = True

    def on_offsets_committed(self, change: OffsetChange) -> None:
        work = self._note(change.group_id, self._routine)
        (work.committed if change.origin in _FROM_CLIENTS else work.changed).update(change.offsets)

    def on_loaded(self, shard: GroupShard) -> None:
        self._review(shard.groups, self._backlog)
        self._shard_loaded.set()

    def on_unloaded(self, shard: GroupShard) -> None:
        for group_id, group in shard.groups.items():
            if group.protocol_type:
                self._note(group_id, self._backlog).members = True

    def on_outside_write(self, group_id: str, partitions: Iterable[TopicPartition]) -> None:
        self._note(group_id, self._routine).changed.update(partitions)

    async def catch_up(self, group_ids: Iterable[str]) -> None:
        """Publishes these groups' offsets and takes over outside writes, now.

        A store that is slow or away delays the caller only briefly, and never fails it.
        """
        if self._store is None:
            return
        waits = []
        for group_id in group_ids:
            if self._loaded_shard(group_id) is not None:
                work = self._note(group_id, self._urgent)
                work.all_offsets = True
                waits.append(work.done)
        if waits and not self._is_failing:
            with trio.move_on_after(CATCH_UP_TIMEOUT_S):
                for done in waits:
                    await done.wait()

    async def flush(self, group_id: str) -> None:
        """Like `catch_up`, but only if the store is behind."""
        if group_id in self._waiting or group_id in self._running:
            await self.catch_up([group_id])

    async def discover(self) -> None:
        """Takes over groups that exist only in the store, on the terms of `catch_up`."""
        if self._store is not None and not self._is_failing:
            with trio.move_on_after(CATCH_UP_TIMEOUT_S), contextlib.suppress(StoreError):
                await self.catch_up(await self._unknown_groups(self._store, tree.CONSUMERS))

    async def run(self, store: Store, loaded: Iterable[GroupShard]) -> None:
        """Serves one session with the store, which starts with none of our ephemeral nodes."""
        self._store, self._is_failing = store, False
        self._watched_paths.clear()
        self._session_budget = SessionBudget(self._chroot)
        for group_id in self._waiting:
            self._backlog.add(group_id)
        for shard in loaded:
            self.on_loaded(shard)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._find_strays, store)
                for lane in (self._routine, self._urgent, self._backlog):
                    nursery.start_soon(self._serve, store, lane)
        except* SessionLostError as errors:
            raise SessionLostError("The session with the metadata store ended.") from errors
        finally:
            self._store = None

    def _note(self, group_id: str, lane: _Lane) -> _Work:
        lane.add(group_id)
        work = self._waiting.get(group_id)
        if work is None:
            work = self._waiting[group_id] = _Work()
        return work

    def _review(self, group_ids: Iterable[str], lane: _Lane) -> None:
        for group_id in group_ids:
            work = self._note(group_id, lane)
            work.members = work.all_offsets = True

    async def _find_strays(self, store: Store) -> None:
        """Looks for groups that others wrote, or that were deleted before the mirror could tell."""
        while True:
            await self._shard_loaded.wait()
            self._shard_loaded = trio.Event()
            try:
                for root in (tree.CONSUMERS, tree.RECEIPTS):
                    self._review(await self._unknown_groups(store, root), self._backlog)
            except SessionLostError:
                raise
            except StoreError:
                self._shard_loaded.set()
            await trio.sleep(PAUSE_S)

    async def _unknown_groups(self, store: Store, root: str) -> list[str]:
        return [
            group_id
            for group_id in map(tree.unescape, await store.children(root) or ())
            if group_id is not None
            and (shard := self._loaded_shard(group_id)) is not None
            and group_id not in shard.groups
        ]

    async def _serve(self, store: Store, lane: _Lane) -> None:
        async def visit_each(group_ids: Iterator[str]) -> None:
            for group_id in group_ids:
                await self._visit(store, group_id)

        while True:
            group_ids = await lane.take()
            remaining = iter(group_ids)
            async with trio.open_nursery() as nursery:
                for _ in range(min(len(group_ids), _CONCURRENT_PASSES)):
                    nursery.start_soon(visit_each, remaining)
            await trio.sleep(lane.pause_s)

    async def _visit(self, store: Store, group_id: str) -> None:
        while earlier := self._running.get(group_id):
            await earlier.done.wait()
        work = self._waiting.pop(group_id, None)
        if work is None:
            return
        self._running[group_id] = work
        is_finished = False
        try:
            is_finished = await self._try_pass(store, group_id, work)
        finally:
            del self._running[group_id]
            work.done.set()
            if not is_finished:
                again = self._note(group_id, self._routine)
                again.members |= work.members
                again.all_offsets |= work.all_offsets
                again.changed |= work.changed
                again.committed |= work.committed

    async def _try_pass(self, store: Store, group_id: str, work: _Work) -> bool:
        for _ in range(_ATTEMPTS_PER_PASS):
            try:
                await self._pass(store, group_id, work)
            except RefusedError:
                continue  # Someone else wrote between our read and our write.
            except KafkaError:
                return False
            except SessionLostError:
                raise
            except StoreError as error:
                if not self._is_failing:
                    logger.warning("/consumers is behind until the store answers again: %s", error)
                self._is_failing = True
                return False
            except Exception:
                # The mirror is a convenience, and no fault in it is worth the broker.
                logger.exception("Could not mirror the group %r to /consumers.", group_id)
            self._is_failing = False
            return True
        return False

    async def _pass(self, store: Store, group_id: str, work: _Work) -> None:
        if not tree.has_place(group_id):
            limit = f"a group's name there has at most {tree.MAX_GROUP_NAME_BYTES} bytes"
            warn_left_out("anything", group_id, limit)
            return
        mirror_pass = MirrorPass(store, self._metadata, self.tree_budget, group_id)
        shard = self._loaded_shard(group_id)
        if shard is not None:
            partitions = work.changed | work.committed
            if work.all_offsets:
                partitions |= await mirror_pass.stored_partitions()
                partitions |= shard.offsets.committed(group_id).keys()
            if partitions:
                just_committed = partial(self._just_committed, group_id)
                await mirror_pass.sync_offsets(shard, partitions, just_committed)
        if work.members:
            await self._publish_members(store, mirror_pass, group_id)
        if (work.members or work.changed) and self._is_deleted(group_id):
            await mirror_pass.remove_group()

    async def _publish_members(self, store: Store, mirror_pass: MirrorPass, group_id: str) -> None:
        shard = self._loaded_shard(group_id)
        group = None if shard is None else shard.groups.get(group_id)
        if group is None or not group.members or isinstance(group, PluggedGroup):
            await self._sync_members(mirror_pass, group_id, ())
        elif group.state is GroupState.STABLE:  # Otherwise the rebalance's end brings us back.
            parts = tree.member_nodes(group, self._metadata)
            held = await self._sync_members(mirror_pass, group_id, parts)
            # As a rule the previous coordinator holds them, and is about to let go.
            for path in sorted(set(held) - self._watched_paths):
                freed = partial(self._on_held_node_changed, group_id, path)
                self._watched_paths.add(path)
                node = None
                try:
                    node = await store.get(path, freed)
                finally:
                    if node is None:
                        freed()

    async def _sync_members(
        self, mirror_pass: MirrorPass, group_id: str, parts: Iterable[Iterable[tuple[str, bytes]]]
    ) -> list[str]:
        nodes, is_whole = self._session_budget.take(group_id, parts)
        if not is_whole:
            limit = "this broker's session with the store may own no more nodes"
            warn_left_out("the owners" if nodes else "the members", group_id, limit)
        held = await mirror_pass.sync_members(nodes)
        for other in self._session_budget.settle(group_id, nodes):
            self.on_members_changed(other)
        return held

    def _on_held_node_changed(self, group_id: str, path: str) -> None:
        self._watched_paths.discard(path)
        self.on_members_changed(group_id)

    def _just_committed(self, group_id: str) -> Collection[TopicPartition]:
        waiting = self._waiting.get(group_id)
        return self._running[group_id].committed | (waiting.committed if waiting else set())

    def _is_deleted(self, group_id: str) -> bool:
        shard = self._loaded_shard(group_id)
        return shard is not None and group_id not in shard.groups
