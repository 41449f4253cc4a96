"""The limits on a group's members, and on what they bring."""

from ottla.broker.coordinators.groups.classic.group import (
    ClassicGroup,
    assignments_size,
    member_size,
)
from ottla.broker.coordinators.groups.consumer.group import ConsumerGroup
from ottla.broker.coordinators.groups.shard import GroupShard
from ottla.broker.coordinators.runtime.room import weigh
from ottla.broker.core import Broker
from ottla.broker.platform.limits import over_limit, warn_of_limit
from ottla.controller.model.metadata import OFFSETS_TOPIC
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.consumer_group_heartbeat import ConsumerGroupHeartbeatRequest
from ottla.protocol.messages.join_group import JoinGroupRequest
from ottla.protocol.messages.sync_group import SyncGroupRequest

# As in Kafka, a small group hands out more ids than it will take members.
_LEAST_PENDING_IDS = 1000
_CHANGEABLE = "rack_id", "instance_id", "subscribed_topic_names", "subscribed_topic_regex"


def check_newcomer_room(broker: Broker, shard: GroupShard, group_id: str) -> None:
    group = shard.groups.get(group_id)
    most = max(broker.settings.group_max_size, _LEAST_PENDING_IDS)
    if isinstance(group, ClassicGroup) and len(group.pending_member_ids) >= most:
        warn_of_full_group(broker, shard, group_id)
        raise KafkaError(ErrorCode.GROUP_MAX_SIZE_REACHED)


def check_room_to_join(
    broker: Broker, shard: GroupShard, request: JoinGroupRequest, client_id: str
) -> None:
    group, member_id = shard.groups.get(request.group_id), request.member_id
    if group is None and member_id:
        return  # It is told that it is unknown.
    protocols = {each.name: each.metadata for each in reversed(request.protocols)}
    names = [member_id or client_id, request.group_instance_id, client_id, request.protocol_type]
    size = member_size(names, protocols)
    if isinstance(group, ClassicGroup | ConsumerGroup) and (member := group.members.get(member_id)):
        size -= member_size(names, member.protocols)
    broker.groups.check_room(shard, request.group_id, "a member", size)


def check_room_to_assign(broker: Broker, shard: GroupShard, request: SyncGroupRequest) -> None:
    group = shard.groups.get(request.group_id)
    if isinstance(group, ClassicGroup) and request.member_id == group.leader_id:
        size = assignments_size(each.assignment for each in request.assignments)
        broker.groups.check_room(
            shard, request.group_id, "an assignment", size - group.assigned_size
        )


def growth_by_heartbeat(
    group: ConsumerGroup | None, request: ConsumerGroupHeartbeatRequest, client_id: str
) -> int:
    """Its partitions count only once they have been assigned."""
    member = group.members.get(request.member_id) if group else None
    if member is None:
        return 0 if request.member_epoch else member_size([client_id], {}) + weigh(request)
    offered = {"client_id": client_id} | {name: getattr(request, name) for name in _CHANGEABLE}
    return sum(
        weigh(new)
        for name, new in offered.items()
        if request.member_epoch >= 0 and new and new != getattr(member.metadata, name)
    )


def check_member_size(request: JoinGroupRequest, max_message_bytes: int) -> None:
    """A member is held in memory until its group is written, which this one never could be."""
    size = sum(len(each.name) + len(each.metadata) for each in request.protocols)
    # Only one protocol is written, and consumers commonly offer two.
    if size > 2 * max_message_bytes:
        what, name = f"a member with {size} bytes", f"max.message.bytes of {OFFSETS_TOPIC}"
        raise over_limit(what, name, max_message_bytes, ErrorCode.UNKNOWN_SERVER_ERROR)


def warn_of_full_group(broker: Broker, shard: GroupShard, group_id: str) -> None:
    name = "group.consumer.max.size" if shard.consumer_group(group_id) else "group.max.size"
    limit = f"{name} is {broker.settings.value_of(name)}"
    warn_of_limit(f"a member of the group {group_id[:100]!r}", limit)
