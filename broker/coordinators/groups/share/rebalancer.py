"""The three stages of a share group's rebalance: a new epoch, new targets, and each member's step.

Each is one atomic write that leaves a sound group, and the next heartbeat carries on from there.
"""

from collections.abc import Iterable

from ottla.broker.coordinators.groups.consumer.progress import Partition
from ottla.broker.coordinators.groups.consumer.rebalancer import hash_topics
from ottla.broker.coordinators.groups.kinds import Host
from ottla.broker.coordinators.groups.records import Record
from ottla.broker.coordinators.groups.share.assignor import assign
from ottla.broker.coordinators.groups.share.group import Member, ShareGroup
from ottla.broker.coordinators.groups.share.readiness import Initialize
from ottla.broker.coordinators.groups.share.records import MemberMetadataValue


class Rebalancer:
    """A method that writes raises KafkaError if it cannot."""

    def __init__(self, host: Host) -> None:
        self._groups, self._write = host.groups, host.write
        self._metadata, self._clock = host.environment.metadata, host.environment.clock

    def enrol(
        self, group: ShareGroup, member_id: str, value: MemberMetadataValue, initialize: Initialize
    ) -> ShareGroup:
        """Takes a member's latest word and the topics' changes. Returns the group as stored."""
        member = group.members.get(member_id)
        batch: list[Record] = []
        if member is None or member.metadata != value:
            batch.append(group.member_record(member_id, value))
        elif group.reviewed_at == self._metadata.position and not group.readiness.has_news:
            return group
        names = _topics_of_others(group, member_id).union(value.subscribed_topic_names)
        topics_hash, wanted = hash_topics(names, self._metadata), self._partitions(names)
        if (
            member is None
            or member.metadata.subscribed_topic_names != value.subscribed_topic_names
            or topics_hash != group.topics_hash
            or _leaves_out_ready(group, wanted)
        ):
            batch.append(group.epoch_record(group.epoch + 1, topics_hash))
        if batch:
            self._write(batch)
        stored: ShareGroup = self._groups[group.group_id]
        stored.reviewed_at, stored.readiness.has_news = self._metadata.position, False
        stored.readiness.forget(lambda topic_id: topic_id not in self._metadata.topics_by_id)
        stored.readiness.ask(group.group_id, wanted, initialize)
        return stored

    def remove(self, group: ShareGroup, member_id: str) -> None:
        topics_hash = hash_topics(_topics_of_others(group, member_id), self._metadata)
        epoch = group.epoch + 1
        batch = [*group.member_tombstones(member_id), group.epoch_record(epoch, topics_hash)]
        if len(group.members) == 1:
            batch.append(group.assignment_epoch_record(epoch, 0))
        self._write(batch)

    def assign(self, group: ShareGroup, interval_ms: int) -> None:
        """Computes new targets if they are due. A group that has nothing to do never waits."""
        if group.assignment_epoch >= group.epoch:
            return
        now_ms = self._clock.wall_ms()
        if 0 <= now_ms - group.assigned_at_ms < interval_ms and any(group.targets.values()):
            return
        subscriptions = {
            member_id: member.metadata.subscribed_topic_names
            for member_id, member in group.members.items()
        }
        # What an earlier coordinator assigned was ready then.
        ready = group.readiness.ready.union(*group.targets.values())
        partitions = {
            name: [each for each in self._partitions([name]) if each in ready]
            for name in set().union(*subscriptions.values())
            if name in self._metadata.topics
        }
        batch = [
            group.target_record(member_id, target)
            for member_id, target in assign(subscriptions, partitions, group.targets).items()
            if frozenset(target) != group.targets.get(member_id)
        ]
        self._write([*batch, group.assignment_epoch_record(group.epoch, now_ms)])

    def reconcile(self, group: ShareGroup, member: Member) -> None:
        target = group.targets.get(member.member_id, frozenset())
        if group.epoch > group.assignment_epoch:
            # New targets are not due yet, but what the member no longer wants can go now.
            target = target.intersection(self._partitions(member.metadata.subscribed_topic_names))
        elif member.epoch == group.assignment_epoch:
            return
        if member.epoch != group.assignment_epoch or target != member.assigned:
            self._write([group.assigned_record(member, target)])

    def _partitions(self, names: Iterable[str]) -> list[Partition]:
        topics = self._metadata.topics
        return [
            (topics[name].topic_id, index)
            for name in sorted(names)
            if name in topics
            for index in range(len(topics[name].partitions))
        ]


def _topics_of_others(group: ShareGroup, member_id: str) -> set[str]:
    others = (member for member in group.members.values() if member.member_id != member_id)
    return {name for member in others for name in member.metadata.subscribed_topic_names}


def _leaves_out_ready(group: ShareGroup, wanted: Iterable[Partition]) -> bool:
    if group.assignment_epoch < group.epoch:
        return False  # The targets that are due will have them.
    return bool(group.readiness.ready.intersection(wanted).difference(*group.targets.values()))
