"""ShareGroupHeartbeat, by which a member joins, learns its partitions, and leaves."""

import contextlib
import copy
from collections.abc import Iterator

from ottla.broker.coordinators.groups.consumer.membership import Deadlines
from ottla.broker.coordinators.groups.consumer.progress import JOIN_EPOCH, LEAVE_EPOCH
from ottla.broker.coordinators.groups.kinds import Host, Kind
from ottla.broker.coordinators.groups.share import records
from ottla.broker.coordinators.groups.share.group import Member, ShareGroup
from ottla.broker.coordinators.groups.share.readiness import Initialize, Readiness
from ottla.broker.coordinators.groups.share.rebalancer import Rebalancer
from ottla.broker.coordinators.partitions import by_topic
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.share_group_heartbeat import (
    Assignment,
    ShareGroupHeartbeatRequest,
    ShareGroupHeartbeatResponse,
    TopicPartitions,
)

_SOON_MS = 100


class ShareKind(Kind):
    """A method that refuses, or cannot write, raises KafkaError."""

    GROUP = ShareGroup
    GROUP_KEY = records.MetadataKey
    RECORDS = records.TYPES

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._environment = host.environment
        self._rebalancer = Rebalancer(host)
        self._deadlines = Deadlines(host.environment.timers, self._remove)

    def group(self, group_id: str) -> ShareGroup:
        group = self.host.groups.get(group_id)
        if not isinstance(group, ShareGroup):
            reason = "not found" if group is None else "is not a share group"
            raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND, f"Group {group_id} {reason}.")
        return group

    def resume(self, group: ShareGroup) -> None:
        timeout_ms = self._environment.group_settings(group.group_id).share_session_timeout_ms
        for member in group.members.values():
            self._deadlines.renew_session(group, member, timeout_ms)

    def heartbeat(
        self,
        request: ShareGroupHeartbeatRequest,
        client_id: str,
        client_host: str,
        initialize: Initialize,
    ) -> ShareGroupHeartbeatResponse:
        member_id, epoch = request.member_id, request.member_epoch
        if epoch == LEAVE_EPOCH:
            group = self.group(request.group_id)
            self._remove(group, group.identify(member_id))
            return ShareGroupHeartbeatResponse(member_id=member_id, member_epoch=epoch)
        group = self._admit(request)
        value = _updated(group.members.get(member_id), request)
        value.client_id, value.client_host = client_id, client_host
        group = self._rebalancer.enrol(group, member_id, value, initialize)
        member = group.members[member_id]
        settings = self._environment.group_settings(group.group_id)
        self._deadlines.renew_session(group, member, settings.share_session_timeout_ms)
        # A member that is an epoch behind has lost a reply, which may have had an assignment.
        needs_all = request.subscribed_topic_names is not None or epoch != member.epoch
        assigned = member.assigned
        self._rebalancer.assign(group, settings.share_assignment_interval_ms)
        self._rebalancer.reconcile(group, member)
        response = ShareGroupHeartbeatResponse(
            member_id=member_id,
            member_epoch=member.epoch,
            heartbeat_interval_ms=settings.share_heartbeat_interval_ms,
        )
        if not member.assigned:
            _tend_to_idle(group, response)
        if needs_all or member.assigned != assigned:
            response.assignment = _assignment(member)
        return response

    @contextlib.contextmanager
    def hold_empty(self, group_id: str, create: bool = False) -> Iterator[Readiness]:
        """Keeps members out of an empty group while its state is altered or deleted."""
        if create and group_id not in self.host.groups:
            new = ShareGroup(group_id)
            self.host.write([new.epoch_record(new.epoch, new.topics_hash)])
        group = self.group(group_id)
        if group.members:
            raise KafkaError(ErrorCode.NON_EMPTY_GROUP, "Stop the group's members first.")
        _check_not_held(group)
        group.is_held = True
        try:
            yield group.readiness
        finally:
            group.is_held = False

    def _admit(self, request: ShareGroupHeartbeatRequest) -> ShareGroup:
        epoch = request.member_epoch
        if epoch == JOIN_EPOCH and request.group_id not in self.host.groups:
            return ShareGroup(request.group_id)
        group, most = self.group(request.group_id), self._environment.settings.group_share_max_size
        if len(group.members) >= most and request.member_id not in group.members:
            message = f"The group is full: group.share.max.size is {most}."
            raise KafkaError(ErrorCode.GROUP_MAX_SIZE_REACHED, message)
        if epoch == JOIN_EPOCH:
            _check_not_held(group)
            return group
        member = group.identify(request.member_id)
        if epoch not in (member.epoch, member.previous_epoch):
            message = f"The member is at epoch {member.epoch}, not {epoch}. It has to join again."
            raise KafkaError(ErrorCode.FENCED_MEMBER_EPOCH, message)
        return group

    def _remove(self, group: ShareGroup, member: Member) -> None:
        self._rebalancer.remove(group, member.member_id)
        self._deadlines.forget(member)


def _check_not_held(group: ShareGroup) -> None:
    if group.is_held:
        message = "The group's offsets are being changed. Try again."
        raise KafkaError(ErrorCode.COORDINATOR_LOAD_IN_PROGRESS, message)


def _updated(
    member: Member | None, request: ShareGroupHeartbeatRequest
) -> records.MemberMetadataValue:
    value = records.MemberMetadataValue() if member is None else copy.copy(member.metadata)
    if request.rack_id is not None:
        value.rack_id = request.rack_id
    if request.subscribed_topic_names is not None:
        value.subscribed_topic_names = sorted(set(request.subscribed_topic_names))
    return value


def _tend_to_idle(group: ShareGroup, response: ShareGroupHeartbeatResponse) -> None:
    """A member without partitions comes back as soon as it may get some, or learns why not."""
    readiness = group.readiness
    if readiness.error == ErrorCode.POLICY_VIOLATION:
        message = "There is no room for the group's state. Raise groups.max.bytes."
        raise KafkaError(readiness.error, message)
    if (readiness.is_asking and not readiness.error) or group.epoch > group.assignment_epoch:
        response.heartbeat_interval_ms = min(response.heartbeat_interval_ms, _SOON_MS)


def _assignment(member: Member) -> Assignment:
    return Assignment(
        topic_partitions=[
            TopicPartitions(topic_id=topic_id, partitions=indexes)
            for topic_id, indexes in by_topic(sorted(member.assigned)).items()
        ]
    )
