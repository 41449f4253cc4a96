"""The cluster as the controller and every broker know it, and the updates that change it."""

import base64
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import NamedTuple

from ottla.protocol.security.acls import Acl, AclFilter, Entry, Pattern

NO_LEADER = -1
UNKNOWN_OFFSET = -1
OFFSETS_TOPIC = "__consumer_offsets"
TRANSACTIONS_TOPIC = "__transaction_state"
SHARE_STATE_TOPIC = "__share_group_state"
INTERNAL_TOPICS = frozenset({OFFSETS_TOPIC, TRANSACTIONS_TOPIC, SHARE_STATE_TOPIC})

SCHEMAS_TOPIC = "_schemas"  # The registry's. It is an ordinary topic to clients.
# The registry creates it with these, which tell it from one that somebody else has laid out.
SCHEMAS_TOPIC_SETTINGS = {
    "cleanup.policy": "compact",
    "max.message.bytes": str(8 << 20),
    "unclean.leader.election.enable": "false",
}
# All registries write as this producer, and its sequence keeps them from giving an id twice. So a
# partition never forgets it. Brokers issue ids below 2**62.
REGISTRY_PRODUCER_ID = (1 << 62) + 8081

# Names become folders and znodes, so one is checked wherever it enters the cluster.
LEGAL_TOPIC_NAME = re.compile(r"(?!\.\.?$)[a-zA-Z0-9._-]{1,249}")

TOPIC_CONFIGS = "topics"
BROKER_CONFIGS = "brokers"
CLIENT_METRICS_CONFIGS = "client-metrics"
DEFAULT_ENTITY = "<default>"

TOMBSTONES_KEPT = 10_000


def plain_topic_name(name: str) -> str:
    """Kafka's metrics spell a dot as an underscore, so no two topics may differ only in that."""
    return name.replace(".", "_")


def new_id(random_bytes: Callable[[int], bytes]) -> bytes:
    """A random topic or cluster id whose text cannot be taken for a command-line flag."""
    while True:
        candidate = random_bytes(16)
        if not format_id(candidate).startswith("-"):
            return candidate


def format_id(raw: bytes) -> str:
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


def parse_id(text: str) -> bytes:
    raw = base64.urlsafe_b64decode(text + "==")
    if len(raw) != 16:
        raise ValueError(f"{text!r} is not a 22-character id")
    return raw


class Endpoint(NamedTuple):
    host: str
    port: int


class BrokerInfo(NamedTuple):
    """A live broker. Its epoch changes each time that it registers."""

    node_id: int
    epoch: int
    endpoints: dict[str, Endpoint]
    rack: str | None = None
    is_stopping: bool = False


def usable(brokers: Iterable[BrokerInfo]) -> frozenset[int]:
    return frozenset(broker.node_id for broker in brokers if not broker.is_stopping)


class PartitionState(NamedTuple):
    replicas: tuple[int, ...]
    leader: int
    leader_epoch: int
    isr: tuple[int, ...]
    partition_epoch: int = 0
    eligible: tuple[int, ...] = ()
    """Out of the ISR, but with every committed record: nothing is committed while any is listed."""
    last_known: tuple[int, ...] = ()
    """Were eligible until they crashed, so probably have every committed record."""
    adding: tuple[int, ...] = ()
    removing: tuple[int, ...] = ()
    """During a reassignment, `replicas` holds both the old ones and the new."""
    moved_off: tuple[int, ...] = ()
    """Were replicas until a reassignment dropped them, which is their leave to delete the log."""
    awaits_all: bool = False
    """Rebuilt by `ottla repair`, perhaps from an outdated view, so every replica must be heard."""
    resume_offset: int = 0
    """Records were lost, and offsets below this may have been theirs. A leader skips them."""
    only_copy_on: tuple[int, ...] = ()
    """The one replica, if any, that has committed records while no other was in sync."""

    @property
    def is_moving(self) -> bool:
        return bool(self.adding or self.removing)


class Loss(NamedTuple):
    """A replica's folder is missing, or is an older copy."""

    end_offset: int
    """Its log had got at least this far. Unknown, even if it had records, after a new disk."""
    is_accepted: bool = False


class Topic:
    __slots__ = ("name", "partitions", "topic_id")

    def __init__(self, name: str, topic_id: bytes) -> None:
        self.name = name
        self.topic_id = topic_id
        self.partitions: list[PartitionState] = []

    @property
    def is_internal(self) -> bool:
        return self.name in INTERNAL_TOPICS


class TopicChange(NamedTuple):
    """The partitions of one topic that are new or changed."""

    name: str
    topic_id: bytes
    partitions: dict[int, PartitionState]


class ConfigChange(NamedTuple):
    entity_type: str
    name: str
    config: dict[str, str]


class AclChange(NamedTuple):
    """All that a pattern has now."""

    pattern: Pattern
    entries: tuple[Entry, ...]


class Position(NamedTuple):
    """How far into the controllers' updates some metadata is. Later positions compare greater."""

    controller_epoch: int
    sequence: int


