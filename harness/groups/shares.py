"""A worker of a share group that sends exactly the requests that a test asks for."""

import uuid
from typing import NamedTuple

from harness.requests.batches import records_in
from harness.waiting import wait_until
from harness.wire import Connection
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages import share_acknowledge, share_fetch
from ottla.protocol.messages.describe_configs import (
    DescribeConfigsRequest,
    DescribeConfigsResource,
)
from ottla.protocol.messages.incremental_alter_configs import (
    AlterableConfig,
    AlterConfigsResource,
    IncrementalAlterConfigsRequest,
)
from ottla.protocol.messages.share_acknowledge import AcknowledgementBatch, AcknowledgeType
from ottla.protocol.messages.share_group_heartbeat import ShareGroupHeartbeatRequest

GAP, ACCEPT, RELEASE, REJECT, RENEW = AcknowledgeType
PROMPT = {
    "group.share.assignment.interval.ms": 0,
    "group.share.heartbeat.interval.ms": 100,
    "group.share.min.heartbeat.interval.ms": 100,
    "group.share.min.record.lock.duration.ms": 1000,
    "share.coordinator.state.topic.num.partitions": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
}
"""Settings for a lone broker whose workers wait for nothing."""
FROM_EARLIEST = {"share.auto.offset.reset": "earliest"}
_GROUP_RESOURCE = 32


class Delivery(NamedTuple):
    partition: int
    offset: int
    count: int
    value: bytes | None


def configure(group, settings):
    """Sets a group's settings, and returns once its broker shows them."""
    resource = {"resource_type": _GROUP_RESOURCE, "resource_name": group.name}
    wanted = {name: str(value) for name, value in settings.items()}
    configs = [AlterableConfig(name=name, value=value) for name, value in wanted.items()]
    resources = [AlterConfigsResource(**resource, configs=configs)]
    [result] = group.call(IncrementalAlterConfigsRequest(resources=resources)).responses
    assert result.error_code == ErrorCode.NONE, result
    asked = DescribeConfigsResource(**resource, configuration_keys=list(wanted))

    def shown():
        [described] = group.call(DescribeConfigsRequest(resources=[asked])).results
        return {entry.name: entry.value for entry in described.configs}

    wait_until(lambda: shown() == wanted, "the group's settings")


def batch(first_offset, last_offset, *types):
    """An acknowledgement with one type for all of these offsets, or one for each."""
    return AcknowledgementBatch(
        first_offset=first_offset, last_offset=last_offset, acknowledge_types=list(types)
    )


def answers_in(response):
    """By partition."""
    return {answer.partition_index: answer for t in response.responses for answer in t.partitions}


def acquired_in(response, partition=0):
    """Triples of a first offset, a last offset and a delivery count."""
    answer = answers_in(response).get(partition)
    spans = answer.acquired_records if answer else []
    return [(span.first_offset, span.last_offset, span.delivery_count) for span in spans]


def deliveries_in(response):
    """The acquired offsets that hold a record."""
    return [
        Delivery(index, record.offset, span.delivery_count, record.value)
        for index, answer in answers_in(response).items()
        for record in records_in(answer.records or b"")
        for span in answer.acquired_records
        if span.first_offset <= record.offset <= span.last_offset
    ]


