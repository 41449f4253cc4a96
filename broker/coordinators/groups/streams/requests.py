"""What a heartbeat must look like, and what it says about its member."""

import copy

from ottla.broker.coordinators.groups.classic.group import member_size
from ottla.broker.coordinators.groups.consumer.progress import AWAY_EPOCH, JOIN_EPOCH
from ottla.broker.coordinators.groups.streams.group import Member, StreamsGroup
from ottla.broker.coordinators.groups.streams.progress import Progress, Tasks, task_set
from ottla.broker.coordinators.groups.streams.records import MemberMetadataValue
from ottla.broker.coordinators.groups.streams.topology import Plan, check_shape, in_order
from ottla.broker.coordinators.runtime.room import weigh
from ottla.controller.model.metadata import ClusterMetadata
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.streams_group_heartbeat import StreamsGroupHeartbeatRequest


def check_heartbeat(request: StreamsGroupHeartbeatRequest) -> None:
    if problem := _problem(request):
        raise KafkaError(ErrorCode.INVALID_REQUEST, problem)
    if request.topology is not None:
        check_shape(request.topology)


def _problem(request: StreamsGroupHeartbeatRequest) -> str | None:
    epoch, topology = request.member_epoch, request.topology
    if topology and any(part.source_topic_regex for part in topology.subtopologies):
        return "The streams protocol cannot subscribe to a pattern. Use group.protocol=classic."
    for name in ("member_id", "group_id", "instance_id", "rack_id"):
        if (text := getattr(request, name)) is not None and not text.strip():
            return f"The {name.replace('_', ' ')} is empty."
    tasks = request.active_tasks, request.standby_tasks, request.warmup_tasks
    if epoch < AWAY_EPOCH:
        return f"{epoch} is not a member epoch."
    if epoch == AWAY_EPOCH and request.instance_id is None:
        return "Only a member with an instance id can leave and keep its tasks."
    if (topology is not None) != (epoch == JOIN_EPOCH):
        return "A member gives its topology when it joins, and only then."
    if epoch == JOIN_EPOCH and request.rebalance_timeout_ms == -1:
        return "A member that joins has to give its rebalance timeout."
    if epoch == JOIN_EPOCH and tasks != ([], [], []):
        return "A member that joins has to give empty lists of tasks."
    if None in tasks and tasks != (None, None, None):
        return "A member gives its active, standby and warm-up tasks together or not at all."
    return None


def check_topology(group: StreamsGroup, request: StreamsGroupHeartbeatRequest) -> None:
    """A member with an older one may join, and is told that it is behind."""
    given = request.topology
    if given and given.epoch >= group.topology.epoch and in_order(given) != group.topology:
        raise KafkaError(
            ErrorCode.INVALID_REQUEST,
            "The group has another topology, which cannot be updated. Stop the application, and "
            "delete the group or run it once with group.protocol=classic, which keeps its offsets.",
        )


def owned_tasks(request: StreamsGroupHeartbeatRequest) -> Tasks | None:
    """No warm-up task is ever assigned. One that is claimed is a copy, as a standby is."""
    if request.active_tasks is None:
        return None
    copies = [*(request.standby_tasks or ()), *(request.warmup_tasks or ())]
    return Tasks(task_set(request.active_tasks), task_set(copies))


def check_claims(progress: Progress, epoch: int, owned: Tasks | None, plan: Plan) -> None:
    # The reply that raised its epoch may have been lost.
    has_missed_reply = (
        epoch == progress.previous_epoch and owned is not None and progress.assigned.covers(owned)
    )
    if epoch != progress.epoch and not has_missed_reply:
        message = f"The member is at epoch {progress.epoch}, not {epoch}. It has to join again."
        raise KafkaError(ErrorCode.FENCED_MEMBER_EPOCH, message)
    if owned is not None and not plan.obstacle:
        # What it was given may have gone with a topic that was made anew.
        for name, index in sorted(owned.both - progress.held):
            if not 0 <= index < plan.task_counts.get(name, 0):
                message = f"The topology has no task {name}_{index}."
                raise KafkaError(ErrorCode.INVALID_REQUEST, message)


def updated(
    member: Member | None, request: StreamsGroupHeartbeatRequest, client_id: str, client_host: str
) -> MemberMetadataValue:
    value = MemberMetadataValue() if member is None else copy.copy(member.metadata)
    value.client_id, value.client_host = client_id, client_host
    for name in ("instance_id", "rack_id", "process_id", "user_endpoint"):
        if (given := getattr(request, name)) is not None:
            setattr(value, name, given)
    if request.client_tags is not None:
        value.client_tags = sorted(request.client_tags, key=lambda tag: tag.key)
    if request.rebalance_timeout_ms != -1:
        value.rebalance_timeout_ms = request.rebalance_timeout_ms
    if request.topology is not None:
        value.topology_epoch, value.user_endpoint = request.topology.epoch, request.user_endpoint
    return value


def growth(
    group: object, request: StreamsGroupHeartbeatRequest, client_id: str, metadata: ClusterMetadata
) -> int:
    """About how many bytes the heartbeat adds."""
    member = group.members.get(request.member_id) if isinstance(group, StreamsGroup) else None
    if request.member_epoch < JOIN_EPOCH or (member is None and request.member_epoch):
        return 0
    if not isinstance(group, StreamsGroup):
        return member_size([client_id], {}) + weigh(request)
    size = max(group.unreserved_bytes(metadata), 0)
    if member is None:
        return size + member_size([client_id], {}) + weigh(request) - weigh(request.topology)
    value = updated(member, request, client_id, member.metadata.client_host)
    size += 0 if value == member.metadata else weigh(value) - weigh(member.metadata)
    for name in ("task_offsets", "task_end_offsets"):
        if (given := getattr(request, name)) is not None:
            size += weigh(given) - weigh(getattr(member, name))
    return size
