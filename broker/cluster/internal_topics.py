"""The topics that the coordinators keep their state in, and what they are created with."""

from typing import NamedTuple

from ottla.broker.cluster.controller_client import ControllerClient
from ottla.broker.settings import BrokerSettings
from ottla.controller.model.metadata import (
    OFFSETS_TOPIC,
    SHARE_STATE_TOPIC,
    TRANSACTIONS_TOPIC,
    ClusterMetadata,
    Topic,
)
from ottla.protocol.errors import ErrorCode, KafkaError


class InternalTopic(NamedTuple):
    partition_count: int
    replication_factor: int
    config: dict[str, str]


def internal_topics(settings: BrokerSettings) -> dict[str, InternalTopic]:
    return {
        OFFSETS_TOPIC: InternalTopic(
            settings.offsets_topic_num_partitions,
            settings.offsets_topic_replication_factor,
            {
                "cleanup.policy": "compact",
                "compression.type": "producer",
                "segment.bytes": str(settings.offsets_topic_segment_bytes),
            },
        ),
        TRANSACTIONS_TOPIC: InternalTopic(
            settings.transaction_state_log_num_partitions,
            settings.transaction_state_log_replication_factor,
            {
                "cleanup.policy": "compact",
                "compression.type": "uncompressed",
                # A partition with fewer replicas than this needs only those that it has.
                "min.insync.replicas": str(settings.transaction_state_log_min_isr),
                "segment.bytes": str(settings.transaction_state_log_segment_bytes),
                "unclean.leader.election.enable": "false",
            },
        ),
        SHARE_STATE_TOPIC: InternalTopic(
            settings.share_coordinator_state_topic_num_partitions,
            settings.share_coordinator_state_topic_replication_factor,
            {
                "cleanup.policy": "compact",
                "compression.type": "producer",
                "min.insync.replicas": str(settings.share_coordinator_state_topic_min_isr),
                "segment.bytes": str(settings.share_coordinator_state_topic_segment_bytes),
            },
        ),
    }


class InternalTopics:
    def __init__(
        self, settings: BrokerSettings, metadata: ClusterMetadata, controller: ControllerClient
    ) -> None:
        self._wanted = internal_topics(settings)
        self._metadata, self._controller = metadata, controller

    async def ensure(self, name: str) -> Topic:
        """Creates the topic on first use, replicated as far as the live brokers allow."""
        if name not in self._metadata.topics:
            wanted = self._wanted[name]
            live_count = len(self._metadata.usable_brokers)
            try:
                await self._controller.create_topic(
                    name,
                    partition_count=wanted.partition_count,
                    replication_factor=min(wanted.replication_factor, live_count),
                    config=wanted.config,
                )
            except KafkaError as error:
                if error.code != ErrorCode.TOPIC_ALREADY_EXISTS:
                    raise
        topic = self._metadata.topics.get(name)
        if topic is None:
            raise KafkaError(ErrorCode.COORDINATOR_NOT_AVAILABLE, f"{name} is not ready.")
        return topic
