"""Brings one group's nodes in the store in line with the coordinator.

Every pass reads before it writes, and writes only the versions that it read. So one that was cut
short, or that lost a race, is simply run again.
"""

import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping
from enum import Enum, auto

from ottla.broker.coordinators.groups.offsets.table import TopicPartition
from ottla.broker.coordinators.groups.shard import GroupShard
from ottla.broker.coordinators.groups.zookeeper import consumers_tree as tree
from ottla.broker.coordinators.groups.zookeeper.budgets import TreeBudget
from ottla.broker.platform.limits import warn_of_limit
from ottla.controller.model.metadata import ClusterMetadata
from ottla.controller.store.interface import (
    MAX_MULTI_BYTES,
    MAX_MULTI_OPERATIONS,
    Check,
    Create,
    Delete,
    Node,
    NoNodeError,
    NotEmptyError,
    Operation,
    Set,
    Store,
)
from ottla.controller.store.recipes import ensure_paths
from ottla.controller.store.validation import parent_of, size_of

Step = list[Operation]
"""Operations that must go in the same multi."""


class Action(Enum):
    LEAVE = auto()
    PUBLISH = auto()
    TAKE_OVER = auto()
    REMOVE = auto()


def choose_action(
    offset: int | None, node: Node | None, receipt: Node | None, may_take: bool
) -> Action:
    """What to do about one partition, given the committed offset and the two nodes."""
    if node is None:
        if offset is None:
            return Action.LEAVE if receipt is None else Action.REMOVE
        return Action.PUBLISH
    found = tree.parse_offset(node.data)
    if tree.is_own_write(node, receipt):
        if offset is None:
            return Action.REMOVE
        return Action.LEAVE if found == offset else Action.PUBLISH
    if may_take and found is not None:
        return Action.TAKE_OVER
    if offset is not None:
        return Action.PUBLISH
    return Action.LEAVE if receipt is None else Action.REMOVE


def warn_left_out(what: str, group_id: str, limit: str) -> None:
    warn_of_limit(f"to show {what} of the group {group_id[:100]!r} under /consumers", limit)


