"""The controller during its term: takes one event at a time, stores the decision, announces it."""

import logging
import math
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple

import trio

from ottla.controller import commands, leadership, loading, topics, znodes
from ottla.controller.change import Change
from ottla.controller.feed import Feed, NotControllerError
from ottla.controller.metadata import (
    BROKER_CONFIGS,
    TOPIC_CONFIGS,
    ClusterMetadata,
    ConfigChange,
    MetadataUpdate,
    Position,
    Topic,
)
from ottla.controller.store.interface import (
    MAX_MULTI_BYTES,
    Create,
    Delete,
    RefusedError,
    Set,
    Store,
    StoreUnavailableError,
    Watch,
)
from ottla.controller.store.validation import size_of
from ottla.controller.term import Term, win_term
from ottla.protocol.errors import ErrorCode, KafkaError

logger = logging.getLogger(__name__)

_RETRY_DELAY_S = 0.1
_KEPT_CONFIG_CHANGES = 100
_MAX_ZNODE_BYTES = MAX_MULTI_BYTES - 4096
_Job = Callable[[], Awaitable[None]]


class ControllerSettings(NamedTuple):
    node_id: int
    deletes_topics: bool
    policy: Callable[[ClusterMetadata, str], leadership.Policy]
    """Reads a topic's election settings, defaults included."""


async def stand_for_controller(
    store: Store,
    settings: ControllerSettings,
    announce: Callable[["ActiveController | None"], None],
) -> None:
    """Acts as the controller whenever this session can, until it is cancelled."""
    while True:
        try:
            await ActiveController(await win_term(store, settings.node_id), settings).run(announce)
        except (RefusedError, StoreUnavailableError) as error:
            # Memory may no longer match the store. A new term reads it all back, and fences
            # any write that is still on its way.
            logger.info("Resigning as the controller. %s", error)
        await trio.sleep(_RETRY_DELAY_S)


