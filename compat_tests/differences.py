"""Every known difference from Apache Kafka. The compatibility page is made from this list."""

from collections.abc import Callable
from typing import NamedTuple

_EMPTY_ASSIGNMENT_BYTES = 10


class Difference(NamedTuple):
    case: str
    ottla: str
    kafka: str
    why: str
    covers: Callable | None = None
    """Whether a mismatch of the differential test is this difference."""


def explanation_of(mismatch):
    return next((d for d in DIFFERENCES if d.covers and d.covers(mismatch)), None)


def _names_nothing(request):
    """With that, Kafka fails the whole of a DescribeTopicPartitions."""
    return request.API_KEY == 75 and any(not topic.name for topic in request.topics)


def _forgets_what_it_names(request):
    named = {(t.topic, t.topic_id, p.partition) for t in request.topics for p in t.partitions}
    forgotten = request.forgotten_topics_data
    return any((t.topic, t.topic_id, index) in named for t in forgotten for index in t.partitions)


def _is_tiny(fetch):
    limits = [each.partition_max_bytes for topic in fetch.topics for each in topic.partitions]
    return min([fetch.max_bytes, *limits]) <= 1


def _asks_for_newest(request):
    return any(each.timestamp == -3 for topic in request.topics for each in topic.partitions)


# By the heading that they have on the page.
NOTICEABLE = {
    "Writing": [
        Difference(
            "An `acks=all` write, a commit or a transaction",
            "[Waits for a sync](guarantees.md#when-records-reach-the-disk)",
            "Does not wait",
            "It survives a power cut",
        ),
        Difference(
            "An idempotent producer's retry after the broker restarts",
            "Recognizes any of the last five batches",
            "Recognizes only the last",
            "It prevents duplicates",
        ),
        Difference(
            "A batch that Java or librdkafka cannot read: several gzip members or LZ4 frames, an "
            "LZ4 dictionary id or empty block, zstd before 0.8, an invalid length, or over 100,000"
            " headers in a record",
            "INVALID_RECORD",
            "Stored, if Java can read it",
            "Consumers would get stuck or lose headers",
        ),
        Difference(
            "A zstd batch that decompresses to over 100 MB",
            "MESSAGE_TOO_LARGE. Above 33 MB, a batch that does not state its size is recompressed",
            "Stored",
            "librdkafka cannot read it by default",
        ),
        Difference(
            "InitProducerId while the id has an open transaction",
            "Waits for the abort, and succeeds",
            "CONCURRENT_TRANSACTIONS, until a retry succeeds",
            "The producer starts sooner",
        ),
        Difference(
            "InitProducerId from a fenced producer",
            "Refused",
            "Aborts the successor's transaction first",
            "A fenced producer must not affect its successor",
        ),
        Difference(
            "A write outside its transaction, while other producers are being verified",
            "INVALID_TXN_STATE, or TRANSACTION_ABORTABLE from Produce 11",
            "Either error, at any version",
            "Older clients do not know the newer code",
            lambda m: (
                m.api in ("Produce", "TxnOffsetCommit")
                and (m.ours, m.theirs) in [(48, 120), (120, 48)]
            ),
        ),
    ],
    "Reading and compaction": [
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
    ],
    "Consumer groups": [
        Difference(
            "The first FindCoordinator or JoinGroup on a new cluster",
            "Waits, and succeeds",
            "Retriable errors",
            "The consumer starts sooner",
        ),
        Difference(
            "When an empty group's offsets expire",
            "Counts from the commit or the last member's departure, whichever is later",
            "Counts from the departure, or in a `consumer` group from the commit",
            "Recent offsets must not expire early",
        ),
        Difference(
            "Which member of a `consumer` group gets which partition",
            "May differ, but is equally balanced",
            "Its own assignment",
            "ottla has its own assignors",
            lambda m: m.api.startswith("ConsumerGroup") and "assignment." in m.path,
        ),
        Difference(
            "The first member of an empty `consumer` group",
            "Gets its partitions at once",
            "Waits for the assignment interval",
            "The consumer starts sooner",
        ),
        Difference(
            "A pattern with nested counts that multiply to over 1,000, as in `(a{50}){50}`, with a "
            "backslash before a non-ASCII character, or [too large](limits.md)",
            "INVALID_REGULAR_EXPRESSION",
            "Accepted",
            "ottla uses RE2, and Kafka its Java port",
        ),
        Difference(
            "A static member repeats its joining ConsumerGroupHeartbeat",
            "Succeeds",
            "UNRELEASED_INSTANCE_ID",
            "The first reply may have been lost",
            lambda m: m.api == "ConsumerGroupHeartbeat" and (m.ours, m.theirs) == (0, 111),
        ),
        Difference(
            "A dropped member sends ConsumerGroupHeartbeat after its group became classic",
            "UNKNOWN_MEMBER_ID",
            "GROUP_ID_NOT_FOUND",
            "The consumer then rejoins",
            lambda m: m.api == "ConsumerGroupHeartbeat" and (m.ours, m.theirs) == (25, 69),
        ),
        Difference(
            "A refused JoinGroup for an empty `consumer` group",
            "Changes nothing",
            "Deletes the group and its offsets",
            "Committed offsets must not be lost",
            lambda m: m.api == "ConsumerGroupDescribe" and (m.ours, m.theirs) == (0, 69),
        ),
        Difference(
            "A member unsubscribes from topics while it is still releasing partitions",
            "Tells it after the release",
            "Tells it at once",
            "One release happens at a time",
            lambda m: (
                m.api == "ConsumerGroupHeartbeat"
                and m.path == "assignment"
                and m.ours is None
                and m.request.subscribed_topic_names is not None
            ),
        ),
        Difference(
            "A classic member's Heartbeat finds that its `consumer` group's topics changed",
            "Starts a rebalance",
            "Waits for a heartbeat of the new protocol",
            "No such member may be left",
            lambda m: (
                (m.api == "Heartbeat" and (m.ours, m.theirs) == (27, 0))
                or (
                    m.path in ("groups.group_epoch", "groups.assignment_epoch")
                    and m.ours == m.theirs + 1
                )
            ),
        ),
        Difference(
            "A member switches a rebalancing group to `consumer`, and adds no topic",
            "Raises the epoch",
            "Keeps the epoch",
            "The others still need their rebalance",
            lambda m: (
                m.path == "member_epoch" and (m.request.member_epoch, m.ours) == (0, m.theirs + 1)
            ),
        ),
        Difference(
            "A member fails to switch a group to `consumer`",
            "Changes nothing",
            "Also fails the waiting joins",
            "A refused request should have no effect",
            lambda m: (
                m.ours == "waiting"
                and m.api in ("JoinGroup", "SyncGroup")
                and m.theirs["error_code"] == 27
            ),
        ),
        Difference(
            "The last `consumer` member is static, and returns as a classic member with other "
            "topics",
            "Assigns its partitions at once",
            "Makes it join again",
            "It saves a rebalance",
            lambda m: m.path == "generation_id" and m.request.group_instance_id and m.theirs == 0,
        ),
        Difference(
            "DescribeGroups just after a group returns to `classic`",
            "Shows what each member holds",
            "Shows each member's target",
            "Members do not hold their targets yet",
            lambda m: (
                m.path.endswith("member_assignment")
                and max(len(m.ours), len(m.theirs)) > _EMPTY_ASSIGNMENT_BYTES
            ),
        ),
        Difference(
            "A group whose first commit was refused",
            "Listed at once",
            "Listed after the coordinator's next write",
            "Neither broker has stored it",
            lambda m: (
                m.api == "ListGroups"
                and m.path == "groups"
                and all(g in m.ours for g in m.theirs)
                and all(g in m.theirs or not g["protocol_type"] for g in m.ours)
            ),
        ),
    ],
    "Administration": [
        Difference(
            "A topic is created without a replication factor, and no default is set",
            "Three replicas, or one per broker",
            "One replica",
            "One lost disk must not lose records",
        ),
        Difference(
            "There are too few brokers for an internal topic",
            "Creates it, and adds replicas as brokers join",
            "Does not create it",
            "A single broker needs no settings",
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
            "Both brokers create the topic",
        ),
        Difference(
            "CreateTopics of `a.b` and `a_b` together",
            "The second is refused",
            "Both are created",
            "The names collide, as they do in separate requests",
        ),
        Difference(
            "CreateTopics with `validate_only`",
            "Returns a zero topic id",
            "Returns a random id",
            "No topic was created",
            lambda m: (
                m.api == "CreateTopics" and m.request.validate_only and m.path == "topics.topic_id"
            ),
        ),
        Difference(
            "More than 20,000 partitions in a topic",
            "Refused",
            "Has a different limit",
            "The topic's znode must fit in 1 MB",
        ),
        Difference(
            "The broker is killed after DeleteRecords",
            "The records stay deleted",
            "They may return",
            "The deletion was acknowledged",
        ),
        Difference(
            "Reassigning back to the original replicas",
            "Finishes at once",
            "Waits for a replica that is no longer wanted",
            "Nothing is left to copy",
        ),
        Difference(
            "Cancelling a reassignment would leave no replica in sync",
            "Refused",
            "Allowed if unclean elections are on",
            "It would lose records",
        ),
        Difference(
            "A restart with a different `min.insync.replicas`",
            "Uses it, unless a live default is set",
            "Keeps the value from the first start",
            "A stricter value must not be ignored",
        ),
        Difference(
            "A quota is raised or removed during a delay",
            "Shortens the delay",
            "Lets the delay finish",
            "The change applies at once",
        ),
        Difference(
            "A quota or a value that the broker cannot enforce",
            "Refused",
            "Stored",
            "It would have no effect",
        ),
    ],
    "Connections and security": [
        Difference(
            "Request versions that Kafka 4 dropped",
            "[Served](old-clients.md)",
            "Closes the connection",
            "Deployed clients still send them",
            lambda m: m.path == "api_keys",
        ),
        Difference(
            "Features in ApiVersions",
            "Only those that clients need, with `group.version` 1 and `transaction.version` 2",
            "Also those of KRaft, share groups and Streams groups",
            "Those are not supported",
            lambda m: m.api == "ApiVersions" and "features" in m.path,
        ),
        Difference(
            "Connections, buffers, array entries, partitions, groups, members and producer ids",
            "[Limited by default](limits.md)",
            "Unlimited by default",
            "It bounds memory",
        ),
        Difference(
            "A batch that decompresses to over 128 MiB",
            "Refused",
            "Stored",
            "It bounds memory",
        ),
        Difference(
            "A connection beyond `max.connections`",
            "Closed",
            "Left waiting",
            "The client can try another broker",
        ),
        Difference(
            "A host name in `max.connections.per.ip.overrides`",
            "Refused",
            "Resolved",
            "Accepting a connection must not wait for DNS",
        ),
        Difference(
            "A connection that does not finish its login",
            "Closed after 30 seconds",
            "Closed once it is idle",
            "Strangers cannot hold connections open",
        ),
        Difference(
            "A SCRAM login by an unknown user",
            "Fails at the second message",
            "Fails at the first",
            "It does not reveal which users exist",
        ),
        Difference(
            "A client that fetches as a replica, verifies transactions or writes a commit marker",
            "Refused",
            "Allowed with ClusterAction, or with no authorizer",
            "[Only brokers may do this](security.md#between-brokers)",
        ),
    ],
}

