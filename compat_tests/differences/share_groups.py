"""Differences that a client can meet in share groups."""

from compat_tests.differences.difference import Difference

DIFFERENCES = [
    Difference(
        "A member of a share group has no partitions yet, and is about to get some",
        "It is told to send its next heartbeat in 100 ms",
        "It waits the whole heartbeat interval",
        "A new group starts five seconds sooner",
        lambda m: (m.api, m.path, m.ours) == ("ShareGroupHeartbeat", "heartbeat_interval_ms", 100),
    ),
    Difference(
        "A share group's heartbeat with the member's previous epoch",
        "Gets its assignment again",
        "Gets it only when it changes",
        "A member whose reply was lost would otherwise never learn of it",
        lambda m: (m.api, m.path, m.theirs) == ("ShareGroupHeartbeat", "assignment", None),
    ),
    Difference(
        "Which member of a share group gets which partition",
        "May differ, but is as balanced and sticky",
        "Its own assignment",
        "ottla has its own `simple` assignor",
    ),
    Difference(
        "A share group's offset and lag in DescribeShareGroupOffsets",
        "Known from the first fetch. The offset is that of the oldest unfinished record",
        "-1 until something is acknowledged. The offset may then be an acknowledgement behind",
        "ottla stores each move of the start offset",
        lambda m: (
            m.api == "DescribeShareGroupOffsets"
            and (
                (m.path.endswith("start_offset") and m.ours > m.theirs)
                or (m.path.endswith("lag") and m.theirs == -1)
            )
        ),
    ),
    Difference(
        "A share group starts at `latest`, and its workers close before they acknowledge anything",
        "It goes on from where it started",
        "It chooses the end again",
        "Kafka skips the records that came in between",
    ),
    Difference(
        "A ShareFetch reaches a leader that has been replaced and does not know it",
        "NOT_LEADER_OR_FOLLOWER",
        "Records, which may have been accepted at the new leader",
        "An accepted record must not come again",
    ),
    Difference(
        "A partition loses records that a share group had finished, and reuses their offsets",
        "The new records are delivered",
        "They are skipped",
        "They would be lost",
    ),
    Difference(
        "DeleteRecords ends within a batch that a share group has yet to get",
        "Delivery begins at the log's start offset",
        "It can begin with that batch's deleted records",
        "They were deleted",
    ),
    Difference(
        "An acknowledgement cannot be stored in time",
        "COORDINATOR_NOT_AVAILABLE, and it is stored later",
        "The same error, and the worker still holds the records",
        "The work is done, so it need not be done again",
    ),
    Difference(
        "A ShareFetch while the group's state is unavailable",
        "No records",
        "COORDINATOR_NOT_AVAILABLE",
        "The broker keeps trying by itself",
    ),
    Difference(
        "A ShareFetch of a client that is over its quota",
        "Acquires nothing",
        "Acquires records, and leaves them out of the reply",
        "Those would stay locked, and use up a delivery",
    ),
    Difference(
        "A batch that a share group gets again, that compaction has thinned out, or that has over "
        "10,000 records",
        "Acquired ranges end at the first batch boundary past `MaxRecords` or after 10,000 "
        "records, and leave out the gaps between batches",
        "They follow the first delivery's or the batch, and include those gaps",
        "Clients take any ranges",
    ),
    Difference(
        "A dead-letter topic is missing, unavailable or not allowed",
        "The letters wait, and hold up their partition",
        "The records are archived without a letter",
        "They would be lost",
    ),
    Difference(
        "A transaction's marker reaches the delivery limit with the records around it",
        "It gets no dead letter",
        "It gets one",
        "It is not a record",
    ),
    Difference(
        "A share group's offsets are reset while a former worker is still connected",
        "Delivery starts from the new offsets",
        "It goes on from the old ones until that worker disconnects",
        "The reset was confirmed",
    ),
    Difference(
        "DescribeShareGroupOffsets names a partition that its topic lacks",
        "Start offset -1 at once",
        "No answer for 30 seconds or more",
        "The request would time out",
    ),
    Difference(
        "DescribeShareGroupOffsets while a partition has no leader",
        "The start offset, and a lag of -1",
        "An error for that partition",
        "The start offset is known",
    ),
    Difference(
        "DeleteShareGroupOffsets for a group that has never read anything",
        "UNKNOWN_TOPIC_OR_PARTITION for each topic",
        "No entry for them",
        "Any other group gets that error",
    ),
    Difference(
        "The settings of `__share_group_state`",
        "Compacted, with segments of 16 MiB",
        "Pruned by the broker, with segments of 100 MiB",
        "Queues wait while a new coordinator reads it",
    ),
]