class MetadataUpdate(NamedTuple):
    """A delta on the previous position or, as a snapshot, everything."""

    position: Position
    controller_id: int
    is_snapshot: bool = False
    brokers: tuple[BrokerInfo, ...] | None = None
    topics: tuple[TopicChange, ...] = ()
    deleted_topics: tuple[str, ...] = ()
    configs: tuple[ConfigChange, ...] = ()
    acls: tuple[AclChange, ...] = ()
    tombstones: tuple[bytes, ...] = ()
    """The ids of deleted topics, oldest first. Nothing else lets a broker delete a topic's logs."""


class ClusterMetadata:
    def __init__(self) -> None:
        self.position = Position(0, 0)
        self.controller_id = NO_LEADER
        self.brokers: dict[int, BrokerInfo] = {}
        self.usable_brokers: frozenset[int] = frozenset()
        """Live and not stopping, so fit to lead and to be in sync."""
        self.topics: dict[str, Topic] = {}
        self.topics_by_id: dict[bytes, Topic] = {}
        self.names_by_plain_name: dict[str, str] = {}
        """Only those with a dot, as any other is its own plain name."""
        self.partition_count = 0
        self._replica_counts: Counter[int] = Counter()
        self.acls: dict[Pattern, tuple[Entry, ...]] = {}
        self.tombstones: dict[bytes, None] = {}
        self._configs: dict[tuple[str, str], dict[str, str]] = {}

    def config(self, entity_type: str, name: str) -> Mapping[str, str]:
        return self._configs.get((entity_type, name), {})

    def config_names(self, entity_type: str) -> list[str]:
        return [name for of_type, name in self._configs if of_type == entity_type]

    def current_brokers(self, enough: int) -> set[int]:
        """Those that run and, if they are not enough, those that are down but hold a replica."""
        found = set(self.brokers)
        if len(found) < enough:
            found.update(node_id for node_id, count in self._replica_counts.items() if count)
        return found

    def acls_matching(self, wanted: AclFilter) -> tuple[Acl, ...]:
        stored = self.acls.items()
        return tuple(Acl(p, e) for p, entries in stored for e in entries if wanted.matches(p, e))

    def partition(self, topic_name: str, index: int) -> PartitionState | None:
        topic = self.topics.get(topic_name)
        if topic is None or not 0 <= index < len(topic.partitions):
            return None
        return topic.partitions[index]

    def apply(self, update: MetadataUpdate) -> list[Topic]:
        """Returns the topics that the update removed."""
        self.position = update.position
        self.controller_id = update.controller_id
        if update.brokers is not None:
            self.brokers = {broker.node_id: broker for broker in update.brokers}
            self.usable_brokers = usable(update.brokers)
        if update.is_snapshot:
            kept = {change.topic_id for change in update.topics}
            removed = [topic for topic in self.topics.values() if topic.topic_id not in kept]
            self._configs.clear()
            self.acls.clear()
            self.tombstones.clear()
        else:
            removed = [self.topics[name] for name in update.deleted_topics if name in self.topics]
        for topic in removed:
            self._remove_topic(topic)
        self.tombstones |= dict.fromkeys(update.tombstones)
        if (excess := len(self.tombstones) - TOMBSTONES_KEPT) > 0:
            for topic_id in list(islice(self.tombstones, excess)):
                del self.tombstones[topic_id]
        for change in update.topics:
            self._apply_topic(change)
        for entity_type, name, config in update.configs:
            if config:
                self._configs[entity_type, name] = config
            else:
                self._configs.pop((entity_type, name), None)
        for pattern, entries in update.acls:
            if entries:
                self.acls[pattern] = entries
            else:
                self.acls.pop(pattern, None)
        return removed

    def snapshot(self) -> MetadataUpdate:
        return MetadataUpdate(
            self.position,
            self.controller_id,
            is_snapshot=True,
            brokers=tuple(self.brokers.values()),
            topics=tuple(
                TopicChange(topic.name, topic.topic_id, dict(enumerate(topic.partitions)))
                for topic in self.topics.values()
            ),
            configs=tuple(
                ConfigChange(*entity, config) for entity, config in self._configs.items()
            ),
            acls=tuple(AclChange(*each) for each in self.acls.items()),
            tombstones=tuple(self.tombstones),
        )

    def _apply_topic(self, change: TopicChange) -> None:
        topic = self.topics.get(change.name)
        if topic is None:
            topic = Topic(change.name, change.topic_id)
            self.topics[topic.name] = self.topics_by_id[topic.topic_id] = topic
            if "." in topic.name:
                self.names_by_plain_name[plain_topic_name(topic.name)] = topic.name
        for index, state in sorted(change.partitions.items()):
            if index < len(topic.partitions):
                self._count(topic.partitions[index], -1)
            self._count(state, 1)
            topic.partitions[index : index + 1] = [state]

    def _remove_topic(self, topic: Topic) -> None:
        del self.topics[topic.name], self.topics_by_id[topic.topic_id]
        if "." in topic.name:
            self.names_by_plain_name.pop(plain_topic_name(topic.name), None)
        self._configs.pop((TOPIC_CONFIGS, topic.name), None)
        for state in topic.partitions:
            self._count(state, -1)

    def _count(self, state: PartitionState, change: int) -> None:
        self.partition_count += change
        for node_id in state.replicas:
            self._replica_counts[node_id] += change
