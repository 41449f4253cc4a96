"""What a topology must look like, and the topics and tasks that follow from it."""

import heapq
from collections.abc import Collection, Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.streams_group_heartbeat import Status, Subtopology, TopicInfo, Topology

MAX_SUBTOPOLOGIES = 1000
MAX_ID_LENGTH = 100
"""Each member's records repeat the ids of its subtopologies. Clients use numbers."""
MAX_TOPIC_MENTIONS = 10_000
MAX_TASKS = 20_000
_SHOWN_NAMES = 3


class StatusCode(IntEnum):
    STALE_TOPOLOGY = 0
    MISSING_SOURCE_TOPICS = 1
    INCORRECTLY_PARTITIONED_TOPICS = 2
    MISSING_INTERNAL_TOPICS = 3
    SHUTDOWN_APPLICATION = 4
    ASSIGNMENT_DELAYED = 5
    MISSING_CLIENT_TAGS = 6

    def because(self, detail: str) -> Status:
        return Status(status_code=self, status_detail=detail)


class Plan(NamedTuple):
    obstacle: Status | None = None
    """Why no task can run yet."""
    task_counts: Mapping[str, int] = {}
    """By subtopology."""
    partition_counts: Mapping[str, int] = {}
    """What the internal topics are to have."""
    missing: tuple[TopicInfo, ...] = ()
    """The internal topics to create."""


class _PartitioningError(Exception):
    pass


def inputs_of(part: Subtopology) -> list[str]:
    return [*part.source_topics, *(topic.name for topic in part.repartition_source_topics)]


def topic_names(topology: Topology) -> Iterator[str]:
    for part in topology.subtopologies:
        yield from inputs_of(part)
        yield from part.repartition_sink_topics
        yield from (topic.name for topic in part.state_changelog_topics)


def in_order(topology: Topology) -> Topology:
    """Clients number their subtopologies, and send them in any order."""
    parts = sorted(topology.subtopologies, key=lambda p: (len(p.subtopology_id), p.subtopology_id))
    return Topology(epoch=topology.epoch, subtopologies=parts)


def some_of(names: Collection[str]) -> str:
    rest = f" and {len(names) - _SHOWN_NAMES} more" if len(names) > _SHOWN_NAMES else ""
    return ", ".join(sorted(names)[:_SHOWN_NAMES]) + rest


def invalid(message: str) -> KafkaError:
    return KafkaError(ErrorCode.STREAMS_INVALID_TOPOLOGY, message)


def check_size(topology: Topology) -> None:
    if len(topology.subtopologies) > MAX_SUBTOPOLOGIES:
        raise invalid(f"A topology can have at most {MAX_SUBTOPOLOGIES} subtopologies.")
    if any(len(part.subtopology_id) > MAX_ID_LENGTH for part in topology.subtopologies):
        raise invalid(f"A subtopology's id can have at most {MAX_ID_LENGTH} characters.")
    if sum(1 for _ in topic_names(topology)) > MAX_TOPIC_MENTIONS:
        raise invalid(f"A topology can name topics at most {MAX_TOPIC_MENTIONS} times.")


def check_shape(topology: Topology) -> None:
    """Raises KafkaError for one that could not run whichever topics there were."""
    if topology.epoch < 0:
        message = f"{topology.epoch} is not a topology epoch."
        raise KafkaError(ErrorCode.STREAMS_INVALID_TOPOLOGY_EPOCH, message)
    parts = topology.subtopologies
    if len({part.subtopology_id for part in parts}) < len(parts):
        raise invalid("Two subtopologies have the same id.")
    for part in parts:
        _check_subtopology(part)
    sources = {name: 1 for part in parts for name in part.source_topics}
    decided = _repartition_counts(parts, sources)
    topics = {topic.name for part in parts for topic in part.repartition_source_topics}
    if unfed := topics - decided.keys():
        raise invalid(f"No source topic leads to the repartition topics {some_of(unfed)}.")


def _check_subtopology(part: Subtopology) -> None:
    if not inputs_of(part):
        raise invalid(f"The subtopology {part.subtopology_id} has no source topic.")
    for topic in part.state_changelog_topics:
        if topic.partitions:
            raise invalid(f"The changelog topic {topic.name} must leave its partition count open.")
    for topic in part.repartition_source_topics:
        if topic.partitions < 0:
            raise invalid(f"The topic {topic.name} cannot have {topic.partitions} partitions.")
    for group in part.copartition_groups:
        for indexes, count in (
            (group.source_topics, len(part.source_topics)),
            (group.repartition_source_topics, len(part.repartition_source_topics)),
        ):
            if not all(0 <= index < count for index in indexes):
                raise invalid(f"Subtopology {part.subtopology_id} copartitions a topic it lacks.")


