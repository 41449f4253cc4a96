"""The brokers, topics and partitions of a cluster, as they are now."""

import time
from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

from ottla._client.client import NO_LEADER, Client, TopicPartition
from ottla._client.errors import UnavailableError
from ottla._client.offsets import EARLIEST, LATEST, offsets_at
from ottla.protocol.messages.describe_log_dirs import DescribeLogDirsRequest
from ottla.protocol.messages.metadata import MetadataResponseTopic

_STALE_AFTER_S = 1


class Partition(NamedTuple):
    topic: str
    partition: int
    leader: int | None
    replicas: list[int]
    isr: list[int]
    start_offset: int | None = None
    end_offset: int | None = None

    @property
    def name(self) -> TopicPartition:
        return TopicPartition(self.topic, self.partition)

    @property
    def is_under_replicated(self) -> bool:
        return self.leader is None or len(self.isr) < len(self.replicas)


class Topic(NamedTuple):
    name: str
    is_internal: bool
    partitions: int
    replicas: int
    under_replicated: int
    offline: int


class Broker(NamedTuple):
    """One that is down is known only by the replicas that it holds."""

    id: int
    address: str | None
    rack: str | None
    is_controller: bool
    leaders: int
    replicas: int
    log_bytes: int | None
    free_bytes: int | None
    is_silent: bool = False
    """The cluster lists it, but it did not answer."""


class Cluster(NamedTuple):
    cluster_id: str | None
    brokers: list[Broker]
    topics: list[Topic]
    partitions: list[Partition]


def partitions_of(topic: MetadataResponseTopic) -> list[Partition]:
    return [
        Partition(
            topic.name or "",
            each.partition_index,
            None if each.leader_id == NO_LEADER else each.leader_id,
            each.replica_nodes,
            each.isr_nodes,
        )
        for each in topic.partitions
    ]


def partitions(client: Client, topics: Collection[str] | None) -> list[Partition]:
    return [each for topic in client.topics(topics) for each in partitions_of(topic)]


def with_offsets(client: Client, listed: list[Partition]) -> list[Partition]:
    """Those of a partition that is unavailable stay None."""
    names, began = [each.name for each in listed], time.monotonic()
    starts = offsets_at(client, names, EARLIEST, partial=True)
    ends = offsets_at(client, starts, LATEST, partial=True)
    if time.monotonic() - began > _STALE_AFTER_S:  # A leader that hung may have been replaced.
        topics = client.metadata({each.topic for each in listed}).topics
        fresh = {each.name: each for topic in topics for each in partitions_of(topic)}
        listed = [fresh.get(each.name, each) for each in listed]
    return [
        each._replace(start_offset=starts.get(each.name), end_offset=ends.get(each.name))
        for each in listed
    ]


def summarize(topic: MetadataResponseTopic) -> Topic:
    own = partitions_of(topic)
    return Topic(
        topic.name or "",
        topic.is_internal,
        len(own),
        max((len(each.replicas) for each in own), default=0),
        sum(each.is_under_replicated for each in own),
        sum(each.leader is None for each in own),
    )


def describe(client: Client) -> Cluster:
    # The disks first, as the cluster changes while a broker that hangs is waited for.
    client.metadata([])
    with client.briefly():
        disks = client.ask_each(dict.fromkeys(client.brokers, DescribeLogDirsRequest(topics=None)))
    metadata = client.metadata(None)
    topics = sorted(metadata.topics, key=lambda topic: topic.name or "")
    listed = [each for topic in topics for each in partitions_of(topic)]
    leaders = Counter(each.leader for each in listed)
    replicas = Counter(node_id for each in listed for node_id in each.replicas)
    racks = {each.node_id: each.rack for each in metadata.brokers}
    addresses = {node_id: str(address) for node_id, address in client.brokers.items()}
    brokers = [
        Broker(
            node_id,
            addresses.get(node_id),
            racks.get(node_id),
            node_id == metadata.controller_id,
            leaders[node_id],
            replicas[node_id],
            *_disk_use(disks.get(node_id)),
            node_id in addresses and isinstance(disks.get(node_id), UnavailableError),
        )
        for node_id in sorted({*addresses, *replicas})
    ]
    return Cluster(metadata.cluster_id, brokers, [summarize(topic) for topic in topics], listed)


def _disk_use(response: Any) -> tuple[int | None, int | None]:
    """Unknown if the broker is away, or the user may not see it."""
    if response is None or isinstance(response, UnavailableError) or not response.results:
        return None, None
    folders = response.results
    used = sum(p.partition_size for f in folders for t in f.topics for p in t.partitions)
    free = sum(folder.usable_bytes for folder in folders)
    return used, free if free >= 0 else None
