"""Differences that a client can meet in share groups."""

from compat_tests.differences.difference import Difference

DIFFERENCES = [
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
        "A batch that a share group gets again, or that compaction has thinned out",
        "Acquired ranges end at the first batch boundary past `MaxRecords`, and leave out the gaps "
        "between batches",
        "They follow the first delivery's, and include those gaps",
        "Clients take any ranges",
    ),
]