def make_plan(topology: Topology, existing: Mapping[str, int]) -> Plan:
    """`existing` has the partition counts of the topics that there are."""
    parts = topology.subtopologies
    if absent := {name for part in parts for name in part.source_topics} - existing.keys():
        detail = f"Source topics {some_of(absent)} are missing."
        return Plan(StatusCode.MISSING_SOURCE_TOPICS.because(detail))
    try:
        return _plan_internal_topics(parts, existing)
    except _PartitioningError as error:
        return Plan(StatusCode.INCORRECTLY_PARTITIONED_TOPICS.because(str(error)))


def _plan_internal_topics(parts: list[Subtopology], existing: Mapping[str, int]) -> Plan:
    wanted = _repartition_counts(parts, existing)
    for part in parts:
        _copartition(part, existing, wanted)
    task_counts, internal = {}, {}
    for part in parts:
        count = max(existing.get(name) or wanted[name] for name in inputs_of(part))
        task_counts[part.subtopology_id] = count
        wanted.update((topic.name, count) for topic in part.state_changelog_topics)
        for topic in (*part.repartition_source_topics, *part.state_changelog_topics):
            internal[topic.name] = topic
    if (total := sum(task_counts.values())) > MAX_TASKS:
        raise _PartitioningError(f"The topics make {total} tasks, and the limit is {MAX_TASKS}.")
    for name in internal:
        if existing.get(name, wanted[name]) != wanted[name]:
            raise _PartitioningError(
                f"The internal topic {name} has {existing[name]} partitions and needs "
                f"{wanted[name]}. Reset the application to have it created anew."
            )
    if missing := {name: topic for name, topic in internal.items() if name not in existing}:
        detail = f"Internal topics are missing: {some_of(missing)}"
        obstacle = StatusCode.MISSING_INTERNAL_TOPICS.because(detail)
        return Plan(obstacle, {}, wanted, tuple(missing.values()))
    return Plan(None, task_counts, wanted)


def _repartition_counts(parts: list[Subtopology], existing: Mapping[str, int]) -> dict[str, int]:
    """A topic that leaves its count open gets that of its writer's widest input.

    Clients sweep over the subtopologies until all are known, and go by the inputs known so far.
    The same order is kept here, so that topics that they have created will fit.
    """
    counts: dict[str, int] = {}
    readers: dict[str, list[int]] = {}
    for index, part in enumerate(parts):
        for topic in part.repartition_source_topics:
            readers.setdefault(topic.name, []).append(index)
            if topic.partitions:
                counts[topic.name] = topic.partitions
    due, done = [(0, index) for index in range(len(parts))], set()
    while due:
        sweep, index = heapq.heappop(due)
        if index in done:
            continue
        part = parts[index]
        known = [existing[name] for name in part.source_topics]
        known += [counts[t.name] for t in part.repartition_source_topics if t.name in counts]
        if not known:
            continue
        done.add(index)
        widest = max(known)
        for name in part.repartition_sink_topics:
            if name not in counts:
                counts[name] = widest
                for reader in readers.get(name, ()):
                    heapq.heappush(due, (sweep + (reader <= index), reader))
    return counts


def _copartition(part: Subtopology, existing: Mapping[str, int], wanted: dict[str, int]) -> None:
    """Topics that are joined need equal counts. Those that leave theirs open give way."""
    for group in part.copartition_groups:
        internal = [part.repartition_source_topics[i] for i in group.repartition_source_topics]
        sources = (part.source_topics[index] for index in group.source_topics)
        fixed = {name: existing[name] for name in sources}
        fixed |= {topic.name: topic.partitions for topic in internal if topic.partitions}
        if len(set(fixed.values())) > 1:
            one_of_each = {count: f"{name} has {count}" for name, count in fixed.items()}
            found = some_of(one_of_each.values())
            raise _PartitioningError(f"Topics that are joined need as many partitions: {found}.")
        offered = fixed.values() or [existing.get(t.name) or wanted[t.name] for t in internal]
        wanted.update(dict.fromkeys((topic.name for topic in internal), max(offered, default=0)))
