"""The parts of a running broker, as request handlers reach them."""

from functools import cached_property
from typing import TYPE_CHECKING

import trio

from ottla.broker.cleaning.cleaner import Cleaner
from ottla.broker.cluster.controller_client import ControllerClient
from ottla.broker.cluster.controller_link import ControllerLink
from ottla.broker.cluster.internal_topics import InternalTopics
from ottla.broker.cluster.membership import Membership
from ottla.broker.cluster.producer_ids import ProducerIds
from ottla.broker.cluster.witnesses import Witnesses
from ottla.broker.folder.data_folder import DataFolder
from ottla.broker.log.directory import LogDirectory
from ottla.broker.metrics import Counters
from ottla.broker.platform import Platform
from ottla.broker.platform.pacing import Inflations
from ottla.broker.platform.scheduler import Scheduler
from ottla.broker.quotas.registry import Quotas
from ottla.broker.replication.fetch_sessions import FetchSessions
from ottla.broker.replication.partition import Partition
from ottla.broker.replication.replicas import Replicas
from ottla.broker.replication.shared_reads import SharedReads
from ottla.broker.replication.standing import Standing
from ottla.broker.security.authorizer import Authorizer
from ottla.broker.security.certificates import Certificates
from ottla.broker.security.cluster_secret import ClusterSecret
from ottla.broker.settings import BrokerSettings, LiveSettings
from ottla.broker.transport.peer import Dial, Peers
from ottla.controller.model.metadata import INTERNAL_TOPICS, ClusterMetadata, MetadataUpdate
from ottla.controller.store.interface import Store

if TYPE_CHECKING:
    from ottla.broker.coordinators.assembly import Coordinators
    from ottla.broker.coordinators.groups.coordinator import GroupCoordinator
    from ottla.broker.coordinators.transactions.coordinator import TransactionCoordinator
    from ottla.broker.telemetry.receiver import Receiver


class Broker:
    def __init__(
        self,
        settings: BrokerSettings,
        folder: DataFolder,
        logs: LogDirectory,
        nursery: trio.Nursery,
        platform: Platform,
        dial: Dial,
        certificates: Certificates,
    ) -> None:
        self.platform = platform
        self.node_id = settings.node_id
        self.nursery = nursery
        self.scheduler = Scheduler()
        self.counters = Counters()
        self.inflations = Inflations()
        self.logs = logs
        self.certificates = certificates
        self.live_settings = LiveSettings(settings)
        self.standing = Standing(self.node_id)
        self.metadata = ClusterMetadata()
        self.secret = ClusterSecret(lambda: self.standing.store, platform.random.randbytes)
        self.peers = Peers(
            self.node_id, settings.inter_broker_listener_name, self.metadata, dial, self.secret
        )
        link = ControllerLink(self.standing, self.peers)
        self.controller = ControllerClient(
            self.metadata, link, platform.random.randbytes, logs.reserve
        )
        self.internal_topics = InternalTopics(settings, self.metadata, self.controller)
        self.replicas = Replicas(
            self.live_settings,
            platform,
            self.standing,
            self.metadata,
            logs,
            self.peers,
            nursery,
            self.scheduler,
            self._on_role_change,
        )
        self.membership = Membership(
            settings,
            platform,
            self.standing,
            self.metadata,
            folder,
            logs,
            self.replicas,
            self.controller,
            self.apply,
        )
        self.witnesses = Witnesses(self.standing, self.metadata, self.replicas, self.peers)
        self.producer_ids = ProducerIds(
            self.node_id, self.controller, self.membership.record_producer_ids
        )
        self.fetch_sessions = FetchSessions(
            settings.max_incremental_fetch_session_cache_slots,
            settings.max_incremental_fetch_session_cache_partitions,
            platform.random,
        )
        self.shared_reads = SharedReads(self.scheduler)
        self.config_lock = trio.Lock()
        """A change is worked out from the stored configs, so two at once could undo each other."""
        self.checkpoint_limiter = trio.CapacityLimiter(4)
        """For the checkpoints that requests ask for, as each holds a few files open."""
        self.quotas = Quotas(settings)
        self.authorizer = Authorizer(settings) if settings.authorizer_class_name else None
        self.cleaner = Cleaner(
            self.live_settings,
            platform.clock,
            self.standing,
            self.metadata,
            logs,
            self.replicas,
            self.peers,
        )
        self.exports_metrics = False
        """Set by the HTTP port, without which clients' metrics have nowhere to go."""
        self._has_coordinators = trio.Event()

    @cached_property
    def telemetry(self) -> "Receiver":
        from ottla.broker.telemetry.receiver import Receiver

        return Receiver(self.static_settings, self.metadata)

    @cached_property
    def coordinators(self) -> "Coordinators":
        """Built on first use, as importing them would take a tenth of the start."""
        from ottla.broker.coordinators.assembly import Coordinators
        from ottla.broker.coordinators.runtime.coordinator import Runtime

        runtime = Runtime(
            self.live_settings,
            self.metadata,
            self.platform,
            self.scheduler,
            self.nursery,
            self.internal_topics.ensure,
        )
        self._has_coordinators.set()
        return Coordinators(
            runtime,
            self.replicas,
            self.peers,
            self.producer_ids,
            self.witnesses,
            self.controller,
            self.counters,
            self.inflations,
        )

    @property
    def groups(self) -> "GroupCoordinator":
        return self.coordinators.groups

    @property
    def transactions(self) -> "TransactionCoordinator":
        return self.coordinators.transactions

    @property
    def settings(self) -> BrokerSettings:
        return self.live_settings.current

    @property
    def static_settings(self) -> BrokerSettings:
        return self.live_settings.static

    @property
    def cluster_id(self) -> str:
        return self.standing.cluster_id

    @property
    def store(self) -> Store | None:
        return self.standing.store

    def apply(self, update: MetadataUpdate) -> None:
        """Brings this broker in line with the controller's word."""
        self.counters.count_changes(self.node_id, self.metadata, update)
        deleted = self.metadata.apply(update)
        self.live_settings.apply(update, self.metadata)
        self.quotas.apply(update)
        if self.authorizer is not None:
            self.authorizer.apply(update)
        self.replicas.reconcile(update, deleted)
        if self._has_coordinators.is_set():
            self.coordinators.on_metadata_changed(bool(deleted))
        self.controller.on_metadata_changed()

    async def mirror_groups(self, store: Store) -> None:
        """For one session with the store."""
        await self._has_coordinators.wait()
        await self.groups.run_mirror(store)

    def _on_role_change(self, partition: Partition) -> None:
        if partition.followers and partition.followers.by_id:
            self.fetch_sessions.hurry_followers()
        if partition.topic in INTERNAL_TOPICS:
            self.coordinators.on_role_change(partition)
