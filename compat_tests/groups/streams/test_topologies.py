"""What a topology must look like, and the topics that it is given."""

import pytest

from compat_tests.wire.test_configs import TOPIC, Configs
from harness.groups.streams import Thread, describe, subtopology, topology
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.create_partitions import CreatePartitionsRequest, CreatePartitionsTopic
from ottla.protocol.messages.streams_group_heartbeat import CopartitionGroup, KeyValue, TopicInfo
from ottla.protocol.messages.streams_group_topology_description_update import (
    StreamsGroupTopologyDescriptionUpdateRequest,
    TopologyDescription,
    TopologyDescriptionNode,
    TopologyDescriptionSubtopology,
)

STALE, MISSING_SOURCES, INCORRECTLY_PARTITIONED, MISSING_INTERNAL = range(4)
NOT_STORED, AVAILABLE = 1, 3


def partition_counts(group):
    return {
        topic.name: topic.partitions
        for part in describe(group).topology.subtopologies
        for topic in (*part.repartition_source_topics, *part.state_changelog_topics)
    }


def test_internal_topics_are_created_to_fit_their_inputs(broker, group, new_topic):
    wide, narrow = new_topic(3), new_topic(2)
    free, joined, fixed, log = (f"{wide}-{name}" for name in ("free", "joined", "fixed", "log"))
    compacted = TopicInfo(name=log, topic_configs=[KeyValue(key="cleanup.policy", value="compact")])
    join = CopartitionGroup(source_topics=[0], repartition_source_topics=[0])
    shape = topology(
        subtopology("0", wide, writes=[free, joined, fixed]),
        subtopology("1", reads=[free], changelogs=[compacted]),
        subtopology("2", narrow, reads=[joined], copartition_groups=[join]),
        subtopology("3", reads=[TopicInfo(name=fixed, partitions=1)]),
    )
    thread = Thread(group, shape).join()
    assert (list(thread.statuses), thread.active) == ([MISSING_INTERNAL], set())
    assert thread.wait_for(3 + 3 + 2 + 1).statuses == {}
    assert partition_counts(group) == {free: 3, log: 3, joined: 2, fixed: 1}
    with Configs(broker.address) as configs:
        configs.wait_for(TOPIC, log, "cleanup.policy", "compact")


def test_tasks_wait_for_their_source_topics(group, source):
    thread = Thread(group, topology(subtopology("0", source, "absent"))).join()
    assert thread.statuses == {MISSING_SOURCES: "Source topics absent are missing."}
    assert (thread.active, describe(group).group_state) == (set(), "NotReady")


def test_tasks_are_taken_back_when_a_source_topic_goes(group, source, stateless):
    thread = Thread(group, stateless).join().wait_for(4)
    group.delete_topic(source)
    assert list(thread.wait_for(0).statuses) == [MISSING_SOURCES]


def test_joined_topics_need_as_many_partitions(group, new_topic):
    join = CopartitionGroup(source_topics=[0, 1])
    part = subtopology("0", new_topic(1), new_topic(2), copartition_groups=[join])
    thread = Thread(group, topology(part)).join()
    assert (list(thread.statuses), thread.active) == ([INCORRECTLY_PARTITIONED], set())


def test_new_partitions_become_tasks_unless_a_changelog_lacks_them(
    broker, open_group, source, stateless, stateful
):
    plain, counting = (Thread(open_group(broker), each) for each in (stateless, stateful))
    plain.join().wait_for(4)
    counting.join().wait_for(4)
    more = CreatePartitionsTopic(name=source, count=5, assignments=None)
    response = plain.group.call(CreatePartitionsRequest(topics=[more], timeout_ms=30_000))
    assert response.results[0].error_code == ErrorCode.NONE
    plain.wait_for(5)
    assert list(counting.wait_for(0).statuses) == [INCORRECTLY_PARTITIONED]


def test_members_hear_why_an_internal_topic_cannot_be_created(group, source):
    log = TopicInfo(name=f"{source}-log", replication_factor=9)
    thread = Thread(group, topology(subtopology("0", source, changelogs=[log]))).join()
    failure = f"Creation failed: {log.name} ("
    thread.wait_until(lambda: failure in thread.statuses[MISSING_INTERNAL], "the reason")


