"""A Streams group's topology, members and tasks. Only `replay` changes what is stored."""

from typing import NamedTuple

from ottla.broker.coordinators.groups.classic.group import GroupState
from ottla.broker.coordinators.groups.consumer.group import FIRST_EPOCH
from ottla.broker.coordinators.groups.consumer.membership import identify
from ottla.broker.coordinators.groups.consumer.rebalancer import hash_topics
from ottla.broker.coordinators.groups.kinds import PluggedGroup
from ottla.broker.coordinators.groups.offsets.table import Offsets
from ottla.broker.coordinators.groups.records import PluggedKey, PluggedValue, Record
from ottla.broker.coordinators.groups.streams import records
from ottla.broker.coordinators.groups.streams.progress import Progress, Task, Tasks, task_set
from ottla.broker.coordinators.groups.streams.topology import (
    Plan,
    in_order,
    inputs_of,
    make_plan,
    topic_names,
)
from ottla.broker.coordinators.runtime.room import PARTITION_BYTES, weigh
from ottla.controller.model.metadata import ClusterMetadata, Position
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.streams_group_heartbeat import (
    EndpointToPartitions,
    TaskOffset,
    Topology,
)
from ottla.protocol.messages.streams_group_topology_description_update import TopologyDescription

_TASK_BYTES = 3 * PARTITION_BYTES


class Member:
    def __init__(self, member_id: str) -> None:
        self.member_id = member_id
        self.metadata = records.MemberMetadataValue()
        self.progress = Progress()
        # These are not stored.
        self.task_offsets: list[TaskOffset] = []
        self.task_end_offsets: list[TaskOffset] = []
        self.offsets_size = 0


class _Survey(NamedTuple):
    position: Position
    topics_hash: int
    plan: Plan


