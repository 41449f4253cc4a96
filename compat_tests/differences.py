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


DIFFERENCES = [
    Difference(
        "A connection that does not finish its login",
        "Closed after 30 s",
        "Closed once it is idle",
        "Strangers cannot hold connections open",
    ),
    Difference(
        "A client that fetches as a replica, verifies transactions or writes a commit marker",
        "Refused; it may only abort an open transaction",
        "Allowed with ClusterAction, or with no authorizer",
        "[Only brokers are brokers](security.md#between-brokers)",
    ),
    Difference(
        "A SCRAM login by an unknown user",
        "Fails at the second message",
        "Fails at the first",
        "It does not tell which users exist",
    ),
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
        "A batch that Java or librdkafka cannot read: several gzip members or LZ4 frames, an LZ4 "
        "dictionary id or empty block, zstd before 0.8, a length below -1 or of over 32 bits, or a "
        "record with over 100,000 headers",
        "INVALID_RECORD",
        "Stored, if Java can read it",
        "Those consumers would be stuck at it, or lose its headers",
    ),
    Difference(
        "A zstd batch that inflates beyond 100 MB",
        "MESSAGE_TOO_LARGE. From 33 MB, one that does not state its size is compressed anew",
        "Stored",
        "librdkafka cannot read it with its default settings",
    ),
    Difference(
        "A batch that inflates beyond 128 MiB",
        "Refused",
        "No limit",
        "Bounded memory",
    ),
    Difference(
        "Connections, buffered bytes, array entries, partitions, groups, members and producer ids",
        "[Limited by default](guarantees.md#limits)",
        "No limit by default",
        "Bounded memory",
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
        "No lookup while accepting",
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
        "A topic created without a replication factor, unless `default.replication.factor` is set",
        "Three replicas, or as many as there are brokers",
        "One replica",
        "One lost disk must not lose records",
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
        lambda m: (m.path.endswith("error_code") and m.theirs == -1) or _names_nothing(m.request),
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
        "EndTxn 5 with the epoch before the current one, which no EndTxn raised",
        "PRODUCER_FENCED",
        "Taken for a retry",
        "That producer has been replaced",
        lambda m: (m.api, m.version, m.ours) == ("EndTxn", 5, 90) and m.theirs in (0, 48),
    ),
    Difference(
        "An entity named twice in AlterClientQuotas",
        "Refused",
        "Refused, but the first is applied",
        "An error changes nothing",
    ),
    Difference(
        "A partition named twice in DeleteRecords",
        "Both are applied",
        "Only the last",
        "No client sends it",
    ),
    Difference(
        "A partition that a Fetch both names and forgets",
        "Forgotten",
        "Answered once more",
        "No client sends it",
        lambda m: m.api == "Fetch" and _forgets_what_it_names(m.request),
    ),
    Difference(
        "The list of aborted transactions of a deleted topic within a fetch session",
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
        "The offset with the greatest timestamp, if DeleteRecords has hidden that record",
        "The next with that timestamp, or none",
        "The hidden one",
        "It cannot be read",
        lambda m: (
            m.api == "ListOffsets"
            and _asks_for_newest(m.request)
            and (m.ours == -1 or (m.path.endswith(".offset") and m.ours > m.theirs))
        ),
    ),
    Difference(
        "A list setting with a repeated item",
        "Comes back without the repeat",
        "CreateTopics echoes it",
        "The meaning is the same",
        lambda m: (m.ours, m.theirs) == ("delete", "delete,delete"),
    ),
    Difference(
        "A static member that repeats its own joining ConsumerGroupHeartbeat",
        "Succeeds",
        "UNRELEASED_INSTANCE_ID",
        "The reply may have been lost",
        lambda m: m.api == "ConsumerGroupHeartbeat" and (m.ours, m.theirs) == (0, 111),
    ),
    Difference(
        "A bad pattern in a ConsumerGroupHeartbeat that is wrong in another way too",
        "INVALID_REGULAR_EXPRESSION",
        "The other error",
        "Both are true",
        lambda m: m.path == "error_code" and m.ours == 128 and m.theirs != 0,
    ),
    Difference(
        "Which member of a `consumer` group gets which partitions",
        "As balanced as Kafka's choice, but it may be another",
        "Its own choice",
        "Member ids are random, and the assignors are ottla's own",
        lambda m: m.api.startswith("ConsumerGroup") and "assignment." in m.path,
    ),
    Difference(
        "A refused JoinGroup for an empty `consumer` group",
        "Changes nothing",
        "Deletes the group and its offsets",
        "Committed offsets must not be lost",
        lambda m: m.api == "ConsumerGroupDescribe" and (m.ours, m.theirs) == (0, 69),
    ),
    Difference(
        "A write outside its transaction, while other producers are being checked",
        "INVALID_TXN_STATE before Produce 11, and then TRANSACTION_ABORTABLE",
        "Either, at any version",
        "Older clients do not know the newer code",
        lambda m: (
            m.api in ("Produce", "TxnOffsetCommit") and (m.ours, m.theirs) in [(48, 120), (120, 48)]
        ),
    ),
    Difference(
        "A resource named twice in AlterConfigs",
        "INVALID_REQUEST",
        "No answer",
        "It names the cause",
        lambda m: "AlterConfigs" in m.api and m.theirs == "waiting",
    ),
    Difference(
        "A JoinGroup or SyncGroup that waits while its member sends another, or is removed",
        "An error",
        "Often no answer",
        "Its connection is freed",
        lambda m: m.theirs == "waiting" and m.ours.get("error_code") in (25, 27, 82),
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
    Difference(
        "A classic member's Heartbeat in a `consumer` group whose topics have changed",
        "Starts the rebalance",
        "That waits for a member of the new protocol",
        "There may be none",
        lambda m: (
            (m.api == "Heartbeat" and (m.ours, m.theirs) == (27, 0))
            or (
                m.path in ("groups.group_epoch", "groups.assignment_epoch")
                and m.ours == m.theirs + 1
            )
        ),
    ),
    Difference(
        "A restart with another `min.insync.replicas`",
        "It applies, until a live default is set",
        "The first start's value stays",
        "A stricter value must not be ignored",
    ),
    Difference(
        "The list of aborted transactions when a Fetch's size limit cuts the reply",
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
        "A transactional write after the same producer's refused one and a plain one",
        "Accepted in sequence",
        "OUT_OF_ORDER_SEQUENCE_NUMBER",
        "No client mixes the two kinds",
    ),
    Difference(
        "A member that drops topics while it still has partitions to give up",
        "Hears of it once it has",
        "Hears at once",
        "One revocation at a time",
        lambda m: (
            m.api == "ConsumerGroupHeartbeat"
            and m.path == "assignment"
            and m.ours is None
            and m.request.subscribed_topic_names is not None
        ),
    ),
    Difference(
        "DescribeGroups of a group that has just gone back to the classic protocol",
        "Shows what each member holds",
        "Shows what it was meant to get",
        "Until the rebalance, only the former is safe",
        lambda m: (
            m.path.endswith("member_assignment")
            and max(len(m.ours), len(m.theirs)) > _EMPTY_ASSIGNMENT_BYTES
        ),
    ),
    Difference(
        "A ConsumerGroupHeartbeat that cannot convert a classic group",
        "Changes nothing",
        "Also ends the joins that were waiting",
        "An error changes nothing",
        lambda m: (
            m.ours == "waiting"
            and m.api in ("JoinGroup", "SyncGroup")
            and m.theirs["error_code"] == 27
        ),
    ),
    Difference(
        "A fetch session whose size limits let only one partition's batch through",
        "Partitions take turns",
        "They do too, in another order",
        "No order is promised",
    ),
    Difference(
        "A static member that goes from the `consumer` protocol to JoinGroup under one member id",
        "The generation rises with a new subscription",
        "It may stay",
        "A restarted client has a new id",
        lambda m: m.path == "generation_id" and m.request.member_id and m.request.group_instance_id,
    ),
    Difference(
        "A member that converts a classic group in mid-rebalance, and brings no new topic",
        "The epoch rises",
        "It stays",
        "The others are owed their rebalance",
        lambda m: (
            m.path == "member_epoch" and (m.request.member_epoch, m.ours) == (0, m.theirs + 1)
        ),
    ),
    Difference(
        "A member that joins again with another member's instance id",
        "INVALID_REQUEST",
        "It takes that one's place",
        "It would hold two assignments",
        lambda m: (
            m.api == "ConsumerGroupHeartbeat"
            and m.request.instance_id
            and (m.ours, m.theirs) == (42, 0)
        ),
    ),
    Difference(
        "A group whose first commit was refused",
        "Listed at once",
        "Listed after the coordinator's next write",
        "It is not stored on either",
        lambda m: (
            m.api == "ListGroups"
            and m.path == "groups"
            and all(g in m.ours for g in m.theirs)
            and all(g in m.theirs or not g["protocol_type"] for g in m.ours)
        ),
    ),
    Difference(
        "A first batch above sequence 0 in Produce 12 or later, after a refused older Produce",
        "OUT_OF_ORDER_SEQUENCE_NUMBER",
        "Accepted",
        "No producer mixes the two flows",
        lambda m: m.api == "Produce" and m.version >= 12 and (m.ours, m.theirs) == (45, 0),
    ),
    Difference(
        "A partition named twice in AlterPartitionReassignments",
        "Both get the error of either",
        "Each gets its own",
        "No client sends it",
        lambda m: m.api == "AlterPartitionReassignments" and m.path == "responses.partitions",
    ),
    Difference(
        "IncrementalAlterConfigs with both a bad topic name and a bad operation",
        "The name's error",
        "INVALID_CONFIG",
        "Both are true",
        lambda m: m.api == "IncrementalAlterConfigs" and m.ours in (17, 42) and m.theirs == 40,
    ),
    Difference(
        "A member that goes from the `consumer` protocol to JoinGroup and back under one id",
        "Its earlier epoch may be accepted",
        "FENCED_MEMBER_EPOCH",
        "A restarted client has a new id",
    ),
    Difference(
        "The last `consumer` member is static, and returns by JoinGroup with other topics",
        "Gets its generation and assignment at once",
        "Gets generation 0, and has to join again",
        "It saves a rebalance",
        lambda m: m.path == "generation_id" and m.request.group_instance_id and m.theirs == 0,
    ),
    Difference(
        "The last `consumer` member leaves while a classic one has a malformed subscription",
        "It leaves",
        "GROUP_ID_NOT_FOUND",
        "The fault is another member's",
        lambda m: (m.api, m.path, m.ours, m.theirs) == ("LeaveGroup", "error_code", 0, 69),
    ),
]
