"""A Streams group as administrators see it, and as its members' queries need to."""

from bisect import bisect_left
from collections.abc import Iterable

from ottla.broker.coordinators.groups.streams.group import Member, StreamsGroup
from ottla.broker.coordinators.groups.streams.progress import Task, Tasks, task_ids
from ottla.broker.coordinators.partitions import by_topic
from ottla.controller.model.metadata import ClusterMetadata
from ottla.protocol.messages import streams_group_describe as described
from ottla.protocol.messages.streams_group_heartbeat import (
    EndpointToPartitions,
    TopicInfo,
    TopicPartition,
)


def describe(group: StreamsGroup, metadata: ClusterMetadata) -> described.DescribedGroup:
    _, plan = group.survey(metadata)
    counts = {} if plan.obstacle else plan.partition_counts

    def settled(topics: list[TopicInfo]) -> list[TopicInfo]:
        return [
            TopicInfo(
                name=topic.name,
                partitions=counts.get(topic.name, topic.partitions),
                replication_factor=topic.replication_factor,
                topic_configs=topic.topic_configs,
            )
            for topic in sorted(topics, key=lambda topic: topic.name)
        ]

    parts = [
        described.Subtopology(
            subtopology_id=part.subtopology_id,
            source_topics=sorted(part.source_topics),
            repartition_sink_topics=sorted(part.repartition_sink_topics),
            state_changelog_topics=settled(part.state_changelog_topics),
            repartition_source_topics=settled(part.repartition_source_topics),
        )
        for part in sorted(group.topology.subtopologies, key=lambda part: part.subtopology_id)
    ]
    return described.DescribedGroup(
        group_id=group.group_id,
        group_state=group.state.value,
        group_epoch=group.epoch,
        assignment_epoch=group.assignment_epoch,
        topology=described.Topology(epoch=group.topology.epoch, subtopologies=parts),
        members=[_member(member, group.target_of(member)) for member in group.members.values()],
        assignor_name="sticky",
    )


def _member(member: Member, target: Tasks) -> described.Member:
    return described.Member(
        member_id=member.member_id,
        member_epoch=member.progress.epoch,
        instance_id=member.metadata.instance_id,
        rack_id=member.metadata.rack_id,
        client_id=member.metadata.client_id,
        client_host=member.metadata.client_host,
        topology_epoch=member.metadata.topology_epoch,
        process_id=member.metadata.process_id,
        user_endpoint=member.metadata.user_endpoint,
        client_tags=member.metadata.client_tags,
        task_offsets=member.task_offsets,
        task_end_offsets=member.task_end_offsets,
        assignment=_assignment(member.progress.assigned),
        target_assignment=_assignment(target),
    )


def _assignment(tasks: Tasks) -> described.Assignment:
    return described.Assignment(
        active_tasks=task_ids(tasks.active), standby_tasks=task_ids(tasks.standby)
    )


def endpoints_of(group: StreamsGroup, metadata: ClusterMetadata) -> list[EndpointToPartitions]:
    def partitions(tasks: Iterable[Task]) -> list[TopicPartition]:
        return [
            TopicPartition(topic=name, partitions=indexes[:count])
            for part, indexes in by_topic(sorted(tasks)).items()
            for name in group.inputs.get(part, ())
            if (topic := metadata.topics.get(name))
            and (count := bisect_left(indexes, len(topic.partitions)))
        ]

    if group.endpoints is None:
        group.endpoints = [
            EndpointToPartitions(
                user_endpoint=member.metadata.user_endpoint,
                active_partitions=partitions(member.progress.assigned.active),
                standby_partitions=partitions(member.progress.assigned.standby),
            )
            for member in group.members.values()
            if member.metadata.user_endpoint is not None
        ]
    return group.endpoints