class Worker:
    """Reads one topic, which has a `name` and an `id`, for a `harness.groups.client.Group`.

    It heartbeats through the group, and fetches from the group's broker unless given `address`.
    """

    def __init__(self, group, topic, partitions=(0,), address=None, member_id=None):
        self.group, self.topic, self.partitions = group, topic, list(partitions)
        self.id = member_id or uuid.uuid4().hex
        self.member_epoch = self.session_epoch = 0
        self.connection = Connection(address) if address else group.connect()

    def close(self):
        self.connection.close()

    def join(self):
        """Returns once it is assigned its partitions, whose state then exists."""
        wanted = {(self.topic.id, index) for index in self.partitions}

        def is_assigned():
            assignment = self._beat(self.member_epoch).assignment
            topics = assignment.topic_partitions if assignment else []
            return wanted <= {(t.topic_id, index) for t in topics for index in t.partitions}

        wait_until(is_assigned, "an assignment", 60)
        return self

    def leave(self):
        self._beat(-1)
        self.member_epoch = 0

    def _beat(self, epoch):
        request = ShareGroupHeartbeatRequest(
            group_id=self.group.name,
            member_id=self.id,
            member_epoch=epoch,
            subscribed_topic_names=[self.topic.name] if epoch == 0 else None,
        )
        response = self.group.call(request)
        assert response.error_code == ErrorCode.NONE, response
        self.member_epoch = response.member_epoch
        return response

    def fetch_request(self, acks=None, **fields):
        """`acks` maps partitions to lists of `batch`. It counts as the session's next request."""
        acks = acks or {}
        is_opening = fields.get("share_session_epoch", self.session_epoch) == 0
        partitions = [
            share_fetch.FetchPartition(partition_index=i, acknowledgement_batches=acks.get(i, []))
            for i in dict.fromkeys([*(self.partitions if is_opening else []), *acks])
        ]
        topic = share_fetch.FetchTopic(topic_id=self.topic.id, partitions=partitions)
        usual = {"max_wait_ms": 0, "min_bytes": 1, "max_records": 500, "batch_size": 500}
        usual["topics"] = [topic] if partitions else []
        return share_fetch.ShareFetchRequest(**usual | self._identity(fields) | fields)

    def acknowledge_request(self, acks, **fields):
        partitions = [
            share_acknowledge.AcknowledgePartition(partition_index=i, acknowledgement_batches=each)
            for i, each in acks.items()
        ]
        topic = share_acknowledge.AcknowledgeTopic(topic_id=self.topic.id, partitions=partitions)
        usual = {"topics": [topic] if partitions else []}
        return share_acknowledge.ShareAcknowledgeRequest(**usual | self._identity(fields) | fields)

    def _identity(self, fields):
        """A request whose epoch the test chose does not move the session on, unless it opens it."""
        epoch = fields.get("share_session_epoch", self.session_epoch)
        if epoch in (0, self.session_epoch):
            self.session_epoch = epoch + 1
        return {"group_id": self.group.name, "member_id": self.id, "share_session_epoch": epoch}

    def fetch(self, acks=None, version=None, **fields):
        """One ShareFetch, and its response."""
        return self.connection.call(self.fetch_request(acks, **fields), version)

    def wait_for_records(self, **fields):
        """The first response that acquires any."""

        def attempt():
            response = self.fetch(**{"max_wait_ms": 500} | fields)
            assert response.error_code == ErrorCode.NONE, response
            return any(each.acquired_records for each in answers_in(response).values()) and response

        return wait_until(attempt, "records")

    def take(self, **fields):
        """Waits for records, and returns them as `Delivery`."""
        return deliveries_in(self.wait_for_records(**fields))

    def acknowledge(self, *batches, partition=0, version=None, **fields):
        """One ShareAcknowledge. Returns the request's error, or else the partition's."""
        request = self.acknowledge_request({partition: list(batches)}, **fields)
        response = self.connection.call(request, version)
        return response.error_code or answers_in(response)[partition].error_code

    def settle(self, deliveries, kind=ACCEPT):
        """Acknowledges these, which must succeed."""
        for index in {each.partition for each in deliveries}:
            offsets = sorted(each.offset for each in deliveries if each.partition == index)
            batches = [batch(offset, offset, kind) for offset in offsets]
            error = self.acknowledge(*batches, partition=index, is_renew_ack=kind == RENEW)
            assert error == ErrorCode.NONE, error

    def close_session(self):
        response = self.connection.call(self.acknowledge_request({}, share_session_epoch=-1))
        assert response.error_code == ErrorCode.NONE, response
        self.session_epoch = 0
