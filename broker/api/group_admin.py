"""DescribeGroups, ListGroups, DeleteGroups and OffsetDelete."""

from ottla.broker.api.dispatch import RequestContext, handles
from ottla.broker.api.needs import CLUSTER, GROUP, TOPIC, Each, InHandler, Operation, Whole
from ottla.broker.coordinators.groups.classic import consumer_protocol
from ottla.broker.coordinators.groups.classic.group import ClassicGroup, GroupState
from ottla.broker.coordinators.groups.zookeeper import self_managed
from ottla.broker.coordinators.partitions import by_topic
from ottla.broker.core import Broker
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.delete_groups import (
    DeletableGroupResult,
    DeleteGroupsRequest,
    DeleteGroupsResponse,
)
from ottla.protocol.messages.describe_groups import (
    DescribedGroup,
    DescribedGroupMember,
    DescribeGroupsRequest,
    DescribeGroupsResponse,
)
from ottla.protocol.messages.list_groups import ListedGroup, ListGroupsRequest, ListGroupsResponse
from ottla.protocol.messages.offset_delete import (
    OffsetDeleteRequest,
    OffsetDeleteResponse,
    OffsetDeleteResponsePartition,
    OffsetDeleteResponseTopic,
)

_ZOOKEEPER_PROTOCOL = "zookeeper"
_FIRST_VERSION_WITH_NOT_FOUND = 6


@handles(DescribeGroupsRequest, needs=[Each(Operation.DESCRIBE, GROUP, "groups")])
async def describe_groups(
    broker: Broker, context: RequestContext, request: DescribeGroupsRequest
) -> DescribeGroupsResponse:
    await broker.groups.catch_up(request.groups)
    registered = await self_managed.members(
        broker.store, broker.groups.without_members(request.groups)
    )
    response = DescribeGroupsResponse()
    for group_id in request.groups:
        try:
            group = (await broker.groups.shard_of(group_id)).groups.get(group_id)
        except KafkaError as error:
            response.groups.append(DescribedGroup(group_id=group_id, error_code=error.code))
            continue
        if group_id in registered:
            described = _described_from_store(group_id, registered[group_id])
        elif group is None:
            described = _not_found(group_id, context.version, "not found")
        elif not isinstance(group, ClassicGroup):
            described = _not_found(group_id, context.version, "is not a classic group")
        else:
            described = _described(group)
        if request.include_authorized_operations and not described.error_code:
            described.authorized_operations = context.access.operations(GROUP, group_id)
        response.groups.append(described)
    return response


def _not_found(group_id: str, version: int, reason: str) -> DescribedGroup:
    described = DescribedGroup(group_id=group_id, group_state="Dead")
    if version >= _FIRST_VERSION_WITH_NOT_FOUND:
        described.error_code = ErrorCode.GROUP_ID_NOT_FOUND
        described.error_message = f"Group {group_id} {reason}."
    return described


def _described(group: ClassicGroup) -> DescribedGroup:
    is_stable = group.state is GroupState.STABLE
    return DescribedGroup(
        group_id=group.group_id,
        group_state=group.state.value,
        protocol_type=group.protocol_type,
        protocol_data=(group.protocol_name or "") if is_stable else "",
        members=[
            DescribedGroupMember(
                member_id=member.member_id,
                group_instance_id=member.group_instance_id,
                client_id=member.client_id,
                client_host=member.client_host,
                member_metadata=group.metadata_of(member) if is_stable else b"",
                member_assignment=member.assignment,
            )
            for member in group.members.values()
        ],
    )


def _described_from_store(group_id: str, members: list[self_managed.Member]) -> DescribedGroup:
    return DescribedGroup(
        group_id=group_id,
        group_state=GroupState.STABLE.value,
        protocol_type=consumer_protocol.CONSUMER_PROTOCOL_TYPE,
        protocol_data=_ZOOKEEPER_PROTOCOL,
        members=[
            DescribedGroupMember(
                member_id=member.member_id,
                client_id=member.member_id,
                member_metadata=consumer_protocol.write_subscription(sorted(member.topics)),
                member_assignment=consumer_protocol.write_assignment(
                    by_topic(sorted(member.partitions)), b""
                ),
            )
            for member in members
        ],
    )


