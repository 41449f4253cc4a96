"""Keeps the replicas on this broker in line with the cluster's metadata."""

import logging
from collections.abc import Callable, Iterable

import trio

from ottla.broker.log.directory import LogDirectory, PartitionName
from ottla.broker.replication.partition import Partition
from ottla.broker.settings import BrokerSettings
from ottla.controller.metadata import (
    BROKER_CONFIGS,
    TOPIC_CONFIGS,
    ClusterMetadata,
    MetadataUpdate,
    PartitionState,
    Topic,
    TopicChange,
)
from ottla.protocol.errors import ErrorCode, KafkaError

logger = logging.getLogger(__name__)


class Replicas:
    def __init__(
        self,
        node_id: int,
        metadata: ClusterMetadata,
        logs: LogDirectory,
        nursery: trio.Nursery,
        on_role_change: Callable[[Partition], None],
    ) -> None:
        self._node_id = node_id
        self._metadata = metadata
        self._logs = logs
        self._nursery = nursery
        self._on_role_change = on_role_change
        self.partitions: dict[PartitionName, Partition] = {}
        self.broker_epoch = -1
        self.may_lead = False
        """Only by metadata that knows this registration: anything older may have been overtaken."""

    def get(self, topic: str, index: int) -> Partition:
        """Raises the error that a client should get for a partition that is not here."""
        partition = self.partitions.get((topic, index))
        if partition is not None:
            return partition
        if self._metadata.partition(topic, index) is None:
            raise KafkaError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
        raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)

    def reconcile(
        self, update: MetadataUpdate, deleted: Iterable[Topic], settings: BrokerSettings
    ) -> None:
        for topic in deleted:
            for index in range(len(topic.partitions)):
                self._remove((topic.name, index))
        if update.is_snapshot or any(c.entity_type == BROKER_CONFIGS for c in update.configs):
            self._configure(self._metadata.topics, settings)
        else:
            self._configure([change.name for change in update.configs], settings)
        own = self._metadata.brokers.get(self._node_id)
        could_lead, self.may_lead = self.may_lead, bool(own and own.epoch == self.broker_epoch)
        for change in (update if could_lead == self.may_lead else self._metadata.snapshot()).topics:
            self._apply(change, settings)
        if update.is_snapshot:
            for name in [name for name in self._logs.logs if name not in self.partitions]:
                logger.info("Deleting %s-%d, which is no longer assigned to this broker.", *name)
                self._logs.delete(name)

    def resign(self) -> None:
        """Leads nothing until the controller speaks again."""
        self.broker_epoch, self.may_lead = -1, False
        for partition in self.partitions.values():
            self._update(partition, partition.state, is_leader=False)

    def _apply(self, change: TopicChange, settings: BrokerSettings) -> None:
        topic_settings = settings.for_topic(self._metadata.config(TOPIC_CONFIGS, change.name))
        for index, state in change.partitions.items():
            name = change.name, index
            if self._node_id not in state.replicas:
                self._remove(name)
                continue
            partition = self.partitions.get(name)
            if partition is None:
                log, durability = self._logs.open(name, change.topic_id, topic_settings)
                partition = self.partitions[name] = Partition(*name, log, durability, self._nursery)
                partition.configure(topic_settings)
            self._update(partition, state, self.may_lead and state.leader == self._node_id)

    def _configure(self, topic_names: Iterable[str], settings: BrokerSettings) -> None:
        for name in topic_names:
            topic_settings = settings.for_topic(self._metadata.config(TOPIC_CONFIGS, name))
            for index in range(len(self._metadata.topics[name].partitions)):
                if partition := self.partitions.get((name, index)):
                    partition.configure(topic_settings)

    def _update(self, partition: Partition, state: PartitionState, is_leader: bool) -> None:
        if partition.update(state, is_leader):
            self._on_role_change(partition)

    def _remove(self, name: PartitionName) -> None:
        partition = self.partitions.pop(name, None)
        if partition is not None:
            self._update(partition, partition.state, is_leader=False)
            self._logs.delete(name)
