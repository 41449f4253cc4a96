"""OffsetFetch. Version 0 reads the store's /consumers tree; later ones what the log committed."""

from itertools import groupby

from ottla.broker.api.dispatch import RequestContext, handles
from ottla.broker.api.needs import GROUP, TOPIC, InHandler, Operation
from ottla.broker.coordinators.groups.classic.group import ClassicGroup
from ottla.broker.coordinators.groups.offsets.table import TopicPartition
from ottla.broker.coordinators.groups.records import OffsetCommitValue
from ottla.broker.coordinators.groups.shard import GroupShard
from ottla.broker.coordinators.groups.zookeeper import store_offsets
from ottla.broker.core import Broker
from ottla.broker.replication.partition import Partition
from ottla.broker.security.access import Access
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.offset_fetch import (
    OffsetFetchRequest,
    OffsetFetchRequestGroup,
    OffsetFetchRequestTopics,
    OffsetFetchResponse,
    OffsetFetchResponseGroup,
    OffsetFetchResponsePartition,
    OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
)
from ottla.protocol.schema import ZERO_ID

_FIRST_VERSION_WITH_GROUP_ERROR = 2
_FIRST_BATCHED_VERSION = 8
_FIRST_VERSION_WITH_TOPIC_IDS = 10
_NO_OFFSET = OffsetCommitValue(offset=-1)


@handles(
    OffsetFetchRequest,
    needs=[InHandler(Operation.DESCRIBE, GROUP), InHandler(Operation.DESCRIBE, TOPIC)],
)
async def offset_fetch(
    broker: Broker, context: RequestContext, request: OffsetFetchRequest
) -> OffsetFetchResponse:
    if context.version == 0:
        return await _fetch_from_store(broker, context.access, request)
    is_batched = context.version >= _FIRST_BATCHED_VERSION
    asked_groups = request.groups if is_batched else [_as_group(request)]
    by_id = context.version >= _FIRST_VERSION_WITH_TOPIC_IDS
    access, group_ids = context.access, [asked.group_id for asked in asked_groups]
    await broker.groups.catch_up(
        [g for g in group_ids if access.allows(Operation.DESCRIBE, GROUP, g)]
    )
    confirmed: set[Partition] | None = None
    if not broker.standing.has_lease:
        shards = filter(None, map(broker.groups.loaded_shard, group_ids))
        partitions = [each.journal.partition for each in shards]
        confirmed = set(partitions) - await broker.witnesses.unconfirmed(partitions)
    groups = []
    for asked in asked_groups:
        answer = OffsetFetchResponseGroup(group_id=asked.group_id)
        groups.append(answer)
        try:
            access.require(Operation.DESCRIBE, GROUP, asked.group_id)
            shard = await broker.groups.shard_of(asked.group_id)
            if confirmed is not None and shard.journal.partition not in confirmed:
                # A successor may have later commits.
                raise KafkaError(ErrorCode.NOT_COORDINATOR)
            group = shard.groups.get(asked.group_id)
            if group is not None and not isinstance(group, ClassicGroup):
                group.admit_fetch(asked.member_id, asked.member_epoch)
            if request.require_stable and shard.offsets.in_flight(asked.group_id):
                await shard.journal.committed()
        except KafkaError as error:
            answer.error_code = error.code
            continue
        if asked.topics is None:
            everything = _all_offsets(broker, shard, asked.group_id)
            answer.topics = [
                t for t in everything if access.allows(Operation.DESCRIBE, TOPIC, t.name)
            ]
        else:
            answer.topics = [
                _offsets(broker, shard, asked.group_id, t, by_id) for t in asked.topics
            ]
        if request.require_stable:
            _withhold(answer, shard.unstable_partitions(asked.group_id))
        _hide(answer, access)
    if is_batched:
        return OffsetFetchResponse(groups=groups)
    if groups[0].error_code and context.version < _FIRST_VERSION_WITH_GROUP_ERROR:
        return _without_offsets(request, groups[0].error_code)
    return _unbatched(groups[0])


def _offsets(
    broker: Broker, shard: GroupShard, group_id: str, asked: OffsetFetchRequestTopics, by_id: bool
) -> OffsetFetchResponseTopics:
    topic = broker.metadata.topics_by_id.get(asked.topic_id) if by_id else None
    name = asked.name if topic is None else topic.name
    answer = OffsetFetchResponseTopics(name=name, topic_id=asked.topic_id)
    for index in asked.partition_indexes:
        partition = _partition(index, shard.committed_offset(group_id, (name, index)))
        if by_id and topic is None:
            partition.error_code = ErrorCode.UNKNOWN_TOPIC_ID
        answer.partitions.append(partition)
    return answer


