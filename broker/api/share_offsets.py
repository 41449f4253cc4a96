"""DescribeShareGroupOffsets, AlterShareGroupOffsets and DeleteShareGroupOffsets."""

from contextlib import AbstractAsyncContextManager

from ottla.broker.api.dispatch import RequestContext, handles
from ottla.broker.api.needs import GROUP, TOPIC, InHandler, Operation, Whole
from ottla.broker.api.share_group import held_empty
from ottla.broker.coordinators.groups.share.readiness import Readiness
from ottla.broker.coordinators.shares.state.operations import Entry
from ottla.broker.core import Broker
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.alter_share_group_offsets import (
    AlterShareGroupOffsetsRequest,
    AlterShareGroupOffsetsResponse,
    AlterShareGroupOffsetsResponsePartition,
    AlterShareGroupOffsetsResponseTopic,
)
from ottla.protocol.messages.delete_share_group_offsets import (
    DeleteShareGroupOffsetsRequest,
    DeleteShareGroupOffsetsResponse,
    DeleteShareGroupOffsetsResponseTopic,
)
from ottla.protocol.messages.describe_share_group_offsets import (
    DescribeShareGroupOffsetsRequest,
    DescribeShareGroupOffsetsRequestGroup,
    DescribeShareGroupOffsetsResponse,
    DescribeShareGroupOffsetsResponseGroup,
    DescribeShareGroupOffsetsResponsePartition,
    DescribeShareGroupOffsetsResponseTopic,
)
from ottla.protocol.schema import ZERO_ID

_UNKNOWN = -1
_MESSAGES = {
    ErrorCode.UNKNOWN_TOPIC_OR_PARTITION: "There is no such topic or partition.",
    ErrorCode.TOPIC_AUTHORIZATION_FAILED: "No ACL allows that.",
    ErrorCode.COORDINATOR_NOT_AVAILABLE: "The group's state cannot be reached. Try again.",
}


@handles(
    DescribeShareGroupOffsetsRequest,
    needs=[InHandler(Operation.DESCRIBE, GROUP), InHandler(Operation.DESCRIBE, TOPIC)],
)
async def describe_share_group_offsets(
    broker: Broker, context: RequestContext, request: DescribeShareGroupOffsetsRequest
) -> DescribeShareGroupOffsetsResponse:
    response = DescribeShareGroupOffsetsResponse()
    for asked in request.groups:
        answer = DescribeShareGroupOffsetsResponseGroup(group_id=asked.group_id)
        response.groups.append(answer)
        try:
            context.access.require(Operation.DESCRIBE, GROUP, asked.group_id)
            if asked.topics is None:
                answer.topics = await _describe_all(broker, context, asked.group_id)
            else:
                answer.topics = await _describe_named(broker, context, asked)
        except KafkaError as error:
            answer.error_code, answer.error_message = error.code, error.message
    return response


async def _describe_all(
    broker: Broker, context: RequestContext, group_id: str
) -> list[DescribeShareGroupOffsetsResponseTopic]:
    await broker.groups.shard_of(group_id)
    found = await broker.coordinators.share_states.describe(group_id)
    by_name: dict[str, DescribeShareGroupOffsetsResponseTopic] = {}
    for topic_id, index in sorted(found):
        topic = broker.metadata.topics_by_id.get(topic_id)
        if topic and context.access.allows(Operation.DESCRIBE, TOPIC, topic.name):
            answer = DescribeShareGroupOffsetsResponseTopic(
                topic_name=topic.name, topic_id=topic_id
            )
            partitions = by_name.setdefault(topic.name, answer).partitions
            partitions.append(_progress(index, found[topic_id, index]))
    return [by_name[name] for name in sorted(by_name)]


async def _describe_named(
    broker: Broker, context: RequestContext, asked: DescribeShareGroupOffsetsRequestGroup
) -> list[DescribeShareGroupOffsetsResponseTopic]:
    found = await broker.coordinators.share_states.describe(asked.group_id) if asked.topics else {}
    known, unknown, refused = [], [], []
    for wanted in asked.topics or ():
        answer = DescribeShareGroupOffsetsResponseTopic(topic_name=wanted.topic_name)
        is_allowed = context.access.grants(Operation.DESCRIBE, TOPIC, wanted.topic_name)
        if is_allowed and (topic := broker.metadata.topics.get(wanted.topic_name)):
            answer.topic_id = topic.topic_id
        answer.partitions = [
            _progress(i, found.get((answer.topic_id, i))) for i in wanted.partitions
        ]
        if not is_allowed:
            for partition in answer.partitions:
                partition.error_code = ErrorCode.TOPIC_AUTHORIZATION_FAILED
                partition.error_message = _MESSAGES[ErrorCode.TOPIC_AUTHORIZATION_FAILED]
            refused.append(answer)
        elif answer.topic_id == ZERO_ID:
            unknown.append(answer)
        else:
            known.append(answer)
    return known + unknown + refused


