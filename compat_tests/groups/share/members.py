"""Members of a share group that only heartbeat."""

import uuid

from harness.waiting import wait_until
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.share_group_describe import ShareGroupDescribeRequest
from ottla.protocol.messages.share_group_heartbeat import ShareGroupHeartbeatRequest


class Sharer:
    def __init__(self, group, *topics):
        self.group, self.topics = group, list(topics)
        self.id, self.epoch, self.assigned = uuid.uuid4().hex, 0, set()

    def send(self, **fields):
        usual = {"group_id": self.group.name, "member_id": self.id, "member_epoch": self.epoch}
        if self.epoch == 0:
            usual["subscribed_topic_names"] = self.topics
        return self.group.call(ShareGroupHeartbeatRequest(**usual | fields))

    def beat(self, **fields):
        response = self.send(**fields)
        assert response.error_code == ErrorCode.NONE, response
        self.epoch = max(response.member_epoch, 0)
        if response.assignment:
            topics = response.assignment.topic_partitions
            self.assigned = {(t.topic_id, index) for t in topics for index in t.partitions}
        return response

    def wait_for(self, count):
        wait_until(lambda: self.beat() and len(self.assigned) == count, f"{count} partitions", 60)
        return self

    def leave(self):
        return self.beat(member_epoch=-1)


def settle(members, places):
    """Returns once they hold that many partitions between them, at one epoch."""

    def have_settled():
        epochs = {member.beat().member_epoch for member in members}
        return len(epochs) == 1 and sum(len(member.assigned) for member in members) == places

    wait_until(have_settled, "the members to settle", 60)


def describe(group, **fields):
    return group.call(ShareGroupDescribeRequest(group_ids=[group.name], **fields)).groups[0]
