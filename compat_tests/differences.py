"""Every known difference from Apache Kafka. The compatibility page is made from this list."""

from collections.abc import Callable
from typing import NamedTuple


class Difference(NamedTuple):
    case: str
    ottla: str
    kafka: str
    why: str
    covers: Callable | None = None
    """Whether a mismatch of the differential test is this difference."""


def explanation_of(mismatch):
    return next((d for d in DIFFERENCES if d.covers and d.covers(mismatch)), None)


DIFFERENCES = [
    Difference(
        "Versions that Kafka 4 dropped",
        "Served",
        "Connection closed",
        "Deployed clients still send them",
        lambda m: m.path == "api_keys",
    ),
    Difference(
        "The first FindCoordinator or JoinGroup on a new cluster",
        "Waits, and succeeds",
        "Retriable errors",
        "A faster start",
    ),
    Difference(
        "ConsumerGroupHeartbeat from a former member of a group that is now classic",
        "UNKNOWN_MEMBER_ID",
        "GROUP_ID_NOT_FOUND",
        "The consumer joins again",
        lambda m: m.api == "ConsumerGroupHeartbeat" and (m.ours, m.theirs) == (25, 69),
    ),
    Difference(
        "A retry after the broker's restart",
        "Any of the last five batches is recognized",
        "Only the last",
        "No duplicates",
    ),
    Difference(
        "A broken compressed stream, or a length that never ends",
        "INVALID_RECORD",
        "UNKNOWN_SERVER_ERROR",
        "It names the cause",
    ),
    Difference(
        "A batch shorter than its header",
        "CORRUPT_MESSAGE",
        "UNKNOWN_SERVER_ERROR",
        "The same",
    ),
    Difference(
        "Null records in a Produce",
        "INVALID_RECORD",
        "No answer",
        "The same",
    ),
    Difference(
        "A wrong record length inside a compressed batch",
        "INVALID_RECORD",
        "Stored",
        "Consumers would fail on it",
    ),
    Difference(
        "Wrong offset deltas",
        "Renumbered",
        "Stored, or UNKNOWN_SERVER_ERROR if compressed",
        "Offsets stay in order",
    ),
    Difference(
        "A batch that inflates beyond 128 MiB",
        "Refused",
        "No limit",
        "Bounded memory",
    ),
    Difference(
        "A length below -1 in a request",
        "Malformed",
        "Null",
        "No client sends it",
    ),
    Difference(
        "The end of a Fetch reply",
        "Whole batches",
        "May be cut inside a batch",
        "Clients discard that part",
    ),
    Difference(
        "Fetch with an unknown isolation level",
        "Served",
        "An error",
        "No client sends it",
    ),
    Difference(
        "A consumer's Fetch beyond a follower's log",
        "NOT_LEADER_OR_FOLLOWER",
        "OFFSET_OUT_OF_RANGE",
        "The leader may have that offset",
    ),
    Difference(
        "DeleteRecords, then `kill -9`",
        "The records stay deleted",
        "They may return",
        "It was acknowledged",
    ),
    Difference(
        "CreateTopics or CreatePartitions for an internal topic",
        "INVALID_REQUEST",
        "Allowed",
        "Groups would lose their offsets",
    ),
    Difference(
        "CreateTopics with a timeout of 0 or less",
        "Succeeds",
        "REQUEST_TIMED_OUT",
        "The topic is created on both",
    ),
    Difference(
        "CreateTopics of `a.b` and `a_b` together",
        "The second is refused",
        "Both are created",
        "They collide, as they do in two requests",
    ),
    Difference(
        "CreateTopics with `validate_only`",
        "A zero topic id",
        "A random one",
        "No topic has it",
        lambda m: (
            m.api == "CreateTopics" and m.request.validate_only and m.path == "topics.topic_id"
        ),
    ),
    Difference(
        "More than 20,000 partitions in a topic",
        "Refused",
        "Another limit",
        "Its znode must fit 1 MB",
    ),
    Difference(
        "DescribeConfigs of an unknown resource type",
        "That resource fails",
        "The request fails",
        "The others can be answered",
    ),
    Difference(
        "Reassigning back to the original replicas",
        "Finishes at once",
        "Waits for a replica that is no longer wanted",
        "Nothing is left to copy",
    ),
    Difference(
        "Cancelling a reassignment that leaves no replica in sync",
        "Refused",
        "Allowed with unclean elections on",
        "It would lose records",
    ),
    Difference(
        "Internal topics on fewer brokers than their replication factor",
        "Created, and widened as brokers join",
        "Not created",
        "One broker works without settings",
    ),
    Difference(
        "InitProducerId from a fenced producer",
        "Refused",
        "Aborts the successor's transaction first",
        "A zombie should change nothing",
    ),
    Difference(
        "An idle compacted topic",
        "Compacted by `max.compaction.lag.ms`, and loses due tombstones",
        "Waits for a write",
        "The settings are deadlines",
    ),
    Difference(
        "Tombstones and markers",
        "Kept until every replica has compacted past them",
        "Dropped by a timer",
        "No key comes back",
    ),
    Difference(
        "Compacted batches",
        "No transactional or delete-horizon flag; an emptied one has no timestamp",
        "Both flags",
        "Replicas compact independently",
    ),
    Difference(
        "A quota that is raised or removed",
        "Ends a running delay",
        "The delay runs on",
        "The change is live",
    ),
    Difference(
        "A quota that is not enforced, or a value that cannot be",
        "Refused",
        "Stored",
        "No setting without effect",
    ),
    Difference(
        "An old Produce without a whole message",
        "INVALID_RECORD",
        "Acknowledged with offset -1",
        "Nothing was stored",
    ),
    Difference(
        "An old Fetch at a large batch, a last marker or a compacted gap",
        "Moves on",
        "3.9 can stall or repeat",
        "See [old-clients.md](old-clients.md)",
    ),
    Difference(
        "Features in ApiVersions",
        "Only those that clients need",
        "Also KRaft's, share groups' and Streams'",
        "They are not served",
        lambda m: m.api == "ApiVersions" and "features" in m.path,
    ),
    Difference(
        "InitProducerId while the id has a transaction open",
        "Waits for the abort, and succeeds",
        "CONCURRENT_TRANSACTIONS, until a retry succeeds",
        "A faster start",
    ),
    Difference(
        "A topic named twice, or with no partitions",
        "The same answers, perhaps grouped in other entries",
        "It varies by request",
        "Clients look answers up by name",
    ),
    Difference(
        "A request that Kafka fails on: an empty topic name, a zero topic id, an unknown config "
        "operation, a new member that gains an instance id",
        "An error that names the cause, for that part alone",
        "UNKNOWN_SERVER_ERROR, often for all of it",
        "It is an exception in Kafka, and no rule",
        lambda m: m.path.endswith("error_code") and m.theirs == -1,
    ),
    Difference(
        "A protocol named twice in JoinGroup, or a partition in WriteTxnMarkers",
        "It counts once",
        "No answer, or a later error",
        "No client sends it",
    ),
    Difference(
        "A protocol with an empty name",
        "Comes back empty",
        "Comes back null",
        "No client sends it",
        lambda m: m.path == "protocol_name" and (m.ours, m.theirs) == ("", None),
    ),
    Difference(
        "EndTxn with epoch -1",
        "PRODUCER_FENCED",
        "Can pass for a retry at epoch 0",
        "No producer has that epoch",
        lambda m: m.api == "EndTxn" and m.request.producer_epoch < 0,
    ),
    Difference(
        "A write outside its transaction, while other producers are being checked",
        "INVALID_TXN_STATE before Produce 11, and then TRANSACTION_ABORTABLE",
        "Either, at any version",
        "Older clients do not know the newer code",
        lambda m: m.api == "Produce" and (m.ours, m.theirs) in [(48, 120), (120, 48)],
    ),
    Difference(
        "A resource named twice in AlterConfigs",
        "INVALID_REQUEST",
        "No answer",
        "It names the cause",
        lambda m: "AlterConfigs" in m.api and m.theirs == "waiting",
    ),
    Difference(
        "A JoinGroup or SyncGroup that the member sends again while it waits",
        "The first gets REBALANCE_IN_PROGRESS",
        "The first is never answered",
        "Its connection is freed",
        lambda m: m.theirs == "waiting" and m.ours.get("error_code") == 27,
    ),
    Difference(
        "A Fetch without partitions that asks for a session",
        "Gets none",
        "Gets one",
        "A broker may decline",
        lambda m: m.path == "session_id" and not any(t.partitions for t in m.request.topics),
    ),
    Difference(
        "A deleted topic within a fetch session",
        "UNKNOWN_TOPIC_ID",
        "UNKNOWN_TOPIC_OR_PARTITION",
        "Clients refresh their metadata after either",
        lambda m: (
            m.api == "Fetch" and m.request.session_epoch > 0 and (m.ours, m.theirs) == (100, 3)
        ),
    ),
    Difference(
        "AlterPartitionReassignments without partitions",
        "Echoes `allow_replication_factor_change`",
        "Answers true",
        "Nothing was asked",
        lambda m: m.path == "allow_replication_factor_change" and not m.request.topics,
    ),
    Difference(
        "A partition named twice in one Produce",
        "The last batch counts",
        "The last valid one is stored, and an error is reported",
        "No client sends it",
    ),
    Difference(
        "A diverging epoch within a fetch session",
        "Reported once",
        "Reported in each reply",
        "The reader has to act on the first",
    ),
]
