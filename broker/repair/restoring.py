"""Brings a store that is outdated, emptied or damaged up to date with a broker's folder."""

import contextlib

from ottla.broker.folder import meta_file
from ottla.broker.folder.data_folder import DataFolderError
from ottla.broker.log.folders.folder_names import partition_folders
from ottla.broker.log.folders.identity import are_alike
from ottla.broker.repair.finding import Finding, listed
from ottla.broker.repair.merging import EPOCH_JUMP
from ottla.broker.repair.partition_folders import PartitionFolders
from ottla.broker.repair.site import Site
from ottla.broker.repair.stored import StoreContent
from ottla.broker.repair.topics import Plan
from ottla.controller.active.term import Term
from ottla.controller.decisions.fresh_numbers import fresh_number
from ottla.controller.model.metadata import TOPIC_CONFIGS, Topic, format_id, new_id
from ottla.controller.store.interface import Create, Delete, Operation, RefusedError, Set, Store
from ottla.controller.store.recipes import ensure_paths
from ottla.controller.znodes import layout as znodes


def check_cluster(site: Site, stored: StoreContent) -> list[Finding]:
    own, found = site.cluster_id, stored.cluster_id
    if own is not None and found in ("", own):
        return []
    if own is not None and not are_alike(own.encode(), found.encode()):
        # A broker with a new disk founds a cluster of its own, if it finds the store empty.
        if not (
            partition_folders(site.disk, site.path)
            or (site.journal.view and site.journal.view.topics)
        ):
            description = (
                f"{site.path} belongs to cluster {own}, but knows no topic. "
                f"Have it join cluster {found}, which {site.store_name} holds."
            )
            return [Finding(description, lambda: _leave_cluster(site))]
        if not (stored.topics or stored.unreadable_topics or stored.has_brokers):
            return []
        raise DataFolderError(
            f"The data folder {site.path} belongs to cluster {own}, but {site.store_name} holds "
            f"cluster {found}. Name the folder's own store, or an empty one."
        )
    if site.meta is None or (own is not None and site.journal.origin):
        return []  # Two files agree on the folder's id, so it is the store's that is damaged.
    fields = site.meta.fields | {
        "cluster.id": found or format_id(new_id(site.platform.random.randbytes))
    }
    description = (
        f"The cluster id in {site.path / meta_file.FILE_NAME} is {'damaged' if own else 'lost'}. "
        + (f"Give it that of {site.store_name}, {found}." if found else "Give it a new one.")
    )
    return [Finding(description, lambda: meta_file.write_meta(site.disk, site.path, fields))]


def check_topics(site: Site, stored: StoreContent, folders: PartitionFolders) -> list[Finding]:
    plan = Plan(site, stored, folders)
    if not (plan.fault or plan.topics):
        return []
    fault = plan.fault or "does not account for every folder"
    lines = [f"{site.store_name[0].upper()}{site.store_name[1:]} {fault}."]
    if added := [name for name in plan.topics if _is_added(plan, stored, name)]:
        lines.append(f"Put back as this broker last knew them: {listed(added)}.")
    if plan.adopted:
        lines.append(
            f"Adopt the folders of {listed(plan.adopted)}. Where a topic's settings are lost, "
            "its retention becomes unlimited."
        )
    if plan.deleted:
        lines.append(f"Remove what is on record as deleted: {listed(plan.deleted)}.")
    lines.append("Raise the leader epochs and producer ids past any that were in use.")
    if plan.fault:
        lines.append(
            "A partition gets a leader once all its replicas are back, so repair every broker. "
            "Users, ACLs, quotas, and brokers' and groups' settings stay as the store has them."
        )
    return [Finding("\n".join(lines), lambda: _restore(site))]


def _leave_cluster(site: Site) -> None:
    site.disk.unlink(site.journal.path, missing_ok=True)
    meta_file.write_meta(site.disk, site.path, {"broker.id": str(site.node_id)})


def _is_added(plan: Plan, stored: StoreContent, name: str) -> bool:
    return name not in plan.adopted and (name not in stored.topics or name in plan.deleted)


