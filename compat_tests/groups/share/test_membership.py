"""ShareGroupHeartbeat and ShareGroupDescribe."""

from collections import Counter

import pytest

from compat_tests.groups.share.conftest import MOST_MEMBERS, SETTINGS
from compat_tests.groups.share.members import Sharer, describe, settle
from harness.groups.shares import Worker, configure, deliveries_in
from harness.requests.batches import Record, build
from harness.requests.client import Client
from harness.waiting import wait_until
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.api_versions import ApiVersionsRequest
from ottla.protocol.messages.create_partitions import CreatePartitionsRequest, CreatePartitionsTopic
from ottla.protocol.messages.share_group_describe import ShareGroupDescribeRequest


def test_a_member_is_assigned_partitions_once_they_have_a_state(group, new_topic):
    topic = new_topic(2)
    member = Sharer(group, topic)
    joined = member.beat(rack_id="east")
    assert (joined.member_id, joined.member_epoch) == (member.id, 2)
    assert joined.assignment.topic_partitions == []
    member.wait_for(2)
    assert member.beat().assignment is None
    described = describe(group, include_authorized_operations=True)
    assert (described.group_state, described.assignor_name) == ("Stable", "simple")
    assert described.group_epoch == described.assignment_epoch == member.epoch
    assert described.authorized_operations > 0
    [shown] = described.members
    assert (shown.member_id, shown.rack_id, shown.member_epoch) == (member.id, "east", member.epoch)
    assert (shown.client_host, shown.subscribed_topic_names) == ("/127.0.0.1", [topic])
    [assigned] = shown.assignment.topic_partitions
    assert (assigned.topic_name, sorted(assigned.partitions)) == (topic, [0, 1])


@pytest.mark.parametrize(
    ("partitions", "count", "shares", "sharing"),
    [(4, 2, [2, 2], 1), (1, 3, [1, 1, 1], 3), (3, 4, [1, 1, 2, 2], 2)],
)
def test_partitions_are_shared_only_so_far_that_no_member_is_idle(
    group, new_topic, partitions, count, shares, sharing
):
    topic = new_topic(partitions)
    members = [Sharer(group, topic) for _ in range(count)]
    settle(members, sum(shares))
    assert sorted(len(member.assigned) for member in members) == shares
    holders = Counter(each for member in members for each in member.assigned)
    assert list(holders.values()) == [sharing] * partitions
    for member in members[1:]:
        assert member.leave().member_epoch == -1
    members[0].wait_for(partitions)


def test_the_assignment_follows_the_subscription_and_its_topics(group, new_topic):
    first, second = new_topic(), new_topic(2)
    member = Sharer(group, first, f"{first}-absent").wait_for(1)
    member.beat(subscribed_topic_names=[second])
    member.wait_for(2)
    grown = CreatePartitionsTopic(name=second, count=3, assignments=None)
    group.call(CreatePartitionsRequest(topics=[grown], timeout_ms=30_000))
    assert {topic_id for topic_id, _ in member.wait_for(3).assigned} == {group.topic_id(second)}
    group.delete_topic(second)
    member.wait_for(0)


def test_a_partition_that_is_added_to_a_topic_is_read_from_its_start(broker, group):
    with Client(broker.address) as client:
        topic = client.new_topic()
        Sharer(group, topic.name).wait_for(1).leave()
        grown = CreatePartitionsTopic(name=topic.name, count=2, assignments=None)
        client.call(CreatePartitionsRequest(topics=[grown], timeout_ms=30_000))
        client.wait_for_leaders(topic, 2)
        client.append(topic, build(Record(b"early")), partition=1)
    worker = Worker(group, topic, partitions=[1]).join()
    deliveries = wait_until(lambda: deliveries_in(worker.fetch()), "the record")
    assert [delivery.value for delivery in deliveries] == [b"early"]