def _progress(index: int, state: Entry | None) -> DescribeShareGroupOffsetsResponsePartition:
    answer = DescribeShareGroupOffsetsResponsePartition(
        partition_index=index, start_offset=_UNKNOWN
    )
    if state is not None:
        answer.start_offset, answer.leader_epoch = state.start_offset, max(state.leader_epoch, 0)
        if state.end_offset != _UNKNOWN:
            answer.lag = state.end_offset - state.start_offset - state.finished_count
    return answer


@handles(
    AlterShareGroupOffsetsRequest,
    needs=[Whole(Operation.READ, GROUP), InHandler(Operation.READ, TOPIC)],
)
async def alter_share_group_offsets(
    broker: Broker, context: RequestContext, request: AlterShareGroupOffsetsRequest
) -> AlterShareGroupOffsetsResponse:
    refusals: dict[str, ErrorCode] = {}
    topic_ids: dict[str, bytes] = {}
    for name in (asked.topic_name for asked in request.topics):
        topic = broker.metadata.topics.get(name)
        topic_ids[name] = topic.topic_id if topic else ZERO_ID
        if not context.access.grants(Operation.READ, TOPIC, name):
            refusals[name] = ErrorCode.TOPIC_AUTHORIZATION_FAILED
        elif topic is None:
            refusals[name] = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    start_offsets = {
        (topic_ids[asked.topic_name], each.partition_index): max(each.start_offset, _UNKNOWN)
        for asked in request.topics
        if asked.topic_name not in refusals
        for each in asked.partitions
    }
    try:
        async with _held_empty(broker, request.group_id, create=True) as readiness:
            errors = await broker.coordinators.share_states.alter(request.group_id, start_offsets)
            readiness.ready.update(partition for partition in errors if not errors[partition])
    except KafkaError as error:
        return AlterShareGroupOffsetsResponse(error_code=error.code, error_message=error.message)
    response = AlterShareGroupOffsetsResponse()
    for asked in sorted(request.topics, key=lambda asked: asked.topic_name not in refusals):
        name = asked.topic_name
        answer = AlterShareGroupOffsetsResponseTopic(topic_name=name, topic_id=topic_ids[name])
        response.responses.append(answer)
        for index in (each.partition_index for each in asked.partitions):
            code = refusals.get(name) or errors[topic_ids[name], index]
            answer.partitions.append(
                AlterShareGroupOffsetsResponsePartition(
                    partition_index=index, error_code=code, error_message=_MESSAGES.get(code)
                )
            )
    return response


@handles(
    DeleteShareGroupOffsetsRequest,
    needs=[Whole(Operation.DELETE, GROUP), InHandler(Operation.READ, TOPIC)],
)
async def delete_share_group_offsets(
    broker: Broker, context: RequestContext, request: DeleteShareGroupOffsetsRequest
) -> DeleteShareGroupOffsetsResponse:
    names = list(dict.fromkeys(asked.topic_name for asked in request.topics))
    refused = {name for name in names if not context.access.grants(Operation.READ, TOPIC, name)}
    topics = broker.metadata.topics
    ids = {name: topics[name].topic_id for name in names if name in topics and name not in refused}
    try:
        async with _held_empty(broker, request.group_id, create=False) as readiness:
            readiness.forget(set(ids.values()).__contains__)
            states = broker.coordinators.share_states
            deleted = await states.delete_topics(request.group_id, list(ids.values()))
    except KafkaError as error:
        return DeleteShareGroupOffsetsResponse(error_code=error.code, error_message=error.message)
    answers = []
    for name in sorted(names, key=lambda name: (name not in refused, ids.get(name) not in deleted)):
        answers.append(answer := DeleteShareGroupOffsetsResponseTopic(topic_name=name))
        if name in refused:
            answer.error_code = ErrorCode.TOPIC_AUTHORIZATION_FAILED
            answer.error_message = _MESSAGES[ErrorCode.TOPIC_AUTHORIZATION_FAILED]
        elif ids.get(name) in deleted:
            answer.topic_id = ids[name]
        else:
            answer.error_code = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
            answer.error_message = _MESSAGES[ErrorCode.UNKNOWN_TOPIC_OR_PARTITION]
            if name in ids:
                answer.error_message = "There is no offset information to delete."
    return DeleteShareGroupOffsetsResponse(responses=answers)


def _held_empty(
    broker: Broker, group_id: str, create: bool
) -> AbstractAsyncContextManager[Readiness]:
    if not group_id:
        raise KafkaError(ErrorCode.INVALID_GROUP_ID, "The group id is empty.")
    return held_empty(broker, group_id, create)