class ActiveController:
    def __init__(self, term: Term, settings: ControllerSettings) -> None:
        self._term = term
        self._store = term.store
        self._settings = settings
        self._metadata = ClusterMetadata()
        self.feed = Feed(self._metadata)
        self._enqueue, self._jobs = trio.open_memory_channel[_Job](math.inf)
        self._callers: set[trio.Event] = set()
        self._is_over = False
        self._broker_epochs: dict[int, int] = {}
        self._last_config_change = ""

    async def run(self, announce: Callable[["ActiveController | None"], None]) -> None:
        try:
            await self._take_over()
            announce(self)
            async for job in self._jobs:
                await job()
                if self._is_over:
                    return
        finally:
            self._is_over = True
            announce(None)
            self.feed.close()
            for caller in self._callers:
                caller.set()

    async def execute(self, command: commands.Command) -> commands.Outcome:
        """The command runs in the controller's own task, so that no caller can cut it short."""
        results: list[commands.Outcome | KafkaError] = []
        done = trio.Event()

        async def job() -> None:
            try:
                results.append(await self._execute(command))
            except KafkaError as error:
                results.append(error)
            done.set()

        if not self._is_over:
            self._enqueue.send_nowait(job)
            self._callers.add(done)
            try:
                await done.wait()
            finally:
                self._callers.discard(done)
        if not results:
            raise NotControllerError
        if isinstance(results[0], KafkaError):
            raise results[0]
        return results[0]

    async def _execute(self, command: commands.Command) -> commands.Outcome:
        change = Change(self._term.epoch)
        first_producer_id = -1
        match command:
            case commands.CreateTopic():
                topics.create_topic(self._metadata, command, change)
                await self._clear_remains(command.name, change)
            case commands.CreatePartitions():
                topics.create_partitions(self._metadata, command, change)
            case commands.DeleteTopic():
                await self._delete_topic(command.topic_id)
            case commands.AlterConfig():
                await self._alter_config(command)
            case commands.AllocateProducerIds():
                first_producer_id = await self._allocate_producer_ids(command)
        await self._commit(change)
        return commands.Outcome(self._metadata.position, first_producer_id)

    async def _commit(self, change: Change) -> None:
        if any(size_of(operation) > _MAX_ZNODE_BYTES for operation in change.operations):
            raise KafkaError(ErrorCode.POLICY_VIOLATION, "That is too large for one znode.")
        await self._term.write(change.operations)
        if change.is_news:
            position = Position(self._term.epoch, self._metadata.position.sequence + 1)
            self.feed.publish(change.update(position, self._settings.node_id))

    def _then(self, job: _Job) -> Watch:
        return partial(self._enqueue.send_nowait, job)

    async def _take_over(self) -> None:
        store = self._store
        await self._on_controller_node()
        await self._on_deletions()
        changes = await store.children(znodes.CONFIG_CHANGES, self._then(self._on_config_changes))
        self._last_config_change = max(changes or [""])
        self._broker_epochs = znodes.decode_broker_epochs(await store.get(znodes.BROKER_EPOCHS))
        registrations = await loading.read_registrations(store, self._then(self._on_brokers))
        names = await store.children(znodes.TOPICS) or []
        names = [name for name in names if loading.LEGAL_TOPIC_NAME.fullmatch(name)]
        self._metadata.apply(
            MetadataUpdate(
                Position(self._term.epoch, 0),
                self._settings.node_id,
                is_snapshot=True,
                topics=tuple(await loading.load_topics(self._term, names, registrations)),
                configs=tuple(await loading.read_all_configs(store, names)),
            )
        )
        await self._account_for(registrations)

    async def _on_controller_node(self) -> None:
        node = await self._store.get(znodes.CONTROLLER, self._then(self._on_controller_node))
        if node is None or node.owner != self._store.session_id:
            self._is_over = True

    async def _on_brokers(self) -> None:
        watch = self._then(self._on_brokers)
        await self._account_for(await loading.read_registrations(self._store, watch))

    async def _account_for(self, registrations: Mapping[int, znodes.Registration]) -> None:
        returned = {}
        for node_id, (broker, previous_epoch, previous_exit) in registrations.items():
            known_epoch = self._broker_epochs.get(node_id)
            if broker.epoch != known_epoch:
                returned[node_id] = (
                    previous_exit if previous_epoch == known_epoch else znodes.Exit.UNKNOWN
                )
                self._broker_epochs[node_id] = broker.epoch
        if not returned and registrations.keys() == self._metadata.brokers.keys():
            return
        change = Change(self._term.epoch)
        change.brokers = tuple(registration.broker for registration in registrations.values())
        self._settle(self._metadata.topics.values(), registrations.keys(), returned, change)
        if returned:
            # Last, so that a successor repeats the work if this is cut short.
            content = znodes.encode_broker_epochs(self._broker_epochs)
            change.operations.append(Set(znodes.BROKER_EPOCHS, content))
        await self._commit(change)

    def _settle(
        self,
        affected: Iterable[Topic],
        live: Iterable[int],
        returned: Mapping[int, znodes.Exit],
        change: Change,
    ) -> None:
        live = frozenset(live)
        for topic in affected:
            policy = self._settings.policy(self._metadata, topic.name)
            for index, state in enumerate(topic.partitions):
                settled = leadership.after_broker_changes(state, live, returned, policy)
                change.set_partition(topic, index, settled)

    async def _clear_remains(self, name: str, change: Change) -> None:
        """Another tool may have left a config node, which would refuse the topic's own."""
        path = znodes.config_path(TOPIC_CONFIGS, name)
        if change.operations and await self._store.get(path) is not None:
            change.operations.insert(0, Delete(path))

    async def _delete_topic(self, topic_id: bytes) -> None:
        topic = self._metadata.topics_by_id.get(topic_id)
        if topic is None:
            raise KafkaError(ErrorCode.UNKNOWN_TOPIC_ID)
        # From here on the topic is gone, whoever finishes the job.
        await self._term.write([Create(f"{znodes.DELETE_TOPICS}/{topic.name}")])
        await self._finish_deletion(topic.name, was_accepted=True)

    async def _on_deletions(self) -> None:
        watch = self._then(self._on_deletions)
        for name in await self._store.children(znodes.DELETE_TOPICS, watch) or []:
            await self._finish_deletion(name, self._settings.deletes_topics)

    async def _finish_deletion(self, name: str, was_accepted: bool) -> None:
        if was_accepted:
            if name in self._metadata.topics:
                change = Change(self._term.epoch)
                change.deleted_topics.append(name)
                await self._commit(change)
            await self._term.delete_tree(znodes.topic_path(name))
            await self._term.delete_tree(znodes.config_path(TOPIC_CONFIGS, name))
        else:
            logger.warning("Not deleting topic %r, as delete.topic.enable is false.", name)
        await self._term.delete_tree(f"{znodes.DELETE_TOPICS}/{name}")

    async def _alter_config(self, command: commands.AlterConfig) -> None:
        entity_type, name = command.entity_type, command.name
        if entity_type == TOPIC_CONFIGS and name not in self._metadata.topics:
            raise KafkaError(
                ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, f"The topic '{name}' does not exist."
            )
        merged = {} if command.replace else self._metadata.config(entity_type, name)
        config = {k: v for k, v in {**merged, **command.changes}.items() if v is not None}
        path, content = znodes.config_path(entity_type, name), znodes.encode_config(config)
        notice = znodes.encode_config_change(entity_type, name)
        change = Change(self._term.epoch)
        change.operations += [
            Create(path, content) if await self._store.get(path) is None else Set(path, content),
            Create(znodes.CONFIG_CHANGE_PREFIX, notice, sequential=True),
        ]
        change.configs.append(ConfigChange(entity_type, name, config))
        await self._commit_configs(change)

    async def _on_config_changes(self) -> None:
        store = self._store
        names = await store.children(znodes.CONFIG_CHANGES, self._then(self._on_config_changes))
        paths = {name: f"{znodes.CONFIG_CHANGES}/{name}" for name in names or []}
        fresh = [path for name, path in paths.items() if name > self._last_config_change]
        self._last_config_change = max([self._last_config_change, *paths])
        change = Change(self._term.epoch)
        change.operations += map(Delete, list(paths.values())[:-_KEPT_CONFIG_CHANGES])
        for path, node in zip(fresh, await store.get_many(fresh), strict=True):
            try:
                entity_type, name = znodes.decode_config_change(path, node) if node else ("", "")
                is_topic = entity_type == TOPIC_CONFIGS and name in self._metadata.topics
                if is_topic or (entity_type == BROKER_CONFIGS and name.strip("<>").isalnum()):
                    [stored] = await loading.read_configs(store, [(entity_type, name)])
                    if stored.config != self._metadata.config(entity_type, name):
                        change.configs.append(stored)
            except znodes.BadZnodeError as error:
                logger.warning("%s Ignoring that change.", error)
        await self._commit_configs(change)

    async def _commit_configs(self, change: Change) -> None:
        """Also acts on what the new settings allow, such as an unclean election."""
        await self._commit(change)
        known = self._metadata.topics
        if any(config.entity_type == BROKER_CONFIGS for config in change.configs):
            affected = list(known.values())
        else:
            affected = [known[name] for name in {config.name for config in change.configs}]
        consequence = Change(self._term.epoch)
        self._settle(affected, self._metadata.brokers, {}, consequence)
        await self._commit(consequence)

    async def _allocate_producer_ids(self, command: commands.AllocateProducerIds) -> int:
        node = await self._store.get(znodes.PRODUCER_ID_BLOCK)
        first = znodes.decode_next_producer_id(node) if node else 0
        last = first + command.block_size - 1
        content = znodes.encode_producer_id_block(command.broker_id, first, last)
        await self._term.write(
            [Set(znodes.PRODUCER_ID_BLOCK, content, node.version if node else 0)]
        )
        return first
