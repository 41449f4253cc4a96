"""StreamsGroupHeartbeat, by which a member joins, learns its tasks, and leaves."""

from collections.abc import Iterator

from ottla.broker.coordinators.groups.classic.group import ClassicGroup, GroupState
from ottla.broker.coordinators.groups.consumer.membership import Deadlines
from ottla.broker.coordinators.groups.consumer.progress import AWAY_EPOCH, JOIN_EPOCH, MemberState
from ottla.broker.coordinators.groups.kinds import Host, Kind
from ottla.broker.coordinators.groups.records import Record
from ottla.broker.coordinators.groups.streams import records, requests
from ottla.broker.coordinators.groups.streams.describing import endpoints_of
from ottla.broker.coordinators.groups.streams.group import Member, StreamsGroup
from ottla.broker.coordinators.groups.streams.progress import task_ids
from ottla.broker.coordinators.groups.streams.rebalancer import Rebalancer
from ottla.broker.coordinators.groups.streams.topology import StatusCode, some_of
from ottla.broker.settings import GroupSettings
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.streams_group_heartbeat import (
    Status,
    StreamsGroupHeartbeatRequest,
    StreamsGroupHeartbeatResponse,
    Topology,
)

_FIRST_VERSION_WITH_TAGS_STATUS = 1


