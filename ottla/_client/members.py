"""Who is in a group. Each kind of group has its own request for that."""

from typing import Any, NamedTuple

from ottla._client.client import TopicPartition
from ottla._client.connection import Connection
from ottla._client.errors import check
from ottla.protocol import codec
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.consumer_group_describe import ConsumerGroupDescribeRequest
from ottla.protocol.messages.consumer_protocol import ConsumerProtocolAssignment
from ottla.protocol.messages.describe_groups import DescribeGroupsRequest
from ottla.protocol.messages.share_group_describe import ShareGroupDescribeRequest
from ottla.protocol.messages.streams_group_describe import StreamsGroupDescribeRequest
from ottla.protocol.schema import Request

DEAD = "Dead"
SHARE, STREAMS = "share", "streams"

_OF_ANOTHER_KIND = (
    ErrorCode.GROUP_ID_NOT_FOUND,
    ErrorCode.INVALID_GROUP_ID,
    ErrorCode.UNSUPPORTED_VERSION,
)


class Tasks(NamedTuple):
    """Named as Kafka Streams names them, such as 0_3."""

    active: list[str]
    standby: list[str]
    warmup: list[str]


class Member(NamedTuple):
    member_id: str
    instance_id: str | None
    client_id: str
    host: str
    assignment: list[TopicPartition]
    tasks: Tasks | None = None
    """Only in a Streams group."""


class Membership(NamedTuple):
    state: str
    protocol: str
    members: list[Member]


def describe(connection: Connection, group: str) -> Membership:
    """Asks the group's coordinator. A group that does not exist is DEAD."""
    found = _consumers(connection, group) or _classic(connection, group)
    if found.state != DEAD:
        return found
    return _share(connection, group) or _streams(connection, group) or found


def _described(connection: Connection, group: str, request: Request) -> Any:
    """None unless the group is of the kind that this request is for."""
    if connection.version_of(type(request)) is None:
        return None
    [found] = connection.call(request).groups
    if found.error_code in _OF_ANOTHER_KIND:
        return None
    check(found, f"Cannot describe group {group!r}")
    return found


def _consumers(connection: Connection, group: str) -> Membership | None:
    if not (
        found := _described(connection, group, ConsumerGroupDescribeRequest(group_ids=[group]))
    ):
        return None
    members = [_member(each, each.instance_id, _assigned(each)) for each in found.members]
    return Membership(found.group_state, "consumer", members)


def _share(connection: Connection, group: str) -> Membership | None:
    if not (found := _described(connection, group, ShareGroupDescribeRequest(group_ids=[group]))):
        return None
    members = [_member(each, None, _assigned(each)) for each in found.members]
    return Membership(found.group_state, SHARE, members)


def _streams(connection: Connection, group: str) -> Membership | None:
    if not (found := _described(connection, group, StreamsGroupDescribeRequest(group_ids=[group]))):
        return None
    sources = {
        each.subtopology_id: each.source_topics + [t.name for t in each.repartition_source_topics]
        for each in (found.topology and found.topology.subtopologies) or ()
    }
    members = []
    for each in found.members:
        own = each.assignment
        read = [
            (topic, tasks.partitions)
            for tasks in own.active_tasks
            for topic in sources.get(tasks.subtopology_id, ())
        ]
        named = Tasks(*map(_task_names, (own.active_tasks, own.standby_tasks, own.warmup_tasks)))
        members.append(_member(each, each.instance_id, read)._replace(tasks=named))
    return Membership(found.group_state, STREAMS, members)


def _task_names(tasks: list[Any]) -> list[str]:
    found = sorted((each.subtopology_id, index) for each in tasks for index in each.partitions)
    return [f"{subtopology}_{index}" for subtopology, index in found]


def _classic(connection: Connection, group: str) -> Membership:
    [found] = connection.call(DescribeGroupsRequest(groups=[group])).groups
    check(found, f"Cannot describe group {group!r}")
    is_consumers = found.protocol_type == "consumer"
    members = [
        _member(each, each.group_instance_id, _assigned_by_leader(each) if is_consumers else [])
        for each in found.members
    ]
    protocol = "classic" if is_consumers or not found.protocol_type else found.protocol_type
    return Membership(found.group_state, protocol, members)


def _assigned(member: Any) -> list[tuple[str, list[int]]]:
    return [(each.topic_name, each.partitions) for each in member.assignment.topic_partitions]


def _assigned_by_leader(member: Any) -> list[tuple[str, list[int]]]:
    try:
        assignment = codec.decode(ConsumerProtocolAssignment, 0, member.member_assignment[2:])
    except codec.MalformedError:
        return []  # As during a rebalance.
    return [(each.topic, each.partitions) for each in assignment.assigned_partitions]


def _member(member: Any, instance_id: str | None, topics: list[tuple[str, list[int]]]) -> Member:
    owned = sorted(TopicPartition(topic, index) for topic, indexes in topics for index in indexes)
    host = member.client_host.removeprefix("/")
    return Member(member.member_id, instance_id, member.client_id, host, owned)
