"""Reads the cluster from the store, and finishes what an earlier controller left half done."""

import logging
from collections.abc import Collection, Container

from ottla.controller.active.cluster_state import ClusterState
from ottla.controller.decisions.leadership import initial_state, without
from ottla.controller.model.group_configs import GROUP_CONFIGS
from ottla.controller.model.metadata import (
    BROKER_CONFIGS,
    CLIENT_METRICS_CONFIGS,
    TOPIC_CONFIGS,
    ConfigChange,
    PartitionState,
    TopicChange,
    new_id,
)
from ottla.controller.model.quota_entities import CLIENT_CONFIGS, USER_CONFIGS, parse_quota_entity
from ottla.controller.store.concurrency import map_concurrently
from ottla.controller.store.interface import Create, Node, Operation, Set, Store, Watch
from ottla.controller.znodes import layout as znodes

logger = logging.getLogger(__name__)

# In place of unreadable settings: the defaults could delete what those were meant to keep.
KEEP_ALL = {
    TOPIC_CONFIGS: {"retention.ms": "-1", "retention.bytes": "-1"},
    BROKER_CONFIGS: {"log.retention.ms": "-1", "log.retention.bytes": "-1"},
}


async def read_registrations(store: Store, watch: Watch) -> dict[int, znodes.Registration]:
    names = await store.children(znodes.BROKER_IDS, watch) or []
    node_ids = [int(name) for name in names if name.isascii() and name.isdigit()]
    nodes = await store.get_many([znodes.broker_path(node_id) for node_id in node_ids])
    registrations = {}
    for node_id, node in zip(node_ids, nodes, strict=True):
        try:
            if node is not None:
                registrations[node_id] = znodes.decode_registration(node_id, node)
        except znodes.BadZnodeError as error:
            logger.warning("%s Ignoring that broker.", error)
    return registrations


async def read_configs(store: Store, entities: Collection[tuple[str, str]]) -> list[ConfigChange]:
    paths = [znodes.config_path(*entity) for entity in entities]
    nodes = await store.get_many(paths)
    configs = []
    for entity, path, node in zip(entities, paths, nodes, strict=True):
        try:
            configs.append(ConfigChange(*entity, znodes.decode_config(path, node)))
        except znodes.BadZnodeError as error:
            logger.warning("%s Ignoring those settings.", error)
    return configs


async def read_all_configs(store: Store, topic_names: Collection[str]) -> list[ConfigChange]:
    brokers = await store.children(f"/config/{BROKER_CONFIGS}") or []
    entities = [(BROKER_CONFIGS, name) for name in brokers]
    entities += [(TOPIC_CONFIGS, name) for name in topic_names]
    for kind in GROUP_CONFIGS, CLIENT_METRICS_CONFIGS:
        entities += [(kind, name) for name in await store.children(f"/config/{kind}") or []]
    entities += await _quota_entities(store)
    found = {(each.entity_type, each.name): each for each in await read_configs(store, entities)}
    return [
        found.get(key) or ConfigChange(*key, dict(KEEP_ALL.get(key[0], {}))) for key in entities
    ]


async def _quota_entities(store: Store) -> list[tuple[str, str]]:
    async def names(parent: str) -> list[str]:
        return await store.children(f"/config/{parent}") or []

    users = await names(USER_CONFIGS)
    folders = [f"{USER_CONFIGS}/{user}/{CLIENT_CONFIGS}" for user in users]
    entities = [(CLIENT_CONFIGS, name) for name in await names(CLIENT_CONFIGS)]
    for user, client_ids in zip(users, await map_concurrently(names, folders), strict=True):
        entities.append((USER_CONFIGS, user))
        entities += [(USER_CONFIGS, f"{user}/{CLIENT_CONFIGS}/{name}") for name in client_ids]
    for entity in entities:
        if not parse_quota_entity(*entity):
            logger.warning(
                "Ignoring %s, whose name is not escaped as Kafka does it.",
                znodes.config_path(*entity),
            )
    return [entity for entity in entities if parse_quota_entity(*entity)]


async def load_topics(
    cluster: ClusterState, names: list[str], live: Container[int]
) -> list[TopicChange]:
    """Gives an id and partition states to any topic that lacks them."""
    store = cluster.term.store
    nodes = await store.get_many([znodes.topic_path(name) for name in names])
    assignments = {
        name: znodes.decode_assignment(name, node)
        for name, node in zip(names, nodes, strict=True)
        if node is not None
    }
    paths = [
        znodes.state_path(name, index)
        for name, assignment in assignments.items()
        for index in range(len(assignment.replicas))
    ]
    state_nodes = iter(await store.get_many(paths))
    topics = []
    for name, assignment in assignments.items():
        stored = [next(state_nodes) for _ in assignment.replicas]
        topics.append(await _completed(cluster, name, assignment, stored, live))
    return topics


async def _completed(
    cluster: ClusterState,
    name: str,
    assignment: znodes.Assignment,
    stored: list[Node | None],
    live: Container[int],
) -> TopicChange:
    term = cluster.term
    states = {n: state_in(name, n, assignment, node, live) for n, node in enumerate(stored)}
    missing = [index for index, node in enumerate(stored) if node is None]
    operations: list[Operation] = [
        Create(znodes.state_path(name, index), znodes.encode_state(states[index], term.epoch))
        for index in missing
    ]
    topic_id = assignment.topic_id or new_id(cluster.settings.random_bytes)
    if assignment.topic_id is None:
        content = znodes.encode_assignment(topic_id, list(states.values()))
        operations.append(Set(znodes.topic_path(name), content))
    if missing:
        await term.ensure_paths([znodes.partition_path(name, index) for index in missing])
    await term.write(operations)
    return TopicChange(name, topic_id, states)


def state_in(
    name: str, index: int, assignment: znodes.Assignment, node: Node | None, live: Container[int]
) -> PartitionState:
    replicas = assignment.replicas[index]
    if node is None:
        return initial_state(replicas, live)
    state = znodes.decode_state(name, index, node, replicas)
    # No controller stores this, and the other replicas might start the partition again empty.
    if strangers := without(state.isr + state.eligible + state.last_known, replicas):
        raise znodes.BadZnodeError(
            f"{znodes.topic_path(name)} in the metadata store leaves out broker {strangers[0]}, "
            f"which has the records of partition {index}. Correct it, or run `ottla repair`."
        )
    return state._replace(
        adding=assignment.adding.get(index, ()), removing=assignment.removing.get(index, ())
    )
