"""Differences that no client can meet: libraries never send the request, or hide the answer."""

from compat_tests.differences.difference import Difference


def _forgets_what_it_names(request):
    named = {(t.topic, t.topic_id, p.partition) for t in request.topics for p in t.partitions}
    forgotten = request.forgotten_topics_data
    return any((t.topic, t.topic_id, index) in named for t in forgotten for index in t.partitions)


def _is_tiny(fetch):
    limits = [each.partition_max_bytes for topic in fetch.topics for each in topic.partitions]
    return min([fetch.max_bytes, *limits]) <= 1


DIFFERENCES = [
    Difference(
        "The end of a Fetch reply",
        "Always a whole batch",
        "May be cut inside a batch",
        "Clients discard that part",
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
        "A client acts on the first report",
    ),
    Difference(
        "A Fetch without partitions that asks for a session",
        "Gets no session",
        "Gets a session",
        "Clients work with or without one",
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
        "Clients build valid batches",
    ),
    Difference(
        "A batch shorter than its header",
        "CORRUPT_MESSAGE",
        "UNKNOWN_SERVER_ERROR",
        "Clients build valid batches",
    ),
    Difference(
        "Null records in a Produce",
        "INVALID_RECORD",
        "No answer",
        "Clients build valid batches",
    ),
    Difference(
        "A wrong record length inside a compressed batch",
        "INVALID_RECORD",
        "Stored",
        "Clients build valid batches",
    ),
    Difference(
        "Wrong offset deltas",
        "Renumbered",
        "Stored, or UNKNOWN_SERVER_ERROR if compressed",
        "Clients build valid batches",
    ),
    Difference(
        "An old Produce without a whole message",
        "INVALID_RECORD",
        "Acknowledged with offset -1",
        "Clients build valid batches",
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
        "Clients send an older epoch only to retry an EndTxn",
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
        "AlterPartitionReassignments without partitions",
        "Echoes `allow_replication_factor_change`",
        "Answers true",
        "Clients do not read it",
        lambda m: m.path == "allow_replication_factor_change" and not m.request.topics,
    ),
    Difference(
        "A protocol with an empty name",
        "Comes back empty",
        "Comes back null",
        "No client sends it",
        lambda m: m.path == "protocol_name" and (m.ours, m.theirs) == ("", None),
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
        "A client keeps its instance id for life",
        lambda m: (
            m.api == "ConsumerGroupHeartbeat"
            and m.request.instance_id
            and (m.ours, m.theirs) == (42, 0)
        ),
    ),
    Difference(
        "The last `consumer` member leaves while a classic one has a malformed subscription",
        "It leaves",
        "GROUP_ID_NOT_FOUND",
        "Clients send valid subscriptions",
        lambda m: (m.api, m.path, m.ours, m.theirs) == ("LeaveGroup", "error_code", 0, 69),
    ),
    Difference(
        "Telemetry that comes too early, after a change to subscriptions that leaves the client's",
        "THROTTLING_QUOTA_EXCEEDED",
        "Is taken once",
        "Clients keep to their interval",
    ),
    Difference(
        "Pushes of telemetry after the one that ends it",
        "All are INVALID_REQUEST",
        "Only the first is",
        "A client that has ended sends none",
    ),
    Difference(
        "Batches that lie between those that a ShareFetch acquires",
        "Are left out",
        "Are sent",
        "Clients skip what they have not acquired",
        lambda m: (
            (m.api, m.path) == ("ShareFetch", "responses.partitions.records")
            and all(each in m.theirs for each in m.ours)
            and (m.ours[:1], m.ours[-1:]) == (m.theirs[:1], m.theirs[-1:])
        ),
    ),
    Difference(
        "AlterShareGroupOffsets that names only missing partitions of a topic that is new to it",
        "Changes nothing",
        "The group later starts at offset 0 in that topic",
        "An administrator sees the error, and gives the right partitions",
    ),
    Difference(
        "A partition without acknowledgements in ShareAcknowledge",
        "Is in the reply, without an error",
        "Is left out",
        "Clients name only partitions that have some",
        lambda m: (
            (m.api, m.path, m.theirs) == ("ShareAcknowledge", "responses", [])
            and not any(p.acknowledgement_batches for t in m.request.topics for p in t.partitions)
        ),
    ),
    Difference(
        "A partition named twice in WriteTxnMarkers",
        "It counts once",
        "No answer, or a later error",
        "No client sends it",
    ),
]
