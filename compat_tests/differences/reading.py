"""Differences that a client can meet in fetching, offsets and compaction."""

from compat_tests.differences.difference import Difference


def _asks_for_newest(request):
    return any(each.timestamp == -3 for topic in request.topics for each in topic.partitions)


DIFFERENCES = [
    Difference(
        "A consumer fetches an offset outside a follower's log",
        "NOT_LEADER_OR_FOLLOWER",
        "OFFSET_OUT_OF_RANGE",
        "The leader may have that offset",
    ),
    Difference(
        "A consumer with `client.rack` reads from a follower that has left the ISR",
        "NOT_LEADER_OR_FOLLOWER",
        "What the follower has",
        "The consumer would get nothing new for up to five minutes",
    ),
    Difference(
        "A topic is deleted during a fetch session",
        "UNKNOWN_TOPIC_ID",
        "UNKNOWN_TOPIC_OR_PARTITION, or INCONSISTENT_TOPIC_ID",
        "Clients refresh their metadata after either",
        lambda m: (
            m.api == "Fetch"
            and m.request.session_epoch > 0
            and m.ours == 100
            and m.theirs in (3, 103)
        ),
    ),
    Difference(
        "ListOffsets for the greatest timestamp, after DeleteRecords removed that record",
        "The next record with that timestamp, or none",
        "The removed record",
        "That record cannot be read",
        lambda m: (
            m.api == "ListOffsets"
            and _asks_for_newest(m.request)
            and (m.ours == -1 or (m.path.endswith(".offset") and m.ours > m.theirs))
        ),
    ),
    Difference(
        "An old client's Fetch reaches a large batch, a final marker or a compacted gap",
        "Continues",
        "Version 3.9 can stall or repeat records",
        "The consumer must make progress",
    ),
    Difference(
        "A compacted topic gets no more writes",
        "Still compacts it and removes tombstones on time",
        "Waits for the next write",
        "The settings are deadlines",
    ),
    Difference(
        "Tombstones and transaction markers",
        "Kept until every replica has compacted past them",
        "Removed after a fixed time",
        "A deleted key must not return",
    ),
    Difference(
        "Compacted batches",
        "Have no transactional or delete-horizon flag, and no timestamp if empty",
        "Have both flags",
        "Replicas compact on their own, so a record cannot rely on its marker",
    ),
    Difference(
        "A fetch session with room for only one partition's batch",
        "Partitions take turns",
        "They take turns in another order",
        "Neither promises an order between partitions",
    ),
]