def _all_offsets(
    broker: Broker, shard: GroupShard, group_id: str
) -> list[OffsetFetchResponseTopics]:
    topics = []
    for name, keys in groupby(sorted(shard.offsets.committed(group_id)), lambda key: key[0]):
        values = [(key[1], shard.committed_offset(group_id, key)) for key in keys]
        partitions = [_partition(index, value) for index, value in values if value is not None]
        if partitions:
            topic_id = broker.metadata.topics[name].topic_id
            topics.append(
                OffsetFetchResponseTopics(name=name, topic_id=topic_id, partitions=partitions)
            )
    return topics


def _withhold(answer: OffsetFetchResponseGroup, unstable: set[TopicPartition]) -> None:
    for topic in answer.topics:
        for position, partition in enumerate(topic.partitions):
            if (topic.name, partition.partition_index) in unstable:
                withheld = topic.partitions[position] = _partition(partition.partition_index, None)
                withheld.error_code = ErrorCode.UNSTABLE_OFFSET_COMMIT


def _hide(answer: OffsetFetchResponseGroup, access: Access) -> None:
    for topic in answer.topics:
        is_unknown_id = topic.topic_id != ZERO_ID and not topic.name
        if not is_unknown_id and not access.grants(Operation.DESCRIBE, TOPIC, topic.name):
            topic.partitions = [_partition(p.partition_index, None) for p in topic.partitions]
            for partition in topic.partitions:
                partition.error_code = ErrorCode.TOPIC_AUTHORIZATION_FAILED


def _partition(index: int, value: OffsetCommitValue | None) -> OffsetFetchResponsePartitions:
    value = value or _NO_OFFSET
    return OffsetFetchResponsePartitions(
        partition_index=index,
        committed_offset=value.offset,
        committed_leader_epoch=value.leader_epoch,
        metadata=value.metadata,
    )


def _as_group(request: OffsetFetchRequest) -> OffsetFetchRequestGroup:
    group = OffsetFetchRequestGroup(group_id=request.group_id, topics=None)
    if request.topics is not None:
        group.topics = [
            OffsetFetchRequestTopics(name=topic.name, partition_indexes=topic.partition_indexes)
            for topic in request.topics
        ]
    return group


def _unbatched(group: OffsetFetchResponseGroup) -> OffsetFetchResponse:
    response = OffsetFetchResponse(error_code=group.error_code)
    for topic in group.topics:
        partitions = [
            OffsetFetchResponsePartition(
                partition_index=partition.partition_index,
                committed_offset=partition.committed_offset,
                committed_leader_epoch=partition.committed_leader_epoch,
                metadata=partition.metadata,
                error_code=partition.error_code,
            )
            for partition in topic.partitions
        ]
        response.topics.append(OffsetFetchResponseTopic(name=topic.name, partitions=partitions))
    return response


def _without_offsets(request: OffsetFetchRequest, error: int) -> OffsetFetchResponse:
    response = OffsetFetchResponse()
    for topic in request.topics or ():
        partitions = [
            OffsetFetchResponsePartition(partition_index=i, committed_offset=-1, error_code=error)
            for i in topic.partition_indexes
        ]
        response.topics.append(OffsetFetchResponseTopic(name=topic.name, partitions=partitions))
    return response


async def _fetch_from_store(
    broker: Broker, access: Access, request: OffsetFetchRequest
) -> OffsetFetchResponse:
    if not access.grants(Operation.DESCRIBE, GROUP, request.group_id):
        return _without_offsets(request, ErrorCode.GROUP_AUTHORIZATION_FAILED)
    # This version has no other way to say that nothing was committed.
    response = _without_offsets(request, ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)
    for topic in response.topics:
        if not access.grants(Operation.DESCRIBE, TOPIC, topic.name):
            for answer in topic.partitions:
                answer.error_code = ErrorCode.TOPIC_AUTHORIZATION_FAILED
    known = [
        (topic.name, answer)
        for topic in response.topics
        for answer in topic.partitions
        if answer.error_code != ErrorCode.TOPIC_AUTHORIZATION_FAILED
        and broker.metadata.partition(topic.name, answer.partition_index) is not None
    ]
    keys = [(name, answer.partition_index) for name, answer in known]
    try:
        found = await store_offsets.read(broker.store, broker.groups.mirror, request.group_id, keys)
    except KafkaError as error:
        return _without_offsets(request, error.code)
    for (_, answer), offset in zip(known, found, strict=True):
        if offset is not None:
            answer.committed_offset, answer.error_code = offset, ErrorCode.NONE
    return response