@handles(ListGroupsRequest, needs=[InHandler(Operation.DESCRIBE, GROUP)])
async def list_groups(
    broker: Broker, context: RequestContext, request: ListGroupsRequest
) -> ListGroupsResponse:
    try:
        in_store = await self_managed.group_ids(broker.store)
        if in_store:
            await broker.groups.ensure_topic()  # So that each of them has a coordinator.
        await broker.groups.all_shards()
        await broker.groups.mirror.discover()
        registered = await self_managed.with_members(
            broker.store, broker.groups.without_members(in_store)
        )
        shards = await broker.groups.all_shards()
    except KafkaError as error:
        return ListGroupsResponse(error_code=error.code)
    states = {state.strip().lower() for state in request.states_filter}
    types = {group_type.lower() for group_type in request.types_filter}
    found = {
        group.group_id: (group.protocol_type, group.state, group.TYPE)
        for shard in shards
        for group in shard.groups.values()
    }
    for group_id in registered:
        protocol_type = consumer_protocol.CONSUMER_PROTOCOL_TYPE
        found[group_id] = protocol_type, GroupState.STABLE, ClassicGroup.TYPE
    if not context.access.allows(Operation.DESCRIBE, CLUSTER):
        found = {g: found[g] for g in found if context.access.allows(Operation.DESCRIBE, GROUP, g)}
    return ListGroupsResponse(
        groups=[
            ListedGroup(
                group_id=group_id,
                protocol_type=protocol_type,
                group_state=state.value,
                group_type=group_type,
            )
            for group_id, (protocol_type, state, group_type) in found.items()
            if (not states or state.value.lower() in states) and (not types or group_type in types)
        ]
    )


@handles(DeleteGroupsRequest, needs=[Each(Operation.DELETE, GROUP, "groups_names")])
async def delete_groups(
    broker: Broker, context: RequestContext, request: DeleteGroupsRequest
) -> DeleteGroupsResponse:
    await broker.groups.catch_up(request.groups_names)
    registered = await self_managed.with_members(
        broker.store, broker.groups.without_members(request.groups_names)
    )
    results = [DeletableGroupResult(group_id=each) for each in dict.fromkeys(request.groups_names)]
    # All are written before any is awaited, so that their commits overlap.
    written = []
    for result in results:
        try:
            shard = await broker.groups.shard_of(result.group_id)
            if result.group_id in registered:
                raise KafkaError(ErrorCode.NON_EMPTY_GROUP)
            if shard.takes_offsets(result.group_id):
                shard.delete_group(result.group_id)
            else:
                from ottla.broker.api.share_group import delete_share_group

                await delete_share_group(broker, shard, result.group_id)
            written.append((result, shard))
        except KafkaError as error:
            result.error_code = error.code
    for result, shard in written:
        try:
            await shard.journal.committed()
        except KafkaError as error:
            result.error_code = error.code
    return DeleteGroupsResponse(results=results)


@handles(
    OffsetDeleteRequest,
    needs=[Whole(Operation.DELETE, GROUP), Each(Operation.READ, TOPIC, "topics")],
)
async def offset_delete(
    broker: Broker, context: RequestContext, request: OffsetDeleteRequest
) -> OffsetDeleteResponse:
    if not request.group_id:
        return OffsetDeleteResponse(error_code=ErrorCode.INVALID_GROUP_ID)
    await broker.groups.catch_up([request.group_id])
    asked = [(t.name, p.partition_index) for t in request.topics for p in t.partitions]
    known = {each for each in asked if broker.metadata.partition(*each) is not None}
    try:
        shard = await broker.groups.shard_of(request.group_id)
        topics_in_use = shard.delete_offsets(request.group_id, sorted(known))
        await shard.journal.committed()
    except KafkaError as error:
        return OffsetDeleteResponse(error_code=error.code)
    response = OffsetDeleteResponse()
    for topic in request.topics:
        answer = OffsetDeleteResponseTopic(name=topic.name)
        response.topics.append(answer)
        for partition in topic.partitions:
            result = OffsetDeleteResponsePartition(partition_index=partition.partition_index)
            answer.partitions.append(result)
            if (topic.name, partition.partition_index) not in known:
                result.error_code = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
            elif topic.name in topics_in_use:
                result.error_code = ErrorCode.GROUP_SUBSCRIBED_TO_TOPIC
    return response
