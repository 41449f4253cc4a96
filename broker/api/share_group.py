"""ShareGroupHeartbeat and ShareGroupDescribe."""

import contextlib
from collections.abc import AsyncIterator

from ottla.broker.api.dispatch import RequestContext, handles
from ottla.broker.api.needs import GROUP, TOPIC, Each, InHandler, Operation, Whole
from ottla.broker.coordinators.groups.classic.group import member_size
from ottla.broker.coordinators.groups.consumer.group import by_name
from ottla.broker.coordinators.groups.consumer.progress import JOIN_EPOCH, LEAVE_EPOCH
from ottla.broker.coordinators.groups.shard import GroupShard
from ottla.broker.coordinators.groups.share.group import Member, ShareGroup
from ottla.broker.coordinators.groups.share.kind import ShareKind
from ottla.broker.coordinators.groups.share.readiness import Readiness
from ottla.broker.coordinators.runtime.future import Future
from ottla.broker.coordinators.runtime.room import weigh
from ottla.broker.core import Broker
from ottla.broker.platform.limits import warn_of_limit
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages import share_group_describe as describe
from ottla.protocol.messages.share_group_describe import (
    ShareGroupDescribeRequest,
    ShareGroupDescribeResponse,
)
from ottla.protocol.messages.share_group_heartbeat import (
    ShareGroupHeartbeatRequest,
    ShareGroupHeartbeatResponse,
)

_LONGEST_MEMBER_ID = 36


@handles(
    ShareGroupHeartbeatRequest,
    needs=[Whole(Operation.READ, GROUP), InHandler(Operation.DESCRIBE, TOPIC)],
)
async def share_group_heartbeat(
    broker: Broker, context: RequestContext, request: ShareGroupHeartbeatRequest
) -> ShareGroupHeartbeatResponse:
    try:
        checked_member_id(request.member_id)
        for name in request.subscribed_topic_names or ():
            context.access.require(Operation.DESCRIBE, TOPIC, name)
        if problem := _problem(request):
            raise KafkaError(ErrorCode.INVALID_REQUEST, problem)
        return await _heartbeat(broker, context, request)
    except KafkaError as error:
        if error.code == ErrorCode.GROUP_MAX_SIZE_REACHED:
            limit = f"group.share.max.size is {broker.settings.group_share_max_size}"
            warn_of_limit(f"a member of the group {request.group_id[:100]!r}", limit)
        return ShareGroupHeartbeatResponse(error_code=error.code, error_message=error.message)


def checked_member_id(member_id: str | None) -> str:
    if not member_id or len(member_id) > _LONGEST_MEMBER_ID:
        message = f"A member id has from 1 to {_LONGEST_MEMBER_ID} characters."
        raise KafkaError(ErrorCode.INVALID_REQUEST, message)
    return member_id


def _problem(request: ShareGroupHeartbeatRequest) -> str | None:
    names = {
        "member id": request.member_id,
        "group id": request.group_id,
        "rack id": request.rack_id,
    }
    for label, name in names.items():
        if name is not None and not name.strip():
            return f"The {label} is empty."
    if request.member_epoch < LEAVE_EPOCH:
        return f"{request.member_epoch} is not a member epoch."
    if request.member_epoch == JOIN_EPOCH and not request.subscribed_topic_names:
        return "A member that joins has to give its topics."
    return None


async def _heartbeat(
    broker: Broker, context: RequestContext, request: ShareGroupHeartbeatRequest
) -> ShareGroupHeartbeatResponse:
    group_id = request.group_id
    if request.member_epoch == JOIN_EPOCH:
        await broker.groups.catch_up([group_id])  # Offsets under /consumers make it a classic one.
    shard = await broker.groups.shard_of(group_id)
    if size := _growth(shard, request, context.client_id):
        broker.groups.check_room(shard, group_id, "a member", size)
    response = shard.kinds.of(ShareKind).heartbeat(
        request,
        context.client_id,
        f"/{context.client_host}",
        broker.coordinators.share_states.initialize,
    )
    # Even a reply that wrote nothing may rest on another member's uncommitted step.
    await shard.journal.committed()
    return response


