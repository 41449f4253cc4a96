"""Differences that a client can meet in Streams groups."""

from compat_tests.differences.difference import Difference

DIFFERENCES = [
    Difference(
        "Which member of a Streams group gets which task",
        "May differ, but is as balanced and sticky. Standbys follow the rack-aware tags",
        "Its own assignment, in which those tags play no part",
        "ottla has its own assignor",
    ),
    Difference(
        "A heartbeat that claims other tasks than it was given, or the previous epoch",
        "Gets its assignment again",
        "Gets it only when it changes",
        "A member whose reply was lost would otherwise never learn of it",
        lambda m: m.api == "StreamsGroupHeartbeat" and "_tasks" in m.path and m.theirs is None,
    ),
    Difference(
        "Endpoints after a member has left, a topic has grown or the coordinator has changed",
        "Are sent to every member, under a new epoch",
        "Are sent when the tasks of a member with an endpoint next change",
        "Queries must not go to the wrong instance",
        lambda m: m.api == "StreamsGroupHeartbeat" and "endpoint" in m.path,
    ),
    Difference(
        "A static member repeats its joining StreamsGroupHeartbeat",
        "It is taken like the first",
        "UNRELEASED_INSTANCE_ID",
        "The first reply may have been lost",
        lambda m: (
            (m.api, m.path, m.theirs) == ("StreamsGroupHeartbeat", "error_code", 111)
            and m.request.instance_id == f"{m.request.member_id}i"
        ),
    ),
    Difference(
        "An invalid topology that is not the group's",
        "STREAMS_INVALID_TOPOLOGY",
        "INVALID_REQUEST",
        "Either stops the application, and this names the fault",
        lambda m: (m.api, m.ours, m.theirs) == ("StreamsGroupHeartbeat", 130, 42),
    ),
    Difference(
        "The partitions of internal topics in StreamsGroupDescribe, before the group is ready",
        "As many as they are created with",
        "0",
        "The number is known by then",
        lambda m: (
            m.api == "StreamsGroupDescribe"
            and m.path.endswith("topics.partitions")
            and not m.theirs
        ),
    ),
    Difference(
        "A repartition topic with a fixed partition count",
        "Binds the topics that are joined with it",
        "Binds every join of repartition topics in the topology",
        "Topics that the classic protocol created must still fit",
    ),
    Difference(
        "A topology that could never run, while a source topic is missing too",
        "STREAMS_INVALID_TOPOLOGY",
        "Is stored, and refused once the source topics exist",
        "A group keeps its first topology",
    ),
    Difference(
        "A shutdown of the application, once only absent static members are left",
        "Is over",
        "Lasts until their sessions end",
        "The restarted application would be shut down again",
    ),
    Difference(
        "A member that claims a task whose partition has gone with a re-created topic",
        "Is told to give it up",
        "INVALID_REQUEST",
        "The member did nothing wrong",
    ),
]
