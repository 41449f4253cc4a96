"""StreamsGroupHeartbeat, StreamsGroupDescribe and StreamsGroupTopologyDescriptionUpdate."""

import trio

from ottla.broker.api.create_topics import create_topics
from ottla.broker.api.dispatch import RequestContext, handles
from ottla.broker.api.needs import CLUSTER, GROUP, TOPIC, Each, InHandler, Operation, Whole
from ottla.broker.api.topic_rules import name_fault
from ottla.broker.coordinators.groups.consumer.progress import JOIN_EPOCH, LEAVE_EPOCH
from ottla.broker.coordinators.groups.streams import requests, topology
from ottla.broker.coordinators.groups.streams.describing import describe
from ottla.broker.coordinators.groups.streams.group import StreamsGroup
from ottla.broker.coordinators.groups.streams.kind import StreamsKind
from ottla.broker.coordinators.runtime.room import weigh
from ottla.broker.core import Broker
from ottla.controller.model.metadata import INTERNAL_TOPICS
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.create_topics import (
    CreatableTopic,
    CreatableTopicConfig,
    CreateTopicsRequest,
)
from ottla.protocol.messages.streams_group_describe import (
    DescribedGroup,
    StreamsGroupDescribeRequest,
    StreamsGroupDescribeResponse,
)
from ottla.protocol.messages.streams_group_heartbeat import (
    StreamsGroupHeartbeatRequest,
    StreamsGroupHeartbeatResponse,
    Topology,
)
from ottla.protocol.messages.streams_group_topology_description_update import (
    StreamsGroupTopologyDescriptionUpdateRequest,
    StreamsGroupTopologyDescriptionUpdateResponse,
    TopologyDescription,
)

_FIRST_VERSION_WITH_DESCRIPTIONS = 1
_ASK_FOR_DESCRIPTION_EVERY_S = 30
_NOT_STORED, _AVAILABLE = 1, 3
_SOURCE, _PROCESSOR, _SINK = 1, 2, 3


@handles(
    StreamsGroupHeartbeatRequest,
    needs=[
        Whole(Operation.READ, GROUP),
        InHandler(Operation.DESCRIBE, TOPIC),
        InHandler(Operation.CREATE, TOPIC),
    ],
)
async def streams_group_heartbeat(
    broker: Broker, context: RequestContext, request: StreamsGroupHeartbeatRequest
) -> StreamsGroupHeartbeatResponse:
    try:
        if request.topology is not None:
            _check_topics(context, request.topology)
        requests.check_heartbeat(request)
        return await _heartbeat(broker, context, request)
    except KafkaError as error:
        return StreamsGroupHeartbeatResponse(error_code=error.code, error_message=error.message)


def _check_topics(context: RequestContext, given: Topology) -> None:
    topology.check_size(given)
    names = dict.fromkeys(topology.topic_names(given))
    for name in names:
        if name in INTERNAL_TOPICS:
            raise topology.invalid(f"A topology cannot use the broker's own topic {name}.")
        if fault := name_fault(name):
            raise topology.invalid(f"A topic's name is invalid: {fault}.")
    for name in names:
        context.access.require(Operation.DESCRIBE, TOPIC, name)


async def _heartbeat(
    broker: Broker, context: RequestContext, request: StreamsGroupHeartbeatRequest
) -> StreamsGroupHeartbeatResponse:
    group_id, epoch = request.group_id, request.member_epoch
    if epoch == JOIN_EPOCH:
        await broker.groups.catch_up([group_id])
    shard = await broker.groups.shard_of(group_id)
    if epoch == LEAVE_EPOCH and shard.member_count(group_id) == 1:
        await broker.groups.mirror.catch_up([group_id])  # As before the last LeaveGroup.
        shard = await broker.groups.shard_of(group_id)
    size = requests.growth(shard.groups.get(group_id), request, context.client_id, broker.metadata)
    if size > 0:
        broker.groups.check_room(shard, group_id, "a member", size)
    kind = shard.kinds.of(StreamsKind)
    host = f"/{context.client_host}"
    response = kind.heartbeat(request, context.version, context.client_id, host)
    group = kind.existing(group_id)
    # Even a reply that wrote nothing may rest on another member's uncommitted step.
    await shard.journal.committed()
    statuses = {status.status_code: status for status in response.status or ()}
    if missing := statuses.get(topology.StatusCode.MISSING_INTERNAL_TOPICS):
        interval_ms = response.heartbeat_interval_ms
        if failure := await _create_internal_topics(broker, context, group, interval_ms):
            missing.status_detail += f"; {failure}."
    is_current = epoch >= JOIN_EPOCH and topology.StatusCode.STALE_TOPOLOGY not in statuses
    if is_current and context.version >= _FIRST_VERSION_WITH_DESCRIPTIONS:
        response.topology_description_required = _ask_for_description(broker, group)
    return response


