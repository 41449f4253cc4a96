"""An operator's requests about a share group's offsets."""

from ottla.protocol.messages import alter_share_group_offsets as altering
from ottla.protocol.messages import delete_share_group_offsets as deleting
from ottla.protocol.messages import describe_share_group_offsets as describing


def describe(group, wanted=None):
    """`wanted` has lists of partitions, by topic."""
    topics = wanted and [
        describing.DescribeShareGroupOffsetsRequestTopic(topic_name=name, partitions=indexes)
        for name, indexes in wanted.items()
    ]
    asked = describing.DescribeShareGroupOffsetsRequestGroup(group_id=group.name, topics=topics)
    [answer] = group.call(describing.DescribeShareGroupOffsetsRequest(groups=[asked])).groups
    assert answer.error_code == 0, answer
    return answer.topics


def progress(group, wanted=None):
    """Start offset and lag, by topic and partition."""
    return {
        (topic.topic_name, each.partition_index): each.error_code or (each.start_offset, each.lag)
        for topic in describe(group, wanted)
        for each in topic.partitions
    }


def alter(group, topic, offsets):
    """The request's error, or else each partition's."""
    partitions = [
        altering.AlterShareGroupOffsetsRequestPartition(partition_index=index, start_offset=offset)
        for index, offset in offsets.items()
    ]
    asked = altering.AlterShareGroupOffsetsRequestTopic(
        topic_name=topic.name, partitions=partitions
    )
    answer = group.call(altering.AlterShareGroupOffsetsRequest(group_id=group.name, topics=[asked]))
    return answer.error_code or [each.error_code for each in answer.responses[0].partitions]


def delete(group, *topics):
    asked = [deleting.DeleteShareGroupOffsetsRequestTopic(topic_name=each.name) for each in topics]
    answer = group.call(deleting.DeleteShareGroupOffsetsRequest(group_id=group.name, topics=asked))
    return answer.error_code or [(t.topic_name, t.topic_id, t.error_code) for t in answer.responses]
