"""ConsumerGroupHeartbeat, by which a member joins, learns its partitions, and leaves."""

import copy
from collections.abc import Set

from ottla.broker.coordinators.groups.classic.group import ClassicGroup
from ottla.broker.coordinators.groups.consumer.group import ConsumerGroup, Matches, Member
from ottla.broker.coordinators.groups.consumer.progress import (
    AWAY_EPOCH,
    JOIN_EPOCH,
    MemberState,
    Partition,
    Progress,
)
from ottla.broker.coordinators.groups.consumer.roster import Roster
from ottla.broker.coordinators.groups.environment import Environment
from ottla.broker.coordinators.groups.kinds import PluggedGroup
from ottla.broker.coordinators.groups.records.consumer import MemberMetadataValue
from ottla.broker.coordinators.partitions import by_topic
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.consumer_group_heartbeat import (
    Assignment,
    ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse,
    TopicPartitions,
)


class Heartbeats:
    def __init__(self, environment: Environment, roster: Roster) -> None:
        self._group_settings = environment.group_settings
        self._new_uuid = environment.new_uuid
        self._roster = roster

    def answer(
        self,
        request: ConsumerGroupHeartbeatRequest,
        client_id: str,
        client_host: str,
        matches: Matches,
    ) -> ConsumerGroupHeartbeatResponse:
        """Raises KafkaError. `matches` covers the member's pattern, if it has one."""
        if request.member_epoch < JOIN_EPOCH:
            return self._leave(request)
        member_id, owned = request.member_id or self._new_uuid(), _owned(request)
        if request.member_epoch == JOIN_EPOCH:
            group = self._admit(request, member_id)
        else:
            group = self._existing_group(request.group_id)
            _check_epoch(group.identify(member_id, request.instance_id), request, owned)
        value = _updated(group.members.get(member_id), request)
        value.client_id, value.client_host = client_id, client_host
        member = self._roster.enrol(group, member_id, value, matches)
        before = member.progress
        self._roster.rebalancer.reconcile(group, member, owned)
        progress = member.progress
        if progress is not before or request.member_epoch == JOIN_EPOCH:
            self._roster.end_deadline(member)
        if progress.state is MemberState.UNREVOKED_PARTITIONS:
            self._roster.start_deadline(group, member)
        response = ConsumerGroupHeartbeatResponse(
            member_id=member_id,
            member_epoch=progress.epoch,
            heartbeat_interval_ms=self._group_settings(
                group.group_id
            ).consumer_heartbeat_interval_ms,
        )
        has_changed = progress is not before and progress.assigned.keys() != before.assigned.keys()
        if has_changed or request.member_epoch != before.epoch or _is_full(request):
            response.assignment = _assignment(progress)
        return response

    def _existing_group(self, group_id: str) -> ConsumerGroup:
        group = self._roster.groups.get(group_id)
        if group is None:
            raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND, f"There is no group {group_id}.")
        if isinstance(group, PluggedGroup):
            raise _of_another_kind(group)
        if not isinstance(group, ConsumerGroup):
            # The member was dropped and the group went back. This makes it join again.
            raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID, f"{group_id} is now a classic group.")
        return group

    def _admit(self, request: ConsumerGroupHeartbeatRequest, member_id: str) -> ConsumerGroup:
        instance_id = request.instance_id
        group = self._roster.groups.get(request.group_id) or ClassicGroup(request.group_id)
        if isinstance(group, PluggedGroup):
            raise _of_another_kind(group)
        self._roster.check_room(group, member_id, instance_id)
        if isinstance(group, ClassicGroup):
            group = self._roster.upgrade(group)
        if instance_id is not None and (holder := group.static_members.get(instance_id)):
            if holder.is_classic or holder.progress.epoch == AWAY_EPOCH:
                self._roster.replace(group, holder, member_id)
            elif holder.member_id != member_id:
                message = f"The instance id {instance_id} is still in use by {holder.member_id}."
                raise KafkaError(ErrorCode.UNRELEASED_INSTANCE_ID, message)
        return group

    def _leave(self, request: ConsumerGroupHeartbeatRequest) -> ConsumerGroupHeartbeatResponse:
        group = self._existing_group(request.group_id)
        member = group.identify(request.member_id, request.instance_id)
        if request.member_epoch == AWAY_EPOCH:
            # Its successor starts again from epoch 0, and must be able to commit for these.
            kept = dict.fromkeys(member.progress.assigned, JOIN_EPOCH)
            away = Progress(AWAY_EPOCH, AWAY_EPOCH, MemberState.STABLE, kept)
            record = group.progress_record(member.member_id, away)
            self._roster.rebalancer.write(group.group_id, [record])
            self._roster.end_deadline(member)
        else:
            self._roster.remove(group, [member])
        return ConsumerGroupHeartbeatResponse(
            member_id=request.member_id, member_epoch=request.member_epoch
        )


def _of_another_kind(group: PluggedGroup) -> KafkaError:
    message = f"Group {group.group_id} is not a consumer group."
    return KafkaError(ErrorCode.GROUP_ID_NOT_FOUND, message)


def _check_epoch(
    member: Member, request: ConsumerGroupHeartbeatRequest, owned: Set[Partition] | None
) -> None:
    progress, epoch = member.progress, request.member_epoch
    if epoch == progress.epoch:
        return
    # The reply that raised its epoch may have been lost.
    if epoch == progress.previous_epoch and owned is not None and owned <= progress.assigned.keys():
        return
    message = f"The member is at epoch {progress.epoch}, not {epoch}. It has to join again."
    raise KafkaError(ErrorCode.FENCED_MEMBER_EPOCH, message)


def _owned(request: ConsumerGroupHeartbeatRequest) -> set[Partition] | None:
    if request.topic_partitions is None:
        return None
    return {(t.topic_id, index) for t in request.topic_partitions for index in t.partitions}


def _updated(member: Member | None, request: ConsumerGroupHeartbeatRequest) -> MemberMetadataValue:
    value = MemberMetadataValue() if member is None else copy.copy(member.metadata)
    value.classic_member_metadata = None
    for name in ("instance_id", "rack_id", "server_assignor", "subscribed_topic_regex"):
        if (given := getattr(request, name)) is not None:
            setattr(value, name, given)
    if request.subscribed_topic_names is not None:
        value.subscribed_topic_names = sorted(set(request.subscribed_topic_names))
    if request.rebalance_timeout_ms != -1:
        value.rebalance_timeout_ms = request.rebalance_timeout_ms
    return value


def _is_full(request: ConsumerGroupHeartbeatRequest) -> bool:
    """A client sends everything when it joins, and after an error or a lost reply."""
    return (
        request.rebalance_timeout_ms != -1
        and request.topic_partitions is not None
        and (request.subscribed_topic_names, request.subscribed_topic_regex) != (None, None)
    )


def _assignment(progress: Progress) -> Assignment:
    return Assignment(
        topic_partitions=[
            TopicPartitions(topic_id=topic_id, partitions=indexes)
            for topic_id, indexes in by_topic(sorted(progress.assigned)).items()
        ]
    )