class StreamsKind(Kind):
    """A method that writes raises KafkaError if it cannot."""

    GROUP = StreamsGroup
    GROUP_KEY = records.MetadataKey
    RECORDS = records.TYPES

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._environment = environment = host.environment
        self._timers = environment.timers
        self._deadlines = Deadlines(environment.timers, self._remove)
        self._rebalancer = Rebalancer(host)

    def resume(self, group: StreamsGroup) -> None:
        # Members hold numbers from the last coordinator, which must not pass for this one's.
        group.endpoints_epoch = self._environment.clock.wall_ms() % (1 << 30)
        settings = self._environment.group_settings(group.group_id)
        for member in group.members.values():
            self._watch(group, member, settings)
        group.reserve_for_tasks(self._environment.metadata)

    def existing(self, group_id: str) -> StreamsGroup:
        group = self.host.groups.get(group_id)
        if not isinstance(group, StreamsGroup):
            reason = "not found" if group is None else "is not a streams group"
            raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND, f"Group {group_id} {reason}.")
        return group

    def heartbeat(
        self, request: StreamsGroupHeartbeatRequest, version: int, client_id: str, client_host: str
    ) -> StreamsGroupHeartbeatResponse:
        """For a request that has passed `check_heartbeat`."""
        if request.member_epoch < JOIN_EPOCH:
            return self._leave(request)
        settings = self._environment.group_settings(request.group_id)
        owned = requests.owned_tasks(request)
        if request.topology is not None:
            group, batch = self._admit(request, request.topology, settings)
        else:
            group, batch = self.existing(request.group_id), []
            progress = group.identify(request.member_id, request.instance_id).progress
            _, plan = group.survey(self._environment.metadata)
            requests.check_claims(progress, request.member_epoch, owned, plan)
        was_empty, member_id = not group.members, request.member_id
        value = requests.updated(group.members.get(member_id), request, client_id, client_host)
        if batch := batch + self._rebalancer.revision(group, member_id, value, settings):
            self.host.write(batch)
        group = self.existing(request.group_id)
        member = group.members[member_id]
        self._deadlines.renew_session(group, member, settings.streams_session_timeout_ms)
        group.note_offsets(member, request.task_offsets, request.task_end_offsets)
        group.reserve_for_tasks(self._environment.metadata)
        if request.shutdown_application:
            group.shutdown_requester = group.shutdown_requester or member_id
        if was_empty and (delay_ms := settings.streams_initial_rebalance_delay_ms):
            self._timers.schedule(group, delay_ms, lambda: None)

        delay = self._assign(group, settings)
        before = member.progress
        self._rebalancer.reconcile(group, member, owned)
        if member.progress is not before:
            self._deadlines.end_rebalance(member)
        self._watch(group, member, settings)

        response = StreamsGroupHeartbeatResponse(
            member_id=member_id,
            member_epoch=member.progress.epoch,
            heartbeat_interval_ms=settings.streams_heartbeat_interval_ms,
            task_offset_interval_ms=settings.streams_task_offset_interval_ms,
            acceptable_recovery_lag=settings.streams_acceptable_recovery_lag,
            status=list(self._statuses(group, member, delay, settings, version)),
            endpoint_information_epoch=group.endpoints_epoch,
        )
        assigned = member.progress.assigned
        may_have_missed_it = request.member_epoch != before.epoch or owned not in (None, assigned)
        if request.member_epoch == JOIN_EPOCH or assigned != before.assigned or may_have_missed_it:
            response.active_tasks = task_ids(assigned.active)
            response.standby_tasks, response.warmup_tasks = task_ids(assigned.standby), []
        # One that joins may have its number from an earlier group of this name.
        known_epoch = request.endpoint_information_epoch if request.member_epoch else 0
        if known_epoch != group.endpoints_epoch:
            response.partitions_by_user_endpoint = endpoints_of(group, self._environment.metadata)
        return response

    def _admit(
        self, request: StreamsGroupHeartbeatRequest, topology: Topology, settings: GroupSettings
    ) -> tuple[StreamsGroup, list[Record]]:
        """A new group is a draft, and comes with the records that begin it."""
        found = self.host.groups.get(request.group_id)
        if isinstance(found, ClassicGroup) and found.state is not GroupState.EMPTY:
            message = f"Group {found.group_id} has classic members. Stop them first."
            raise KafkaError(ErrorCode.GROUP_ID_NOT_FOUND, message)
        if found is None or isinstance(found, ClassicGroup):
            draft = StreamsGroup(request.group_id)
            draft.adopt(topology)
            value = records.TopologyValue(
                epoch=topology.epoch, subtopologies=draft.topology.subtopologies
            )
            record = records.TopologyKey(group_id=request.group_id), value
            return draft, [*(found.tombstones() if found else ()), record]

        group, member_id = self.existing(request.group_id), request.member_id
        holder = group.static_members.get(request.instance_id or "")
        max_size = self._environment.settings.group_streams_max_size
        if not holder and member_id not in group.members and len(group.members) >= max_size:
            message = f"The group is full: group.streams.max.size is {max_size}."
            raise KafkaError(ErrorCode.GROUP_MAX_SIZE_REACHED, message)
        is_successor = holder is not None and holder.member_id != member_id
        if holder and is_successor and holder.progress.epoch != AWAY_EPOCH:
            message = f"The instance id {request.instance_id} is in use by {holder.member_id}."
            raise KafkaError(ErrorCode.UNRELEASED_INSTANCE_ID, message)
        if is_successor and member_id in group.members:
            message = f"The member {member_id} cannot take over another member's instance id."
            raise KafkaError(ErrorCode.INVALID_REQUEST, message)
        requests.check_topology(group, request)
        if holder and is_successor:
            self._rebalancer.rename(group, holder, member_id)
            self._deadlines.forget(holder)
            self._watch(group, group.members[member_id], settings)
        return group, []

    def _assign(self, group: StreamsGroup, settings: GroupSettings) -> str | None:
        """Returns what holds new targets back, if anything does."""
        if self._timers.is_scheduled(group):
            return "streams.initial.rebalance.delay.ms"
        return self._rebalancer.assign(group, settings)

    def _statuses(
        self,
        group: StreamsGroup,
        member: Member,
        delay: str | None,
        settings: GroupSettings,
        version: int,
    ) -> Iterator[Status]:
        if (epoch := member.metadata.topology_epoch) < group.topology.epoch:
            detail = f"The member has topology epoch {epoch}, and the group {group.topology.epoch}."
            yield StatusCode.STALE_TOPOLOGY.because(detail)
        if delay:
            yield StatusCode.ASSIGNMENT_DELAYED.because(f"The assignment waits for {delay}.")
        if obstacle := group.survey(self._environment.metadata)[1].obstacle:
            yield Status(status_code=obstacle.status_code, status_detail=obstacle.status_detail)
        if group.shutdown_requester:
            detail = f"The member {group.shutdown_requester} failed, and asked all to shut down."
            yield StatusCode.SHUTDOWN_APPLICATION.because(detail)
        tags = {tag.key for tag in member.metadata.client_tags}
        lacking = set(settings.streams_rack_aware_assignment_tags) - tags
        if lacking and version >= _FIRST_VERSION_WITH_TAGS_STATUS:
            detail = f"Standbys are placed by client tags. Set client.tag.* for {some_of(lacking)}."
            yield StatusCode.MISSING_CLIENT_TAGS.because(detail)

    def _watch(self, group: StreamsGroup, member: Member, settings: GroupSettings) -> None:
        self._deadlines.renew_session(group, member, settings.streams_session_timeout_ms)
        if member.progress.state is MemberState.UNREVOKED_PARTITIONS:
            self._deadlines.start_rebalance(group, member, member.metadata.rebalance_timeout_ms)

    def _leave(self, request: StreamsGroupHeartbeatRequest) -> StreamsGroupHeartbeatResponse:
        group = self.existing(request.group_id)
        if request.shutdown_application:  # A thread that failed may have been dropped already.
            group.shutdown_requester = group.shutdown_requester or request.member_id
            _end_shutdown_if_done(group)
        member = group.identify(request.member_id, request.instance_id)
        if request.member_epoch == AWAY_EPOCH:
            self._rebalancer.set_away(group, member)
            self._deadlines.end_rebalance(member)
            _end_shutdown_if_done(group)
        else:
            self._remove(group, member)
        return StreamsGroupHeartbeatResponse(
            member_id=request.member_id, member_epoch=request.member_epoch
        )

    def _remove(self, group: StreamsGroup, member: Member) -> None:
        self._rebalancer.remove(group, member)
        self._deadlines.forget(member)
        _end_shutdown_if_done(group)
        if not group.members:
            self._timers.cancel(group)
            group.reserve_for_tasks(self._environment.metadata)


def _end_shutdown_if_done(group: StreamsGroup) -> None:
    """Static members that are away do not count, or their successors would be shut down too."""
    if all(member.progress.epoch == AWAY_EPOCH for member in group.members.values()):
        group.shutdown_requester = None