@pytest.mark.parametrize(
    "fields",
    [
        {"member_id": ""},
        {"member_id": "x" * 37},
        {"group_id": " "},
        {"rack_id": ""},
        {"member_epoch": -2},
        {"subscribed_topic_names": None},
        {"subscribed_topic_names": []},
    ],
    ids=str,
)
def test_an_invalid_heartbeat_makes_no_group(group, fields):
    assert Sharer(group, "t").send(**fields).error_code == ErrorCode.INVALID_REQUEST
    assert describe(group).error_code == ErrorCode.GROUP_ID_NOT_FOUND


def test_only_a_members_present_and_previous_epochs_are_taken(group, new_topic):
    member = Sharer(group, new_topic())
    for epoch in (1, -1):
        assert member.send(member_epoch=epoch).error_code == ErrorCode.GROUP_ID_NOT_FOUND
    epoch = member.wait_for(1).epoch
    for wrong in (1, epoch + 1):
        assert member.send(member_epoch=wrong).error_code == ErrorCode.FENCED_MEMBER_EPOCH
    for given in (epoch, -1):
        stranger = member.send(member_id="stranger", member_epoch=given)
        assert stranger.error_code == ErrorCode.UNKNOWN_MEMBER_ID
    assert member.beat(member_epoch=epoch - 1).member_epoch == epoch
    again = member.beat(member_epoch=0, subscribed_topic_names=member.topics)
    assert (again.member_epoch, len(again.assignment.topic_partitions)) == (epoch, 1)


@pytest.mark.differs("Kafka leaves the member without the assignment that it missed")
def test_a_member_that_lost_a_reply_is_told_its_assignment_again(group, new_topic):
    member = Sharer(group, new_topic()).wait_for(1)
    assert len(member.beat(member_epoch=member.epoch - 1).assignment.topic_partitions) == 1


def test_a_full_group_takes_no_newcomer(group):
    members = [Sharer(group, "t") for _ in range(MOST_MEMBERS)]
    settle(members, 0)
    assert Sharer(group, "t").send().error_code == ErrorCode.GROUP_MAX_SIZE_REACHED
    members[0].leave()
    Sharer(group, "t").beat()


def test_a_silent_member_is_dropped_after_the_groups_own_timeout(group):
    configure(group, {"share.session.timeout.ms": 300, "share.heartbeat.interval.ms": 150})
    member = Sharer(group, "t")
    wait_until(lambda: member.send().heartbeat_interval_ms == 150, "the group's interval")
    member.send()
    wait_until(lambda: describe(group).group_state == "Empty", "the session to end")


def test_the_share_version_feature_is_finalized(group):
    request = ApiVersionsRequest(client_software_name="tests", client_software_version="1")
    features = group.call(request, 4).finalized_features
    assert [f.max_version_level for f in features if f.name == "share.version"] == [2]


@pytest.mark.long
def test_members_keep_their_place_through_a_restart(start_broker, open_group):
    broker = start_broker(SETTINGS)
    with Client(broker.address) as client:
        topic = client.new_topic(partitions=2).name
    group = open_group(broker)
    members = [Sharer(group, topic), Sharer(group, topic)]
    settle(members, 2)
    before = [(member.epoch, member.assigned) for member in members]
    broker.stop()
    broker.start()
    group.reconnect()
    settle(members, 2)
    assert [(member.epoch, member.assigned) for member in members] == before
    members[0].leave()
    members[1].wait_for(2)


@pytest.mark.long
@pytest.mark.differs("Kafka has no such limits")
def test_share_groups_count_towards_the_limits_on_groups(start_broker, open_group):
    broker = start_broker({**SETTINGS, "max.groups": 2, "groups.max.bytes": 1 << 20})
    group, refused = open_group(broker), ErrorCode.POLICY_VIOLATION
    member = Sharer(group, "t")
    member.beat()
    many = [f"topic-{n}" for n in range(10_000)]
    assert member.send(subscribed_topic_names=many).error_code == refused
    assert Sharer(group, *many).send().error_code == refused
    assert [each.subscribed_topic_names for each in describe(group).members] == [["t"]]
    Sharer(open_group(broker), "t").beat()
    assert Sharer(open_group(broker), "t").send().error_code == refused
    with pytest.raises(ConnectionError):
        group.call(ShareGroupDescribeRequest(group_ids=[group.name] * 34))
