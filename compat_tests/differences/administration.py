"""Differences that a client can meet in managing topics, settings and quotas."""

from compat_tests.differences.difference import Difference


def _names_nothing(request):
    """With that, Kafka fails the whole of a DescribeTopicPartitions."""
    return request.API_KEY == 75 and any(not topic.name for topic in request.topics)


DIFFERENCES = [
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
        "An empty topic name, a zero topic id, an unknown config operation, or a new member that "
        "gains an instance id",
        "A specific error for that part",
        "UNKNOWN_SERVER_ERROR, often for the whole request",
        "Kafka's answer comes from an unhandled exception",
        lambda m: (m.path.endswith("error_code") and m.theirs == -1) or _names_nothing(m.request),
    ),
    Difference(
        "A subscription to clients' metrics has a pattern with a lookaround or a backreference",
        "INVALID_CONFIG",
        "Accepted",
        "Patterns are RE2's, so that no client id can make a match slow",
    ),
]
