"""The rule by which offsets expire."""

from collections.abc import Mapping

from ottla.broker.coordinators.groups.classic.group import ClassicGroup, GroupState
from ottla.broker.coordinators.groups.consumer.group import ConsumerGroup
from ottla.broker.coordinators.groups.kinds import PluggedGroup
from ottla.broker.coordinators.groups.offsets.table import TopicPartition
from ottla.broker.coordinators.groups.records import OffsetCommitValue


def expired_partitions(
    group: ClassicGroup | ConsumerGroup | PluggedGroup,
    offsets: Mapping[TopicPartition, OffsetCommitValue],
    now_ms: int,
    retention_ms: int,
) -> set[TopicPartition]:
    if group.state is GroupState.EMPTY:
        unused_since_ms = group.state_timestamp_ms
    elif not isinstance(group, ClassicGroup) or (
        group.state is GroupState.STABLE and group.subscribed_topics is not None
    ):
        unused_since_ms = None
    else:
        return set()
    return {
        partition
        for partition, value in offsets.items()
        if not group.may_be_reading(partition[0])
        and _is_expired(value, unused_since_ms, now_ms, retention_ms)
    }


def _is_expired(
    value: OffsetCommitValue, unused_since_ms: int | None, now_ms: int, retention_ms: int
) -> bool:
    """`unused_since_ms` is when the group lost its last member, if it ever had one."""
    if value.expires_at_ms is not None:
        return now_ms >= value.expires_at_ms
    # Kafka ignores the commit's time once a group is empty, and so drops offsets that were
    # reset or committed a moment ago.
    return now_ms - max(value.commit_timestamp, unused_since_ms or 0) >= retention_ms
