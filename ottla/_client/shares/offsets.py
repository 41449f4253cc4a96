"""Where a share group stands. All before a partition's start offset is finished."""

from typing import NamedTuple

from ottla._client.client import TopicPartition, by_topic
from ottla._client.connection import Connection
from ottla._client.errors import check, check_partition
from ottla._client.offsets import Offsets
from ottla.protocol.messages import alter_share_group_offsets as altering
from ottla.protocol.messages import describe_share_group_offsets as describing


class Progress(NamedTuple):
    """None is unknown, or not begun."""

    start_offset: int | None
    unfinished: int | None
    """Offsets from there to the end that are neither accepted nor given up."""


def describe(connection: Connection, group: str) -> dict[TopicPartition, Progress]:
    wanted = describing.DescribeShareGroupOffsetsRequestGroup(group_id=group, topics=None)
    [found] = connection.call(describing.DescribeShareGroupOffsetsRequest(groups=[wanted])).groups
    check(found, f"Cannot read the offsets of group {group!r}")
    return {
        TopicPartition(topic.topic_name, each.partition_index): Progress(
            *(None if each.error_code or n < 0 else n for n in (each.start_offset, each.lag))
        )
        for topic in found.topics
        for each in topic.partitions
    }


def alter(connection: Connection, group: str, offsets: Offsets) -> None:
    """The group also forgets what it had finished after those offsets."""
    topics = [
        altering.AlterShareGroupOffsetsRequestTopic(
            topic_name=topic,
            partitions=[
                altering.AlterShareGroupOffsetsRequestPartition(
                    partition_index=each.partition, start_offset=offsets[each]
                )
                for each in members
            ],
        )
        for topic, members in by_topic(offsets).items()
    ]
    response = connection.call(
        altering.AlterShareGroupOffsetsRequest(group_id=group, topics=topics)
    )
    check(response, f"Cannot move group {group!r}")
    for topic in response.responses:
        for each in topic.partitions:
            partition = TopicPartition(topic.topic_name, each.partition_index)
            check_partition(each, f"Cannot move group {group!r} in {partition}")
