"""A broker's place in the cluster: one store session after another, for as long as it runs."""

import logging
from contextlib import AbstractAsyncContextManager

import trio

from ottla.broker.core import Broker
from ottla.broker.data_folder import STORE_FILE, DataFolder
from ottla.broker.settings import BrokerSettings
from ottla.controller import registration, znodes
from ottla.controller.active import ControllerSettings, stand_for_controller
from ottla.controller.leadership import Policy
from ottla.controller.metadata import (
    BROKER_CONFIGS,
    DEFAULT_ENTITY,
    TOPIC_CONFIGS,
    BrokerInfo,
    ClusterMetadata,
    Endpoint,
)
from ottla.controller.store.embedded import open_embedded
from ottla.controller.store.interface import SessionLostError, Store, StoreUnavailableError

logger = logging.getLogger(__name__)

_RECONNECT_DELAY_S = 0.5
# ZooKeeper ends a session on the tick after its timeout.
_SESSION_END_SLACK_S = 5


def store_name(settings: BrokerSettings) -> str:
    if settings.zookeeper_connect:
        return f"ZooKeeper at {settings.zookeeper_connect}"
    return "the embedded store"


class Membership:
    def __init__(self, broker: Broker, folder: DataFolder, endpoints: dict[str, Endpoint]) -> None:
        self._broker = broker
        self._settings = broker.static_settings
        self._folder = folder
        self._endpoints = endpoints
        self.joined = trio.Event()
        """Set once this broker first knows the cluster, and the cluster knows it."""

    async def run(self) -> None:
        """Gives up on a store that cannot be reached only if it never was."""
        while True:
            try:
                async with self._open_store() as store:
                    await self._take_part(store)
            except* (SessionLostError, StoreUnavailableError):
                if not self.joined.is_set():
                    raise
            await trio.sleep(_RECONNECT_DELAY_S)

    def _open_store(self) -> AbstractAsyncContextManager[Store]:
        settings = self._settings
        timeout_ms = settings.zookeeper_session_timeout_ms
        if not settings.zookeeper_connect:
            return open_embedded(self._folder.path / STORE_FILE, session_timeout_ms=timeout_ms)
        # kazoo takes 100 ms to import.
        from ottla.controller.store.zookeeper import open_zookeeper

        return open_zookeeper(
            settings.zookeeper_connect,
            session_timeout_ms=timeout_ms,
            connection_timeout_ms=settings.zookeeper_connection_timeout_ms,
        )

    async def _take_part(self, store: Store) -> None:
        broker, settings = self._broker, self._settings
        broker_epoch = await self._register(store)
        controller_settings = ControllerSettings(
            settings.node_id, settings.delete_topic_enable, self._election_policy
        )
        broker.store, broker.replicas.broker_epoch = store, broker_epoch
        if self.joined.is_set():
            logger.info("Back in touch with %s.", store_name(settings))
        try:
            async with trio.open_nursery() as nursery:
                announce = broker.controller.set_active
                nursery.start_soon(stand_for_controller, store, controller_settings, announce)
                nursery.start_soon(self._follow_controller)
                nursery.start_soon(broker.groups.run_mirror, store)
                await store.wait_lost()
                raise SessionLostError(f"The session with {store_name(settings)} ended.")
        except* SessionLostError:
            logger.warning("Lost %s. Leading no partition until it is back.", store_name(settings))
            raise
        finally:
            broker.store = None
            broker.replicas.resign()

    async def _register(self, store: Store) -> int:
        settings, folder = self._settings, self._folder
        folder.check_cluster(await registration.read_cluster_id(store), store_name(settings))
        self._broker.cluster_id = await registration.found_cluster(store)
        own = BrokerInfo(settings.node_id, -1, self._endpoints, settings.broker_rack)
        broker_epoch = await registration.register(
            store,
            znodes.Registration(own, folder.previous_epoch, folder.previous_exit),
            settings.zookeeper_session_timeout_ms / 1000 + _SESSION_END_SLACK_S,
        )
        await trio.to_thread.run_sync(folder.mark_running, self._broker.cluster_id, broker_epoch)
        return broker_epoch

    async def _follow_controller(self) -> None:
        broker = self._broker
        while True:
            for update in await broker.controller.next_updates(broker.metadata.position):
                broker.apply(update)
            if broker.replicas.may_lead:
                self.joined.set()

    def _election_policy(self, metadata: ClusterMetadata, topic: str) -> Policy:
        defaults = metadata.config(BROKER_CONFIGS, DEFAULT_ENTITY)
        settings = self._settings.with_dynamic(defaults, {}) if defaults else self._settings
        found = settings.for_topic(metadata.config(TOPIC_CONFIGS, topic))
        return Policy(found.min_insync_replicas, found.unclean_leader_election_enable)
