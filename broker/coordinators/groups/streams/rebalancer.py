"""The three stages of a rebalance: a new group epoch, new targets, and each member's steps.

As in a consumer group, each is one atomic write that leaves a sound group.
"""

import contextlib
import copy
import itertools
from collections.abc import Generator, Iterator
from functools import partial

from ottla.broker.coordinators.groups.consumer.progress import AWAY_EPOCH, JOIN_EPOCH, MemberState
from ottla.broker.coordinators.groups.kinds import Host
from ottla.broker.coordinators.groups.records import Record
from ottla.broker.coordinators.groups.streams import records
from ottla.broker.coordinators.groups.streams.assignor import Candidate, assign
from ottla.broker.coordinators.groups.streams.group import Member, StreamsGroup
from ottla.broker.coordinators.groups.streams.progress import Progress, Tasks, step, task_ids
from ottla.broker.settings import GroupSettings
from ottla.protocol.errors import KafkaError
from ottla.protocol.messages.streams_group_heartbeat import KeyValue

_EFFORT_PER_TURN = 5000
_ASSIGNING = "assigning"


class Rebalancer:
    """A method that writes raises KafkaError if it cannot."""

    def __init__(self, host: Host) -> None:
        self._metadata = host.environment.metadata
        self._clock = host.environment.clock
        self._timers = host.environment.timers
        self._write = host.write

    def revision(
        self,
        group: StreamsGroup,
        member_id: str,
        value: records.MemberMetadataValue,
        settings: GroupSettings,
    ) -> list[Record]:
        """The records that take note of a member's word, and of changed topics and settings."""
        topics_hash, plan = group.survey(self._metadata)
        facts = records.MetadataValue(
            epoch=group.epoch,
            metadata_hash=topics_hash,
            validated_topology_epoch=-1 if plan.obstacle else group.topology.epoch,
            last_assignment_configs=_assignment_configs(settings),
        )
        batch: list[Record] = []
        old = group.members[member_id].metadata if member_id in group.members else None
        if value != old:
            batch.append(_member_record(group, member_id, value))
        if facts != group.metadata or old is None or _interest(old) != _interest(value):
            facts.epoch += 1
            batch.append((records.MetadataKey(group_id=group.group_id), facts))
        return batch

    def remove(self, group: StreamsGroup, member: Member) -> None:
        facts = copy.copy(group.metadata)
        facts.epoch += 1
        batch = group.member_tombstones(member.member_id)
        batch.append((records.MetadataKey(group_id=group.group_id), facts))
        if len(group.members) == 1:
            self._timers.cancel((group, _ASSIGNING))
            batch.append(self._assignment_epoch_record(group, facts.epoch))
        self._write(batch)

    def set_away(self, group: StreamsGroup, member: Member) -> None:
        """Its successor starts again from epoch 0, and must be able to commit for its tasks."""
        kept = member.progress.assigned
        since = dict.fromkeys(kept.active, JOIN_EPOCH)
        away = Progress(AWAY_EPOCH, AWAY_EPOCH, MemberState.STABLE, kept, Tasks(), since)
        self._write([_progress_record(group, member.member_id, away)])

    def rename(self, group: StreamsGroup, old: Member, member_id: str) -> None:
        """Hands a static member's place to its successor, which the others never notice."""
        self._timers.cancel((group, _ASSIGNING))  # That target would be for the old name.
        progress = old.progress._replace(epoch=JOIN_EPOCH, previous_epoch=JOIN_EPOCH)
        batch = [
            *group.member_tombstones(old.member_id),
            _member_record(group, member_id, old.metadata),
            _target_record(group, member_id, group.target_of(old)),
            _progress_record(group, member_id, progress),
        ]
        self._write(batch)

    def assign(self, group: StreamsGroup, settings: GroupSettings) -> str | None:
        """Brings the targets up to date, or returns what that waits for."""
        if group.assignment_epoch >= group.epoch:
            return None
        if not self._timers.is_scheduled((group, _ASSIGNING)):
            age_ms = self._clock.wall_ms() - (group.state_timestamp_ms or 0)
            if group.targets and 0 <= age_ms < settings.streams_assignment_interval_ms:
                return "streams.assignment.interval.ms"
            self._work_for_a_turn(group, self._assignment(group, settings))
        return "the assignor" if group.assignment_epoch < group.epoch else None

    def _work_for_a_turn(self, group: StreamsGroup, steps: Iterator[int]) -> None:
        def go_on() -> None:
            with contextlib.suppress(KafkaError):  # The next heartbeat begins again.
                self._work_for_a_turn(group, steps)

        if any(effort > _EFFORT_PER_TURN for effort in itertools.accumulate(steps)):
            self._timers.schedule((group, _ASSIGNING), 1, go_on)

    def _assignment(self, group: StreamsGroup, settings: GroupSettings) -> Iterator[int]:
        """For the epoch at which it begins. Whatever changes meanwhile calls for another."""
        epoch, changes = group.epoch, {}
        targets = yield from self._new_targets(group, settings)
        for member_id, target in targets.items():
            if target != group.targets.get(member_id):
                changes[member_id] = _target_record(group, member_id, target)
                yield 1 + len(target.active) + len(target.standby)
        batch = [record for member_id, record in changes.items() if member_id in group.members]
        self._write([*batch, self._assignment_epoch_record(group, epoch)])

    def _new_targets(
        self, group: StreamsGroup, settings: GroupSettings
    ) -> Generator[int, None, dict[str, Tasks]]:
        _, plan = group.survey(self._metadata)
        tasks = [(name, i) for name, count in plan.task_counts.items() for i in range(count)]
        parts = group.topology.subtopologies
        with_state = {part.subtopology_id for part in parts if part.state_changelog_topics}
        stateful = [task for task in tasks if task[0] in with_state]
        rack_tags, candidates = frozenset(settings.streams_rack_aware_assignment_tags), []
        for member in list(group.members.values()):
            candidates.append(_candidate(group, member, rack_tags))
            yield 1 + len(member.task_offsets)
        copies = settings.streams_num_standby_replicas
        return (yield from assign(candidates, tasks, stateful, copies))

    def reconcile(self, group: StreamsGroup, member: Member, owned: Tasks | None) -> None:
        if member.progress.has_reached(group.assignment_epoch):
            return
        target, is_free = group.target_of(member), partial(group.is_free, member)
        progress = step(member.progress, group.assignment_epoch, target, owned, is_free)
        if progress is not member.progress:
            self._write([_progress_record(group, member.member_id, progress)])

    def _assignment_epoch_record(self, group: StreamsGroup, epoch: int) -> Record:
        value = records.TargetAssignmentMetadataValue(
            assignment_epoch=epoch, assignment_timestamp=self._clock.wall_ms()
        )
        return records.TargetAssignmentMetadataKey(group_id=group.group_id), value