async def _restore(site: Site) -> None:
    """The mark comes last, so that the broker stays refused if this is cut short."""
    async with site.open_store() as store:
        await ensure_paths(store, znodes.PERMANENT_PATHS)
        known_epoch = site.journal.view.position.controller_epoch if site.journal.view else 0
        term = await _seize_term(store, site.node_id, known_epoch, site.platform.clock.wall_ms())
        # Until now a running controller could change it.
        stored = StoreContent(store)
        await stored.load(site.node_id)
        plan = Plan(site, stored, PartitionFolders(site.platform, site.path))
        if plan.fault:
            await _clear_the_way(term, stored, plan)
        fresh_id = fresh_number(site.platform.clock.wall_ms())
        next_id = max(stored.next_producer_id, site.journal.next_producer_id, fresh_id)
        nodes = {
            znodes.PRODUCER_ID_BLOCK: znodes.encode_producer_id_block(site.node_id, 0, next_id - 1),
            znodes.BROKER_EPOCHS: znodes.encode_broker_epochs(_known_brokers(stored, plan)),
        }
        for name, config in plan.configs.items():
            nodes[znodes.config_path(TOPIC_CONFIGS, name)] = znodes.encode_config(config)
        for topic in plan.topics.values():
            nodes |= _nodes_of(topic, stored.topics.get(topic.name), term.epoch)
        if plan.fault:
            assert site.cluster_id is not None
            nodes[znodes.CLUSTER_ID] = znodes.encode_cluster_id(site.cluster_id)
            nodes[znodes.REPAIRED] = znodes.encode_repaired(
                max(plan.view.position, stored.repaired_from)
            )
            mark = max(site.journal.mark, stored.mark)
            nodes[znodes.mark_path(site.node_id)] = znodes.encode_mark(mark)
        await _write(term, nodes)


async def _seize_term(store: Store, node_id: int, known_epoch: int, now_ms: int) -> Term:
    """Whoever is the controller resigns, and the next one reads everything again."""
    while True:
        holder, node = await store.get_many([znodes.CONTROLLER, znodes.CONTROLLER_EPOCH])
        with contextlib.suppress(znodes.BadZnodeError):
            known_epoch = max(known_epoch, znodes.decode_controller_epoch(node) if node else 0)
        epoch = known_epoch + EPOCH_JUMP
        path, content = znodes.CONTROLLER_EPOCH, b"%d" % epoch
        operations: list[Operation] = [Delete(znodes.CONTROLLER)] if holder else []
        operations += [
            Create(znodes.CONTROLLER, znodes.encode_controller(node_id, now_ms), ephemeral=True),
            Set(path, content, node.version) if node else Create(path, content),
        ]
        with contextlib.suppress(RefusedError):
            await store.multi(operations)
            return Term(store, epoch, node.version + 1 if node else 0)


async def _clear_the_way(term: Term, stored: StoreContent, plan: Plan) -> None:
    store = term.store
    if not plan.is_marked_outdated:
        # Or the other brokers would not notice, and never add what only they know.
        await term.delete_all(await _below(store, znodes.MARKS))
    # A request that was carried out long ago names its topic, which may be another by now.
    requests = await _below(store, znodes.DELETE_TOPICS)
    for path in (*requests, znodes.REASSIGN_PARTITIONS, znodes.PREFERRED_ELECTION):
        await term.delete_tree(path)
    await term.write(stored.tombstones.add(plan.view.tombstones))
    for name in plan.deleted:
        await term.delete_tree(znodes.config_path(TOPIC_CONFIGS, name))
        await term.delete_tree(znodes.topic_path(name))


async def _below(store: Store, path: str) -> list[str]:
    return [f"{path}/{name}" for name in await store.children(path) or ()]


def _known_brokers(stored: StoreContent, plan: Plan) -> dict[int, int]:
    states = [state for topic in plan.topics.values() for state in topic.partitions]
    return {node_id: -1 for state in states for node_id in state.replicas} | stored.broker_epochs


def _nodes_of(topic: Topic, old: Topic | None, controller_epoch: int) -> dict[str, bytes]:
    """The assignment comes first, as a state may only name replicas that it has."""
    content = znodes.encode_assignment(topic.topic_id, topic.partitions)
    nodes = {znodes.topic_path(topic.name): content}
    before = old.partitions if old and old.topic_id == topic.topic_id else []
    for index, state in enumerate(topic.partitions):
        if [state] != before[index : index + 1]:
            path = znodes.state_path(topic.name, index)
            nodes[path] = znodes.encode_state(state, controller_epoch)
    return nodes


async def _write(term: Term, nodes: dict[str, bytes]) -> None:
    """In order, with any parents that are missing."""
    lineages = {
        path: [path[:at] for at in range(1, len(path)) if path[at] == "/"] for path in nodes
    }
    paths = list({*nodes, *(parent for parents in lineages.values() for parent in parents)})
    paths.sort()
    found = await term.store.get_many(paths)
    existing = {path for path, node in zip(paths, found, strict=True) if node}
    operations: list[Operation] = []
    for path, content in nodes.items():
        operations += [Create(parent) for parent in lineages[path] if parent not in existing]
        operations.append(Set(path, content) if path in existing else Create(path, content))
        existing.update(lineages[path], [path])
    await term.write(operations)
