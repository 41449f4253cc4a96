"""Settings that are changed live: by a command, or by a tool that writes the znodes itself."""

import contextlib
import logging
import re

from ottla.controller.active import loading
from ottla.controller.active.cluster_state import ClusterState
from ottla.controller.decisions.change import Change
from ottla.controller.model.commands import AlterConfig
from ottla.controller.model.group_configs import GROUP_CONFIGS, is_group_config_name
from ottla.controller.model.metadata import (
    BROKER_CONFIGS,
    CLIENT_METRICS_CONFIGS,
    DEFAULT_ENTITY,
    LEGAL_TOPIC_NAME,
    TOPIC_CONFIGS,
    ConfigChange,
)
from ottla.controller.model.quota_entities import QUOTA_CONFIGS, parse_quota_entity
from ottla.controller.store.interface import Create, Delete, NoNodeError, NotEmptyError, Set, Watch
from ottla.controller.store.validation import parent_of
from ottla.controller.znodes import layout as znodes
from ottla.protocol.errors import ErrorCode, KafkaError

logger = logging.getLogger(__name__)

_KEPT_NOTICES = 100
_NOTICE_PATH = re.compile(f"{znodes.CONFIG_CHANGE_PREFIX}[0-9]{{10}}")
_BROKER_NAME = re.compile(f"[0-9]+|{DEFAULT_ENTITY}")


def _lineage(entity_type: str, name: str) -> list[str]:
    """A config's znode and then its parents, as far as they are not permanent."""
    paths = [znodes.config_path(entity_type, name)]
    for _ in range(name.count("/") + (entity_type == CLIENT_METRICS_CONFIGS)):
        paths.append(parent_of(paths[-1]))
    return paths


class Configs:
    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        self._metadata = cluster.metadata
        self._store = cluster.term.store
        self._last_notice = ""

    async def skip_notices(self, watch: Watch) -> None:
        """For just before every config is read anyway."""
        self._last_notice = max(await self._notices(watch), default="")

    async def topics_with_node(self, names: list[str]) -> set[str]:
        legal = list(filter(LEGAL_TOPIC_NAME.fullmatch, names))
        nodes = await self._store.get_many([znodes.config_path(TOPIC_CONFIGS, n) for n in legal])
        return {name for name, node in zip(legal, nodes, strict=True) if node}

    async def alter(self, command: AlterConfig) -> None:
        entity_type, name = command.entity_type, command.name
        if not self._is_known(entity_type, name):
            raise KafkaError(
                ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, f"The topic '{name}' does not exist."
            )
        merged = {} if command.replace else self._metadata.config(entity_type, name)
        config = {k: v for k, v in {**merged, **command.changes}.items() if v is not None}
        path, content = znodes.config_path(entity_type, name), znodes.encode_config(config)
        notice = znodes.encode_config_change(entity_type, name)
        change = self._cluster.new_change()
        for parent in reversed(_lineage(entity_type, name)[1:]):
            if await self._store.get(parent) is None:
                change.operations.append(Create(parent))
        change.operations += [
            Create(path, content) if await self._store.get(path) is None else Set(path, content),
            Create(znodes.CONFIG_CHANGE_PREFIX, notice, sequential=True),
        ]
        change.configs.append(ConfigChange(entity_type, name, config))
        await self._commit(change)
        if entity_type in (*QUOTA_CONFIGS, GROUP_CONFIGS, CLIENT_METRICS_CONFIGS) and not config:
            await self._prune(_lineage(entity_type, name))

    async def read_notices(self, watch: Watch) -> None:
        store = self._store
        paths = await self._notices(watch)
        fresh = [path for path in paths if path > self._last_notice]
        self._last_notice = max([self._last_notice, *paths])
        change = self._cluster.new_change()
        for path, node in zip(fresh, await store.get_many(fresh), strict=True):
            try:
                if node and self._is_known(*(entity := znodes.decode_config_change(path, node))):
                    for stored in await loading.read_configs(store, [entity]):
                        if stored.config != self._metadata.config(*entity):
                            change.configs.append(stored)
            except znodes.BadZnodeError as error:
                logger.warning("%s Ignoring that change.", error)
        await self._commit(change)
        if len(paths) > 2 * _KEPT_NOTICES:
            await self._cluster.term.delete_all(paths[:-_KEPT_NOTICES])

    async def _notices(self, watch: Watch) -> list[str]:
        """Oldest first. A node of another name could sort last, and hide all that follow."""
        names = await self._store.children(znodes.CONFIG_CHANGES, watch) or []
        return list(filter(_NOTICE_PATH.fullmatch, (f"{znodes.CONFIG_CHANGES}/{n}" for n in names)))

    async def _prune(self, lineage: list[str]) -> None:
        """Client ids and groups come and go, so their znodes must not pile up."""
        with contextlib.suppress(NoNodeError, NotEmptyError, znodes.BadZnodeError):
            for path in lineage:
                node = await self._store.get(path)
                if node is None or znodes.decode_config(path, node):
                    return
                await self._cluster.term.write([Delete(path, node.version)])

    def _is_known(self, entity_type: str, name: str) -> bool:
        if entity_type == TOPIC_CONFIGS:
            return name in self._metadata.topics
        if entity_type in QUOTA_CONFIGS:
            return parse_quota_entity(entity_type, name) is not None
        if entity_type in (GROUP_CONFIGS, CLIENT_METRICS_CONFIGS):
            return is_group_config_name(name)
        return entity_type == BROKER_CONFIGS and bool(_BROKER_NAME.fullmatch(name))

    async def _commit(self, change: Change) -> None:
        """Also acts on what the new settings allow, such as an unclean election."""
        await self._cluster.commit(change)
        known = self._metadata.topics
        if any(config.entity_type == BROKER_CONFIGS for config in change.configs):
            affected = list(known.values())
        else:
            names = {each.name for each in change.configs if each.entity_type == TOPIC_CONFIGS}
            affected = [known[name] for name in names]
        consequence = self._cluster.new_change()
        self._cluster.partitions.settle(affected, {}, consequence)
        await self._cluster.commit(consequence)