class StreamsGroup(PluggedGroup):
    TYPE = "streams"
    members: dict[str, Member]

    def __init__(self, group_id: str) -> None:
        super().__init__(group_id)
        self.metadata = records.MetadataValue(epoch=FIRST_EPOCH)
        """Its epoch rises whenever the tasks have to be assigned anew."""
        self.assignment_epoch = FIRST_EPOCH
        """The epoch that the targets were computed for, at `state_timestamp_ms`."""
        self.members = {}
        self.static_members: dict[str, Member] = {}
        self.targets: dict[str, Tasks] = {}
        self._holders: dict[Task, list[Member]] = {}
        self.adopt(Topology())

        # These are not stored.
        self.shutdown_requester: str | None = None
        self.endpoints_epoch = 0
        self.endpoints: list[EndpointToPartitions] | None = None
        """As of that epoch, once someone has asked."""
        self.description: TopologyDescription | None = None
        self.description_due_at_s = 0.0
        self.creation_due_at_s = 0.0
        self.creation_failure = ""
        self._reserved_bytes = 0

    def adopt(self, topology: Topology) -> None:
        self.topology = in_order(topology)
        parts = self.topology.subtopologies
        self.inputs = {part.subtopology_id: sorted(set(inputs_of(part))) for part in parts}
        self._readers = {topic: name for name, topics in self.inputs.items() for topic in topics}
        self._survey: _Survey | None = None

    def survey(self, metadata: ClusterMetadata) -> tuple[int, Plan]:
        """The hash of its topics as they are now, and the plan that follows from them."""
        last = self._survey
        if last is None or last.position != metadata.position:
            names = {name for name in topic_names(self.topology) if name in metadata.topics}
            topics_hash = hash_topics(names, metadata)
            if last is not None and last.topics_hash == topics_hash:
                plan = last.plan
            else:
                counts = {name: len(metadata.topics[name].partitions) for name in names}
                plan = make_plan(self.topology, counts)
                if self.endpoints:  # A task may have gained a partition.
                    self._outdate_endpoints()
            last = self._survey = _Survey(metadata.position, topics_hash, plan)
        return last.topics_hash, last.plan

    @property
    def epoch(self) -> int:
        return self.metadata.epoch

    @property
    def state(self) -> GroupState:
        if not self.members:
            return GroupState.EMPTY
        if self.metadata.validated_topology_epoch != self.topology.epoch:
            return GroupState.NOT_READY
        if self.epoch > self.assignment_epoch:
            return GroupState.ASSIGNING
        if all(m.progress.has_reached(self.assignment_epoch) for m in self.members.values()):
            return GroupState.STABLE
        return GroupState.RECONCILING

    def identify(self, member_id: str, instance_id: str | None = None) -> Member:
        return identify(self.members, self.static_members, member_id, instance_id)

    def target_of(self, member: Member) -> Tasks:
        return self.targets.get(member.member_id, Tasks())

    def is_free(self, member: Member, task: Task, as_active: bool) -> bool:
        """A task runs in one place. Its copies in one process would share a folder."""
        return not any(
            other.metadata.process_id == member.metadata.process_id
            or (as_active and task in other.progress.active_since)
            for other in self._holders.get(task, ())
            if other is not member
        )

    # Offsets

    def may_be_reading(self, topic: str) -> bool:
        return bool(self.members) and topic in self._readers

    def admit_commit(
        self,
        member_id: str,
        epoch: int,
        offsets: Offsets,
        knows_member_epochs: bool,
        is_transactional: bool,
    ) -> None:
        """An older epoch will do for tasks that the member has run ever since."""
        if epoch < 0 and (not self.members or (is_transactional and not member_id)):
            return  # An administrator, or a producer too old to name a member.
        progress = self.identify(member_id).progress
        if not knows_member_epochs:
            raise KafkaError(ErrorCode.UNSUPPORTED_VERSION)
        if epoch == progress.epoch:
            return
        since = [
            progress.active_since.get((self._readers[topic], index))
            if topic in self._readers
            else None
            for topic, index in offsets
        ]
        if epoch > progress.epoch or any(each is None or epoch < each for each in since):
            raise KafkaError(ErrorCode.STALE_MEMBER_EPOCH)

    def admit_fetch(self, member_id: str | None, epoch: int) -> None:
        is_member = member_id is not None or epoch >= 0
        if is_member and epoch != self.identify(member_id or "").progress.epoch:
            raise KafkaError(ErrorCode.STALE_MEMBER_EPOCH)

    # What is only remembered

    def note_offsets(
        self, member: Member, offsets: list[TaskOffset] | None, ends: list[TaskOffset] | None
    ) -> None:
        if offsets is None and ends is None:
            return
        member.task_offsets = member.task_offsets if offsets is None else offsets
        member.task_end_offsets = member.task_end_offsets if ends is None else ends
        size = weigh(member.task_offsets) + weigh(member.task_end_offsets)
        self.size += size - member.offsets_size
        member.offsets_size = size

    def unreserved_bytes(self, metadata: ClusterMetadata) -> int:
        """What its tasks need beyond what has been set aside for them."""
        count = sum(self.survey(metadata)[1].task_counts.values()) if self.members else 0
        return _TASK_BYTES * count - self._reserved_bytes

    def reserve_for_tasks(self, metadata: ClusterMetadata) -> None:
        """Or many groups could wait for their topics, and then all grow past the limit at once."""
        more = self.unreserved_bytes(metadata)
        self._reserved_bytes += more
        self.size += more

    def note_description(self, description: TopologyDescription) -> None:
        self.size += weigh(description) - weigh(self.description)
        self.description = description

    # Records

    def replay(self, key: PluggedKey, value: PluggedValue | None) -> None:
        if isinstance(value, records.MetadataValue):
            self.metadata = value
        elif isinstance(value, records.TopologyValue):
            self.adopt(Topology(epoch=value.epoch, subtopologies=value.subtopologies))
        elif isinstance(value, records.TargetAssignmentMetadataValue):
            self.assignment_epoch = value.assignment_epoch
            self.state_timestamp_ms = value.assignment_timestamp or None
        elif isinstance(key, records.MemberMetadataKey):
            assert isinstance(value, records.MemberMetadataValue | None)
            self._replay_member(key.member_id, value)
        elif isinstance(key, records.CurrentMemberAssignmentKey):
            if isinstance(value, records.CurrentMemberAssignmentValue):
                self._hold(self._ensure_member(key.member_id), Progress.from_record(value))
            elif member := self.members.get(key.member_id):
                self._hold(member, Progress())
        elif isinstance(key, records.TargetAssignmentMemberKey):
            self.targets.pop(key.member_id, None)
            if isinstance(value, records.TargetAssignmentMemberValue):
                target = Tasks(task_set(value.active_tasks), task_set(value.standby_tasks))
                self.targets[key.member_id] = target

    def _replay_member(self, member_id: str, value: records.MemberMetadataValue | None) -> None:
        member = self._ensure_member(member_id)
        old = member.metadata
        if old.instance_id is not None and self.static_members.get(old.instance_id) is member:
            del self.static_members[old.instance_id]
        if old.user_endpoint != (value and value.user_endpoint):
            self._outdate_endpoints()
        if value is None:
            self._hold(member, Progress())
            self.size -= member.offsets_size
            del self.members[member_id]
            return
        member.metadata = value
        if value.instance_id is not None:
            self.static_members[value.instance_id] = member

    def _ensure_member(self, member_id: str) -> Member:
        if member_id not in self.members:
            self.members[member_id] = Member(member_id)
        return self.members[member_id]

    def _hold(self, member: Member, progress: Progress) -> None:
        before, after = member.progress.held, progress.held
        for task in before - after:
            self._holders[task].remove(member)
            if not self._holders[task]:
                del self._holders[task]
        for task in after - before:
            self._holders.setdefault(task, []).append(member)
        if member.metadata.user_endpoint and progress.assigned != member.progress.assigned:
            self._outdate_endpoints()
        member.progress = progress

    def _outdate_endpoints(self) -> None:
        self.endpoints_epoch += 1
        self.endpoints = None

    def member_tombstones(self, member_id: str) -> list[Record]:
        return [
            (key_class(group_id=self.group_id, member_id=member_id), None)
            for key_class in (
                records.CurrentMemberAssignmentKey,
                records.TargetAssignmentMemberKey,
                records.MemberMetadataKey,
            )
        ]

    def tombstones(self) -> list[Record]:
        own = records.TargetAssignmentMetadataKey, records.TopologyKey, records.MetadataKey
        return [
            *(record for member_id in self.members for record in self.member_tombstones(member_id)),
            *((key_class(group_id=self.group_id), None) for key_class in own),
        ]