class MirrorPass:
    def __init__(
        self, store: Store, metadata: ClusterMetadata, budget: TreeBudget, group_id: str
    ) -> None:
        self._budget = budget
        self._store = store
        self._metadata = metadata
        self._group_id = group_id
        self._paths = tree.GroupPaths(group_id)

    async def stored_partitions(self) -> set[TopicPartition]:
        """Those that have an offset node or a receipt."""
        names = await self._grandchildren(self._paths.offsets)
        names += await self._grandchildren(self._paths.receipts)
        return {found for pair in names if (found := tree.parse_partition(*pair)) is not None}

    async def sync_offsets(
        self,
        shard: GroupShard,
        partitions: Collection[TopicPartition],
        just_committed: Callable[[], Collection[TopicPartition]],
    ) -> None:
        """`just_committed` names commits that the store has not seen: they beat outside writes."""
        group_id, paths = self._group_id, self._paths
        pairs = [
            (tree.partition_path(paths.offsets, each), tree.partition_path(paths.receipts, each))
            for each in partitions
        ]
        nodes = await self._store.get_many([path for pair in pairs for path in pair])
        if shard.journal.is_closed:
            return
        newer = {*just_committed(), *shard.offsets.in_flight(group_id)}
        is_idle = not shard.member_count(group_id) and shard.takes_offsets(group_id)
        steps: list[Step] = []
        additions: list[Step] = []
        taken: dict[TopicPartition, int] = {}
        for index, partition in enumerate(partitions):
            node, receipt = nodes[2 * index : 2 * index + 2]
            value = shard.committed_offset(group_id, partition)
            offset = None if value is None else value.offset
            exists = self._metadata.partition(*partition) is not None
            action = choose_action(
                offset, node, receipt, is_idle and exists and partition not in newer
            )
            if action is Action.TAKE_OVER:
                if partition in shard.pending.partitions(group_id):
                    continue  # It would beat a transaction that may well have come after it.
                assert node is not None
                offset = taken[partition] = int(node.data)
            if action is not Action.LEAVE:
                # A node that is there is kept right, room or not: a stale one could rewind a group.
                is_new = action is Action.PUBLISH and node is None
                step = _offset_step(action, offset, *pairs[index], node, receipt)
                (additions if is_new else steps).append(step)
        if taken:
            # The log comes first: a receipt without it would have the old offset published again.
            shard.take_over(group_id, taken)
            await shard.journal.committed()
        await self._apply(steps)
        await self._add(additions, "offsets")
        deleted = [each.path for step in steps for each in step if isinstance(each, Delete)]
        await self._prune(sorted(set(map(parent_of, deleted))))

    async def sync_members(self, wanted: Mapping[str, bytes]) -> list[str]:
        """Makes this session's `ids` and `owners` nodes the wanted ones.

        Returns the wanted paths that another session holds.
        """
        paths = self._paths
        found = [f"{paths.ids}/{name}" for name in await self._store.children(paths.ids) or ()]
        found += [f"{paths.owners}/{t}/{p}" for t, p in await self._grandchildren(paths.owners)]
        nodes = dict(zip(found, await self._store.get_many(found), strict=True))
        removals: list[Step] = []
        changes: list[Step] = []
        additions: list[Step] = []
        held = []
        for path in sorted({*found, *wanted}):
            node, data = nodes.get(path), wanted.get(path)
            if node is None:
                if data is not None:
                    additions.append([Create(path, data, ephemeral=True)])
            elif node.owner != self._store.session_id:
                if data is not None:
                    held.append(path)
            elif data is None:
                removals.append([Delete(path, node.version)])
            elif data != node.data:
                changes.append([Set(path, data, node.version)])
        # In this order, the session never owns more than it did before or will after.
        await self._apply(removals + changes)
        await self._add(additions, "members")
        return held

    async def remove_group(self) -> None:
        """Removes what is left of a deleted group, unless others have nodes there."""
        paths = self._paths
        if await self._store.get(paths.receipts) is None:
            return  # The coordinator never wrote here.
        await self._prune(await self._with_children(paths.offsets))
        if not await self._store.children(paths.ids):
            await self._prune([*await self._with_children(paths.owners), paths.ids, paths.root])
        # Last, because it is what brings the next coordinator here if this one stops half-way.
        await self._prune(await self._with_children(paths.receipts))

    async def _add(self, steps: list[Step], what: str) -> None:
        lasting = {
            parent_of(each.path) if each.ephemeral else each.path
            for step in steps
            for each in step
            if isinstance(each, Create)
        }
        if not lasting:
            return
        async with self._budget.admitting(self._store, [self._paths.receipts, *lasting]) as fits:
            if fits:
                await self._apply(steps)
            else:
                limit = f"consumers.tree.max.bytes is {self._budget.max_bytes}"
                warn_left_out(what, self._group_id, limit)

    async def _apply(self, steps: list[Step]) -> None:
        operations = [operation for step in steps for operation in step]
        parents = {parent_of(each.path) for each in operations if isinstance(each, Create)}
        if parents:
            await ensure_paths(self._store, [self._paths.receipts, *parents])
        for multi in _in_multis(steps):
            await self._store.multi(multi)

    async def _prune(self, folders: Iterable[str]) -> None:
        """Deletes those that are empty."""
        for folder in folders:
            with contextlib.suppress(NoNodeError, NotEmptyError):
                await self._store.multi([Delete(folder)])

    async def _with_children(self, path: str) -> list[str]:
        return [*(f"{path}/{child}" for child in await self._store.children(path) or ()), path]

    async def _grandchildren(self, path: str) -> list[tuple[str, str]]:
        return [
            (child, grandchild)
            for child in await self._store.children(path) or ()
            for grandchild in await self._store.children(f"{path}/{child}") or ()
        ]


def _offset_step(
    action: Action,
    offset: int | None,
    path: str,
    receipt_path: str,
    node: Node | None,
    receipt: Node | None,
) -> Step:
    if action is Action.REMOVE:
        assert receipt is not None
        step: Step = [Delete(receipt_path, receipt.version)]
        if node is not None and tree.is_own_write(node, receipt):
            step.append(Delete(path, node.version))
        return step
    assert offset is not None
    if action is Action.TAKE_OVER:
        assert node is not None
        stamp = tree.receipt(offset, node.version)
        return [Check(path, node.version), _put(receipt_path, stamp, receipt)]
    stamp = tree.receipt(offset, 0 if node is None else node.version + 1)
    return [_put(path, tree.format_offset(offset), node), _put(receipt_path, stamp, receipt)]


def _put(path: str, data: bytes, node: Node | None) -> Operation:
    return Create(path, data) if node is None else Set(path, data, node.version)


def _in_multis(steps: Iterable[Step]) -> list[list[Operation]]:
    multis: list[list[Operation]] = []
    used_bytes = 0
    for step in steps:
        size = sum(map(size_of, step))
        if size > MAX_MULTI_BYTES:  # A long subscription must not hold up the other nodes.
            warn_of_limit(f"to write {step[0].path[:200]!r}", "it is too large for one znode")
            continue
        if (
            not multis
            or len(multis[-1]) + len(step) > MAX_MULTI_OPERATIONS
            or used_bytes + size > MAX_MULTI_BYTES
        ):
            multis.append([])
            used_bytes = 0
        multis[-1] += step
        used_bytes += size
    return multis