async def _create_internal_topics(
    broker: Broker, context: RequestContext, group: StreamsGroup, interval_ms: int
) -> str:
    """With the member's own rights. Returns what is in the way, if anything."""
    _, plan = group.survey(broker.metadata)
    if not context.access.allows(Operation.CREATE, CLUSTER):
        names = [topic.name for topic in plan.missing]
        if denied := [n for n in names if not context.access.grants(Operation.CREATE, TOPIC, n)]:
            return f"Unauthorized to CREATE on topics {topology.some_of(denied)}"
    if trio.current_time() >= group.creation_due_at_s:
        group.creation_due_at_s = trio.current_time() + 2 * interval_ms / 1000
        topics = [
            CreatableTopic(
                name=topic.name,
                num_partitions=plan.partition_counts[topic.name],
                replication_factor=topic.replication_factor or -1,
                configs=[
                    CreatableTopicConfig(name=c.key, value=c.value) for c in topic.topic_configs
                ],
            )
            for topic in plan.missing
        ]
        # The heartbeat is not held up for longer. A creation that times out goes on.
        asked = CreateTopicsRequest(topics=topics, timeout_ms=interval_ms)
        passing = ErrorCode.NONE, ErrorCode.TOPIC_ALREADY_EXISTS, ErrorCode.REQUEST_TIMED_OUT
        failures = [
            f"{result.name} ({result.error_message})"
            for result in (await create_topics(broker, context, asked)).topics
            if result.error_code not in passing
        ]
        group.creation_failure = topology.some_of(failures)
    return group.creation_failure and f"Creation failed: {group.creation_failure}"


def _ask_for_description(broker: Broker, group: StreamsGroup) -> bool:
    is_wanted = broker.settings.group_streams_topology_description_plugin_class
    if not is_wanted or group.description or trio.current_time() < group.description_due_at_s:
        return False
    group.description_due_at_s = trio.current_time() + _ASK_FOR_DESCRIPTION_EVERY_S
    return True


@handles(StreamsGroupTopologyDescriptionUpdateRequest, needs=[Whole(Operation.READ, GROUP)])
async def streams_group_topology_description_update(
    broker: Broker, context: RequestContext, request: StreamsGroupTopologyDescriptionUpdateRequest
) -> StreamsGroupTopologyDescriptionUpdateResponse:
    try:
        await _keep_description(broker, request)
    except KafkaError as error:
        return StreamsGroupTopologyDescriptionUpdateResponse(
            error_code=error.code, error_message=error.message
        )
    return StreamsGroupTopologyDescriptionUpdateResponse()


async def _keep_description(
    broker: Broker, request: StreamsGroupTopologyDescriptionUpdateRequest
) -> None:
    if not broker.settings.group_streams_topology_description_plugin_class:
        message = "The broker has no group.streams.topology.description.plugin.class."
        raise KafkaError(ErrorCode.UNSUPPORTED_VERSION, message)
    if not (request.group_id.strip() and request.member_id.strip()):
        raise KafkaError(ErrorCode.INVALID_REQUEST, "The group id or the member id is empty.")
    shard = await broker.groups.shard_of(request.group_id)
    group = shard.kinds.of(StreamsKind).existing(request.group_id)
    group.identify(request.member_id)
    if request.topology_epoch != group.topology.epoch:
        message = f"The group's topology has epoch {group.topology.epoch}."
        raise KafkaError(ErrorCode.INVALID_REQUEST, message)
    if not _has_known_nodes(request.topology_description):
        raise KafkaError(ErrorCode.INVALID_REQUEST, "A node of the description has a wrong type.")
    size = weigh(request.topology_description) - weigh(group.description)
    broker.groups.check_room(shard, request.group_id, "a topology's description", size)
    group.note_description(request.topology_description)


def _has_known_nodes(description: TopologyDescription) -> bool:
    types = {node.node_type for part in description.subtopologies for node in part.nodes}
    return types <= {_SOURCE, _PROCESSOR, _SINK} and all(
        (store.source.node_type, store.processor.node_type) == (_SOURCE, _PROCESSOR)
        for store in description.global_stores
    )


@handles(
    StreamsGroupDescribeRequest,
    needs=[Each(Operation.DESCRIBE, GROUP, "group_ids"), InHandler(Operation.DESCRIBE, TOPIC)],
)
async def streams_group_describe(
    broker: Broker, context: RequestContext, request: StreamsGroupDescribeRequest
) -> StreamsGroupDescribeResponse:
    response = StreamsGroupDescribeResponse()
    for group_id in request.group_ids:
        try:
            if not group_id:
                raise KafkaError(ErrorCode.INVALID_GROUP_ID)
            shard = await broker.groups.shard_of(group_id)
            group = shard.kinds.of(StreamsKind).existing(group_id)
            for name in topology.topic_names(group.topology):
                context.access.require(Operation.DESCRIBE, TOPIC, name)
            described = describe(group, broker.metadata)
            if request.include_authorized_operations:
                described.authorized_operations = context.access.operations(GROUP, group_id)
            if request.include_topology_description:
                described.topology_description = group.description
                status = _AVAILABLE if group.description else _NOT_STORED
                described.topology_description_status = status
        except KafkaError as error:
            described = DescribedGroup(
                group_id=group_id, error_code=error.code, error_message=error.message
            )
        response.groups.append(described)
    return response
