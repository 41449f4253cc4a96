"""What the requests of classic and consumer groups make of a share group, and the other way."""

import pytest

from compat_tests.groups.share.members import Sharer, describe
from compat_tests.wire.test_configs import GROUP, Configs
from harness.groups import member as consumers
from harness.groups.requests import join_request
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.describe_share_group_offsets import (
    DescribeShareGroupOffsetsRequest,
    DescribeShareGroupOffsetsRequestGroup,
)
from ottla.protocol.messages.heartbeat import HeartbeatRequest
from ottla.protocol.messages.sync_group import SyncGroupRequest

NOT_FOUND = ErrorCode.GROUP_ID_NOT_FOUND


def topics_with_state(group):
    asked = DescribeShareGroupOffsetsRequestGroup(group_id=group.name, topics=None)
    [answer] = group.call(DescribeShareGroupOffsetsRequest(groups=[asked])).groups
    return [topic.topic_name for topic in answer.topics]


def test_it_is_listed_by_its_type_and_state(group):
    member = Sharer(group, "t")
    member.beat()
    listed = group.listed(types_filter=["Share"], states_filter=["stable"])
    assert (listed.protocol_type, listed.group_type) == ("share", "share")
    assert group.listed(types_filter=["classic", "consumer", "streams"]) is None
    member.leave()
    assert group.listed().group_state == "Empty"


@pytest.mark.parametrize("is_empty", [False, True])
def test_it_is_no_group_to_consumers(group, new_topic, is_empty):
    topic = new_topic()
    member = Sharer(group, topic).wait_for(1)
    if is_empty:
        member.leave()
    assert (group.describe(5).group_state, group.describe(6).error_code) == ("Dead", NOT_FOUND)
    assert consumers.describe(group).error_code == NOT_FOUND
    assert consumers.Consumer(group, topic).try_join().error_code == NOT_FOUND
    joined = group.call(join_request(group.name))
    assert joined.error_code == ErrorCode.INCONSISTENT_GROUP_PROTOCOL
    beat = HeartbeatRequest(group_id=group.name, member_id=member.id, generation_id=member.epoch)
    assert group.call(beat).error_code == ErrorCode.UNKNOWN_MEMBER_ID
    synced = group.call(SyncGroupRequest(group_id=group.name, member_id=member.id), 3)
    assert synced.error_code == ErrorCode.UNKNOWN_MEMBER_ID
    assert group.leave((member.id, None)) == [ErrorCode.UNKNOWN_MEMBER_ID]
    assert group.commit(topic, {0: 5}) == group.commit(topic, {0: 5}, version=2) == [NOT_FOUND]
    assert [answer.committed_offset for answer in group.fetch(topic, [0])] == [-1]
    assert group.delete_offsets(topic, 0)[0] == NOT_FOUND
    assert len(describe(group).members) == (not is_empty)


def test_a_group_with_offsets_does_not_become_a_share_group(group, new_topic):
    topic = new_topic()
    assert group.commit(topic, {0: 5}) == [ErrorCode.NONE]
    assert Sharer(group, topic).send().error_code == NOT_FOUND
    assert describe(group).error_code == NOT_FOUND
    assert group.offsets() == {(topic, 0): 5}


def test_an_empty_group_is_deleted_with_its_state(group, new_topic):
    topic, other = new_topic(), new_topic()
    member = Sharer(group, topic).wait_for(1)
    assert group.delete() == ErrorCode.NON_EMPTY_GROUP
    member.leave()
    assert topics_with_state(group) == [topic]
    assert group.delete() == ErrorCode.NONE
    assert (describe(group).error_code, group.listed()) == (NOT_FOUND, None)
    Sharer(group, other).wait_for(1)
    assert topics_with_state(group) == [other]


@pytest.mark.parametrize(
    ("name", "allowed", "refused"),
    [
        ("share.record.lock.duration.ms", "60000", "60001"),
        ("share.delivery.count.limit", "10", "11"),
        ("share.partition.max.record.locks", "100", "99"),
        ("share.session.timeout.ms", "200", "199"),
        ("share.auto.offset.reset", "by_duration:P1DT2H3M4.5S", "by_duration:-PT1H"),
        ("share.auto.offset.reset", "by_duration:pt1h", "by_duration:P1M"),
        ("share.auto.offset.reset", "earliest", "Earliest"),
        ("share.isolation.level", "read_committed", "READ_COMMITTED"),
        ("share.renew.acknowledge.enable", "false", "no"),
        ("errors.deadletterqueue.topic.name", "dlq.jobs", "__jobs"),
    ],
)
def test_a_groups_setting_is_checked(broker, unique_name, name, allowed, refused):
    with Configs(broker.address) as configs:
        group_id = unique_name()
        assert configs.replace(GROUP, group_id, {name: refused}) == ErrorCode.INVALID_CONFIG
        assert configs.replace(GROUP, group_id, {name: allowed}) == ErrorCode.NONE
        configs.wait_for(GROUP, group_id, name, allowed)