def _growth(shard: GroupShard, request: ShareGroupHeartbeatRequest, client_id: str) -> int:
    """Its partitions count only once they have been assigned."""
    group = shard.groups.get(request.group_id)
    member = group.members.get(request.member_id) if isinstance(group, ShareGroup) else None
    if member is None:
        return 0 if request.member_epoch else member_size([client_id], {}) + weigh(request)
    offered = {
        "client_id": client_id,
        "rack_id": request.rack_id,
        "subscribed_topic_names": request.subscribed_topic_names,
    }
    return sum(
        max(weigh(new) - weigh(getattr(member.metadata, name)), 0)
        for name, new in offered.items()
        if request.member_epoch != LEAVE_EPOCH and new
    )


@contextlib.asynccontextmanager
async def held_empty(broker: Broker, group_id: str, create: bool) -> AsyncIterator[Readiness]:
    """No member joins until the group's state has been changed. Raises KafkaError.

    The caller has the readiness forget a topic before deleting its state.
    """
    shard = await broker.groups.shard_of(group_id)
    if create and group_id not in shard.groups:
        broker.groups.check_room(shard, group_id, "offsets", 0)
    with shard.kinds.of(ShareKind).hold_empty(group_id, create) as readiness:
        # A state that is still being made would outlast its deletion.
        answered = Future[ErrorCode]()
        readiness.when_answered(answered)
        await answered.wait()
        await shard.journal.committed()
        yield readiness


async def delete_share_group(broker: Broker, shard: GroupShard, group_id: str) -> None:
    """Its state goes first, so that a failure leaves a group that can be deleted again."""
    async with held_empty(broker, group_id, create=False) as readiness:
        readiness.ready.clear()
        await broker.coordinators.share_states.delete_topics(group_id, None)
        shard.delete_group(group_id)


@handles(
    ShareGroupDescribeRequest,
    needs=[Each(Operation.DESCRIBE, GROUP, "group_ids"), InHandler(Operation.DESCRIBE, TOPIC)],
)
async def share_group_describe(
    broker: Broker, context: RequestContext, request: ShareGroupDescribeRequest
) -> ShareGroupDescribeResponse:
    response = ShareGroupDescribeResponse()
    for group_id in request.group_ids:
        try:
            if not group_id:
                raise KafkaError(ErrorCode.INVALID_GROUP_ID)
            shard = await broker.groups.shard_of(group_id)
            described = _described(broker, shard.kinds.of(ShareKind).group(group_id))
            for member in described.members:
                for topic in member.assignment.topic_partitions:
                    context.access.require(Operation.DESCRIBE, TOPIC, topic.topic_name)
            if request.include_authorized_operations:
                described.authorized_operations = context.access.operations(GROUP, group_id)
        except KafkaError as error:
            described = describe.DescribedGroup(
                group_id=group_id, error_code=error.code, error_message=error.message
            )
        response.groups.append(described)
    return response


def _described(broker: Broker, group: ShareGroup) -> describe.DescribedGroup:
    return describe.DescribedGroup(
        group_id=group.group_id,
        group_state=group.state.value,
        group_epoch=group.epoch,
        assignment_epoch=group.assignment_epoch,
        assignor_name=broker.settings.group_share_assignors[0],
        members=[_described_member(broker, member) for member in group.members.values()],
    )


def _described_member(broker: Broker, member: Member) -> describe.Member:
    topics = [
        describe.TopicPartitions(
            topic_id=broker.metadata.topics[name].topic_id, topic_name=name, partitions=indexes
        )
        for name, indexes in by_name(member.assigned, broker.metadata).items()
    ]
    return describe.Member(
        member_id=member.member_id,
        rack_id=member.metadata.rack_id,
        member_epoch=member.epoch,
        client_id=member.metadata.client_id,
        client_host=member.metadata.client_host,
        subscribed_topic_names=member.metadata.subscribed_topic_names,
        assignment=describe.Assignment(topic_partitions=topics),
    )