# Client libraries do not send these requests, or do not show the difference.
UNNOTICEABLE = [
    Difference(
        "The end of a Fetch reply",
        "Always a whole batch",
        "May be cut inside a batch",
        "Clients discard that part",
    ),
    Difference(
        "Compacted batches",
        "Have no transactional or delete-horizon flag, and no timestamp if empty",
        "Have both flags",
        "Replicas compact independently",
    ),
    Difference(
        "Aborted transactions in a Fetch reply that its size limit cuts short",
        "Those that overlap the records sent",
        "Later ones too",
        "Clients use only the former",
        lambda m: (
            m.path.endswith("aborted_transactions")
            and _is_tiny(m.request)
            and m.ours is not None
            and all(each in (m.theirs or ()) for each in m.ours)
        ),
    ),
    Difference(
        "Aborted transactions of a topic deleted during a fetch session",
        "Empty",
        "Null",
        "Clients read neither",
        lambda m: (
            m.path.endswith("aborted_transactions")
            and m.request.session_epoch > 0
            and (m.ours, m.theirs) == ([], None)
        ),
    ),
    Difference(
        "A diverging epoch within a fetch session",
        "Reported once",
        "Reported in each reply",
        "A reader must act on the first report",
    ),
    Difference(
        "A fetch session with room for only one partition's batch",
        "Partitions take turns",
        "They take turns in another order",
        "No order is promised",
    ),
    Difference(
        "A Fetch without partitions that asks for a session",
        "Gets no session",
        "Gets a session",
        "A broker may decline",
        lambda m: m.path == "session_id" and not any(t.partitions for t in m.request.topics),
    ),
    Difference(
        "A partition that a Fetch both names and forgets",
        "Forgotten",
        "Answered once more",
        "No client sends it",
        lambda m: m.api == "Fetch" and _forgets_what_it_names(m.request),
    ),
    Difference(
        "Fetch with an unknown isolation level",
        "Served",
        "An error",
        "No client sends it",
    ),
    Difference(
        "A broken compressed stream, or an unterminated length",
        "INVALID_RECORD",
        "UNKNOWN_SERVER_ERROR",
        "The error names the cause",
    ),
    Difference(
        "A batch shorter than its header",
        "CORRUPT_MESSAGE",
        "UNKNOWN_SERVER_ERROR",
        "The error names the cause",
    ),
    Difference(
        "Null records in a Produce",
        "INVALID_RECORD",
        "No answer",
        "The error names the cause",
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
        "An old Produce without a whole message",
        "INVALID_RECORD",
        "Acknowledged with offset -1",
        "Nothing was stored",
    ),
    Difference(
        "A length below -1 in a request",
        "Treated as malformed",
        "Treated as null",
        "No client sends it",
    ),
    Difference(
        "A transactional write after the same producer's refused transactional write and a plain "
        "write",
        "Accepted in sequence",
        "OUT_OF_ORDER_SEQUENCE_NUMBER",
        "No client mixes the two kinds",
    ),
    Difference(
        "A first batch above sequence 0 in Produce 12 or later, after a refused older Produce",
        "OUT_OF_ORDER_SEQUENCE_NUMBER",
        "Accepted",
        "No producer mixes the two flows",
        lambda m: m.api == "Produce" and m.version >= 12 and (m.ours, m.theirs) == (45, 0),
    ),
    Difference(
        "EndTxn 5 with the previous epoch, when no EndTxn raised it",
        "PRODUCER_FENCED",
        "Treated as a retry",
        "That producer has been replaced",
        lambda m: (m.api, m.version, m.ours) == ("EndTxn", 5, 90) and m.theirs in (0, 48),
    ),
    Difference(
        "A topic named twice, or with no partitions",
        "The same answers, perhaps grouped in other entries",
        "It varies by request",
        "Clients look answers up by name",
    ),
    Difference(
        "A partition named twice in one Produce",
        "The last batch counts",
        "The last valid one is stored, and an error is reported",
        "No client sends it",
    ),
    Difference(
        "A partition named twice in DeleteRecords",
        "Both are applied",
        "Only the last",
        "No client sends it",
    ),
    Difference(
        "A partition named twice in AlterPartitionReassignments",
        "Both entries get the same error",
        "Each gets its own error",
        "No client sends it",
        lambda m: m.api == "AlterPartitionReassignments" and m.path == "responses.partitions",
    ),
    Difference(
        "A protocol named twice in JoinGroup, or a partition in WriteTxnMarkers",
        "It counts once",
        "No answer, or a later error",
        "No client sends it",
    ),
    Difference(
        "A resource named twice in AlterConfigs",
        "INVALID_REQUEST",
        "No answer",
        "The error names the cause",
        lambda m: "AlterConfigs" in m.api and m.theirs == "waiting",
    ),
    Difference(
        "An entity named twice in AlterClientQuotas",
        "Refused",
        "Refused, but the first is applied",
        "A refused request should have no effect",
    ),
    Difference(
        "A list setting with a repeated item",
        "Comes back without the repeat",
        "CreateTopics echoes it",
        "The meaning is the same",
        lambda m: (m.ours, m.theirs) == ("delete", "delete,delete"),
    ),
    Difference(
        "DescribeConfigs of an unknown resource type",
        "That resource fails",
        "The request fails",
        "The others can be answered",
    ),
    Difference(
        "IncrementalAlterConfigs with both a bad topic name and a bad operation",
        "The error for the name",
        "INVALID_CONFIG",
        "Both errors apply",
        lambda m: m.api == "IncrementalAlterConfigs" and m.ours in (17, 42) and m.theirs == 40,
    ),
    Difference(
        "AlterPartitionReassignments without partitions",
        "Echoes `allow_replication_factor_change`",
        "Answers true",
        "Nothing was asked",
        lambda m: m.path == "allow_replication_factor_change" and not m.request.topics,
    ),
    Difference(
        "An empty topic name, a zero topic id, an unknown config operation, or a new member that "
        "gains an instance id",
        "A specific error for that part",
        "UNKNOWN_SERVER_ERROR, often for the whole request",
        "Kafka's answer comes from an unhandled exception",
        lambda m: (m.path.endswith("error_code") and m.theirs == -1) or _names_nothing(m.request),
    ),
    Difference(
        "A protocol with an empty name",
        "Comes back empty",
        "Comes back null",
        "No client sends it",
        lambda m: m.path == "protocol_name" and (m.ours, m.theirs) == ("", None),
    ),
    Difference(
        r"A pattern with `\C`, or with a group name that is repeated or not ASCII",
        "Accepted",
        "INVALID_REGULAR_EXPRESSION",
        "ottla uses RE2, and Kafka its Java port",
    ),
    Difference(
        "A ConsumerGroupHeartbeat with a bad pattern and another mistake",
        "INVALID_REGULAR_EXPRESSION",
        "The other error",
        "Both errors apply",
        lambda m: m.path == "error_code" and m.ours == 128 and m.theirs != 0,
    ),
    Difference(
        "A waiting JoinGroup or SyncGroup whose member sends another or is removed",
        "An error",
        "Often no answer",
        "Its connection is freed",
        lambda m: m.theirs == "waiting" and m.ours.get("error_code") in (25, 27, 82),
    ),
    Difference(
        "A static member switches from `consumer` to `classic` and keeps its member id",
        "The generation rises with a new subscription",
        "It may stay",
        "A restarted client has a new id",
        lambda m: m.path == "generation_id" and m.request.member_id and m.request.group_instance_id,
    ),
    Difference(
        "A member switches from `consumer` to `classic` and back, and keeps its member id",
        "Its earlier epoch may be accepted",
        "FENCED_MEMBER_EPOCH",
        "A restarted client has a new id",
    ),
    Difference(
        "A member rejoins with another member's instance id",
        "INVALID_REQUEST",
        "It replaces that member",
        "It would hold two assignments",
        lambda m: (
            m.api == "ConsumerGroupHeartbeat"
            and m.request.instance_id
            and (m.ours, m.theirs) == (42, 0)
        ),
    ),
    Difference(
        "When a classic group is first written to `__consumer_offsets`",
        "With its first assignment or commit",
        "With its first JoinGroup",
        "There is nothing to restore before that",
    ),
    Difference(
        "The last `consumer` member leaves while a classic one has a malformed subscription",
        "It leaves",
        "GROUP_ID_NOT_FOUND",
        "The mistake is another member's",
        lambda m: (m.api, m.path, m.ours, m.theirs) == ("LeaveGroup", "error_code", 0, 69),
    ),
]

DIFFERENCES = [*(each for area in NOTICEABLE.values() for each in area), *UNNOTICEABLE]