def test_an_invalid_topology_is_refused_and_makes_no_group(group, source):
    invalid = [
        [subtopology("0", "__consumer_offsets")],
        [subtopology("0", "no spaces")],
        [subtopology("0")],
        [subtopology("0", source, changelogs=[TopicInfo(name="log", partitions=4)])],
        [subtopology("0", source), subtopology("1", reads=["unwritten"])],
        [subtopology("0", reads=["a"], writes=["b"]), subtopology("1", reads=["b"], writes=["a"])],
    ]
    for parts in invalid:
        response = Thread(group, topology(*parts)).try_join()
        assert response.error_code == ErrorCode.STREAMS_INVALID_TOPOLOGY, parts
    by_pattern = topology(subtopology("0", source_topic_regex=[".*"]))
    assert Thread(group, by_pattern).try_join().error_code == ErrorCode.INVALID_REQUEST
    assert describe(group).error_code == ErrorCode.GROUP_ID_NOT_FOUND


@pytest.mark.differs("Kafka fails with an error of its own, or has no limit")
def test_a_malformed_or_huge_topology_is_refused(group, source):
    invalid = [
        [subtopology("0", source), subtopology("0", source)],
        [subtopology("0", source, copartition_groups=[CopartitionGroup(source_topics=[1])])],
        [subtopology("0", source, reads=[TopicInfo(name="a", partitions=-2)])],
        [subtopology(str(number), source) for number in range(1001)],
        [subtopology("0", *[source] * 10_001)],
    ]
    for parts in invalid:
        response = Thread(group, topology(*parts)).try_join()
        assert response.error_code == ErrorCode.STREAMS_INVALID_TOPOLOGY, response
    assert describe(group).error_code == ErrorCode.GROUP_ID_NOT_FOUND
    vast = subtopology("0", source, reads=[TopicInfo(name="vast", partitions=2**31 - 1)])
    assert "limit is 20000" in Thread(group, topology(vast)).join().statuses[2]


def test_a_group_keeps_its_first_topology(group, source):
    parts = [subtopology("0", source), subtopology("1", source)]
    Thread(group, topology(*parts, epoch=1)).join()
    assert Thread(group, topology(*reversed(parts), epoch=1)).join().statuses == {}
    before = describe(group)
    for other in (topology(parts[0], epoch=1), topology(*parts, epoch=2)):
        assert Thread(group, other).try_join().error_code == ErrorCode.INVALID_REQUEST
    assert describe(group) == before
    assert list(Thread(group, topology(parts[0])).join().statuses) == [STALE]


def test_a_member_is_asked_for_the_graph_that_administrators_see(group, source, stateless):
    def described():
        answer = describe(group, include_topology_description=True)
        return answer.topology_description_status, answer.topology_description

    def push(node_type=1, **fields):
        node = TopologyDescriptionNode(name="in", node_type=node_type, source_topics=[source])
        part = TopologyDescriptionSubtopology(subtopology_id="0", nodes=[node])
        request = StreamsGroupTopologyDescriptionUpdateRequest(
            **{"group_id": group.name, "member_id": thread.id} | fields,
            topology_description=TopologyDescription(subtopologies=[part]),
        )
        return group.call(request).error_code, request.topology_description

    thread = Thread(group, stateless)
    assert thread.try_join().topology_description_required
    assert push(member_id="stranger")[0] == ErrorCode.UNKNOWN_MEMBER_ID
    assert push(group_id="absent")[0] == ErrorCode.GROUP_ID_NOT_FOUND
    assert push(topology_epoch=1)[0] == push(node_type=9)[0] == ErrorCode.INVALID_REQUEST
    assert described() == (NOT_STORED, None)
    error, graph = push()
    assert (error, described()) == (ErrorCode.NONE, (AVAILABLE, graph))
    assert describe(group).topology_description is None
    assert not Thread(group, stateless).try_join().topology_description_required
