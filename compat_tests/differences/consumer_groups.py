"""Differences that a client can meet in classic and `consumer` groups."""

from compat_tests.differences.difference import Difference

_EMPTY_ASSIGNMENT_BYTES = 10

DIFFERENCES = [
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
        "The last `consumer` member is static, and returns as a classic member with other topics",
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
        "The client need not wait for its timeout",
        lambda m: m.theirs == "waiting" and m.ours.get("error_code") in (25, 27, 82),
    ),
    Difference(
        "When a classic group is first written to `__consumer_offsets`",
        "With its first assignment or commit",
        "With its first JoinGroup",
        "There is nothing to restore before that",
    ),
    Difference(
        "An assignor listed twice in JoinGroup",
        "It counts once",
        "No answer, or a later error",
        "The meaning is clear",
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
]
