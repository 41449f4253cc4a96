"""Who is in a consumer group: admission, deadlines, removal, and the group's change of protocol."""

from collections.abc import Collection, Mapping

from ottla.broker.coordinators.groups.classic.group import ClassicGroup, GroupState
from ottla.broker.coordinators.groups.classic.protocol import ClassicProtocol
from ottla.broker.coordinators.groups.consumer import migration
from ottla.broker.coordinators.groups.consumer.group import ConsumerGroup, Matches, Member
from ottla.broker.coordinators.groups.consumer.membership import Deadlines
from ottla.broker.coordinators.groups.consumer.progress import MemberState
from ottla.broker.coordinators.groups.consumer.rebalancer import Rebalancer, Write
from ottla.broker.coordinators.groups.environment import Environment
from ottla.broker.coordinators.groups.kinds import PluggedGroup
from ottla.broker.coordinators.groups.records.consumer import MemberMetadataValue
from ottla.protocol.errors import ErrorCode, KafkaError


class Roster:
    """A method that writes raises KafkaError if it cannot."""

    def __init__(
        self,
        environment: Environment,
        groups: Mapping[str, ClassicGroup | ConsumerGroup | PluggedGroup],
        write: Write,
        classic: ClassicProtocol,
    ) -> None:
        self._settings = environment.settings
        self._group_settings = environment.group_settings
        self._metadata = environment.metadata
        self._clock = environment.clock
        self._deadlines = Deadlines(environment.timers, lambda g, member: self.remove(g, [member]))
        self._classic = classic
        self.groups = groups
        self.rebalancer = Rebalancer(environment, write)
        self.policy = self._settings.group_consumer_migration_policy.lower()

    def resume(self, group: ConsumerGroup) -> None:
        """Gives the members of a group that was just loaded their whole timeouts."""
        for member in group.members.values():
            self.renew_session(group, member)
            if member.progress.state is MemberState.UNREVOKED_PARTITIONS:
                self.start_deadline(group, member)

    # Coming and going

    def check_room(
        self, group: ClassicGroup | ConsumerGroup, member_id: str, instance_id: str | None
    ) -> None:
        max_size = self._settings.group_consumer_max_size
        is_known = member_id in group.members or instance_id in group.static_members
        if not is_known and len(group.members) >= max_size:
            message = f"The group is full: group.consumer.max.size is {max_size}."
            raise KafkaError(ErrorCode.GROUP_MAX_SIZE_REACHED, message)

    def replace(self, group: ConsumerGroup, old: Member, member_id: str) -> Member:
        if member_id != old.member_id and member_id in group.members:
            message = f"The member {member_id} cannot take over another member's instance id."
            raise KafkaError(ErrorCode.INVALID_REQUEST, message)
        self.rebalancer.rename(group, old, member_id)
        self._deadlines.forget(old)
        self.renew_session(group, group.members[member_id])
        return group.members[member_id]

    def enrol(
        self, group: ConsumerGroup, member_id: str, value: MemberMetadataValue, matches: Matches
    ) -> Member:
        """Takes a member's latest word, and brings the targets up to date."""
        self.rebalancer.revise(group, {member_id: value}, matches)
        member = group.members[member_id]
        self.renew_session(group, member)
        self.rebalancer.assign(group)
        return member

    def remove(self, group: ConsumerGroup, leavers: Collection[Member]) -> None:
        if self.can_downgrade(group, leavers):
            self.downgrade(group, leavers)
            return
        self.rebalancer.revise(group, {member.member_id: None for member in leavers}, {})
        for member in leavers:
            self._deadlines.forget(member)

    # Deadlines

    def renew_session(self, group: ConsumerGroup, member: Member) -> None:
        timeout_ms = self._group_settings(group.group_id).consumer_session_timeout_ms
        if classic := member.metadata.classic_member_metadata:
            timeout_ms = classic.session_timeout_ms
        self._deadlines.renew_session(group, member, timeout_ms)

    def start_deadline(self, group: ConsumerGroup, member: Member) -> None:
        self._deadlines.start_rebalance(group, member, member.metadata.rebalance_timeout_ms)

    def end_deadline(self, member: Member) -> None:
        self._deadlines.end_rebalance(member)

    # Changing protocol

    def upgrade(self, old: ClassicGroup) -> ConsumerGroup:
        if old.members:
            if self.policy not in ("upgrade", "bidirectional"):
                raise migration.refusal(old, f"group.consumer.migration.policy is {self.policy}")
            if not old.is_consumer_group:
                raise migration.refusal(old, "they are not consumers")
            if len(old.members) > self._settings.group_consumer_max_size:
                raise migration.refusal(old, "they are more than group.consumer.max.size")
        batch = migration.upgrade(old, self._metadata)
        is_stored = old.group_id in self.groups
        self.rebalancer.write(old.group_id, batch if is_stored else batch[1:])
        group = self.groups[old.group_id]
        assert isinstance(group, ConsumerGroup)
        self.resume(group)
        return group

    def can_downgrade(self, group: ConsumerGroup, leavers: Collection[Member] = ()) -> bool:
        staying = [member for member in group.members.values() if member not in leavers]
        return (
            self.policy in ("downgrade", "bidirectional")
            and 0 < len(staying) <= self._settings.group_max_size
            and all(member.is_classic for member in staying)
        )

    def downgrade(self, old: ConsumerGroup, leavers: Collection[Member] = ()) -> ClassicGroup:
        batch = migration.downgrade(old, leavers, self._metadata, self._clock.wall_ms())
        members, is_settled = list(old.members.values()), old.state is GroupState.STABLE
        self.rebalancer.write(old.group_id, batch)
        group = self.groups[old.group_id]
        assert isinstance(group, ClassicGroup)
        for member in members:
            self._deadlines.forget(member)
            successor = group.members[member.member_id]
            self._classic.renew_session(group, successor)
            if member not in leavers:
                group.set_protocols(successor, member.protocols)
        if leavers:
            self._classic.leave(group, [(member.member_id, None) for member in leavers])
            group.read_subscriptions()
        elif members and not is_settled:
            self._classic.rebalance(group)
        return group