def _assignment_configs(settings: GroupSettings) -> list[KeyValue]:
    configs = {
        "num.standby.replicas": str(settings.streams_num_standby_replicas),
        "rack.aware.assignment.tags": ",".join(settings.streams_rack_aware_assignment_tags),
    }
    return [KeyValue(key=name, value=text) for name, text in configs.items() if text]


def _interest(member: records.MemberMetadataValue) -> object:
    """What calls for a rebalance when it changes. A static member's restart does not."""
    if member.instance_id is None:
        return member
    return member.topology_epoch, member.rack_id, member.client_tags, member.process_id


def _candidate(group: StreamsGroup, member: Member, rack_tags: frozenset[str]) -> Candidate:
    target, has = group.target_of(member), member.progress.assigned
    return Candidate(
        member.member_id,
        member.metadata.process_id,
        Tasks(target.active, target.standby | has.both),
        {(each.subtopology_id, each.partition): each.offset for each in member.task_offsets},
        frozenset((t.key, t.value) for t in member.metadata.client_tags if t.key in rack_tags),
    )


def _member_record(
    group: StreamsGroup, member_id: str, value: records.MemberMetadataValue
) -> Record:
    return records.MemberMetadataKey(group_id=group.group_id, member_id=member_id), value


def _target_record(group: StreamsGroup, member_id: str, target: Tasks) -> Record:
    value = records.TargetAssignmentMemberValue(
        active_tasks=task_ids(target.active), standby_tasks=task_ids(target.standby)
    )
    return records.TargetAssignmentMemberKey(group_id=group.group_id, member_id=member_id), value


def _progress_record(group: StreamsGroup, member_id: str, progress: Progress) -> Record:
    key = records.CurrentMemberAssignmentKey(group_id=group.group_id, member_id=member_id)
    return key, progress.to_record()
