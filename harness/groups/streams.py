"""A thread of a Streams application that sends exactly the heartbeats that a test asks for."""

import uuid

from harness.waiting import wait_until
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.streams_group_describe import StreamsGroupDescribeRequest
from ottla.protocol.messages.streams_group_heartbeat import (
    StreamsGroupHeartbeatRequest,
    Subtopology,
    TaskIds,
    TopicInfo,
    Topology,
)

PROMPT = {
    "group.streams.assignment.interval.ms": 0,
    "group.streams.initial.rebalance.delay.ms": 0,
    "group.streams.heartbeat.interval.ms": 100,
    "group.streams.min.heartbeat.interval.ms": 100,
    "group.streams.min.session.timeout.ms": 200,
}


def subtopology(name, *sources, changelogs=(), reads=(), writes=(), **fields):
    """`changelogs` and `reads`, its repartition sources, are names or TopicInfos."""

    def infos(topics):
        return [TopicInfo(name=each) if isinstance(each, str) else each for each in topics]

    return Subtopology(
        subtopology_id=name,
        source_topics=list(sources),
        state_changelog_topics=infos(changelogs),
        repartition_source_topics=infos(reads),
        repartition_sink_topics=list(writes),
        **fields,
    )


def topology(*parts, epoch=0):
    return Topology(epoch=epoch, subtopologies=list(parts))


def as_ids(tasks):
    return [
        TaskIds(subtopology_id=name, partitions=sorted(i for n, i in tasks if n == name))
        for name in sorted({name for name, _ in tasks})
    ]


def as_set(ids):
    return {(each.subtopology_id, index) for each in ids for index in each.partitions}


def describe(group, version=None, **fields):
    request = StreamsGroupDescribeRequest(group_ids=[group.name], **fields)
    return group.call(request, version).groups[0]


class Thread:
    """`fields` are what it says when it joins. It is a process of its own unless they name one."""

    def __init__(self, group, topology, **fields):
        self.group, self.id = group, fields.pop("member_id", uuid.uuid4().hex)
        self.fields = {"topology": topology, "rebalance_timeout_ms": 60_000, "process_id": self.id}
        self.fields |= fields
        self.epoch, self.active, self.standby, self.statuses = 0, set(), set(), {}
        self.endpoint_epoch, self.endpoints = 0, {}

    def send(self, version=None, **fields):
        """One heartbeat, whose response is returned and not acted on."""
        usual = {"group_id": self.group.name, "member_id": self.id, "member_epoch": self.epoch}
        usual["instance_id"] = self.fields.get("instance_id")
        usual["endpoint_information_epoch"] = self.endpoint_epoch
        return self.group.call(StreamsGroupHeartbeatRequest(**usual | fields), version)

    def beat(self, version=None, **fields):
        response = self.send(version, **fields)
        assert response.error_code == ErrorCode.NONE, response
        self.epoch, self.endpoint_epoch = response.member_epoch, response.endpoint_information_epoch
        self.statuses = {each.status_code: each.status_detail for each in response.status}
        if response.active_tasks is not None:
            self.active = as_set(response.active_tasks)
            self.standby = as_set(response.standby_tasks)
        if (endpoints := response.partitions_by_user_endpoint) is not None:
            self.endpoints = {each.user_endpoint.port: each for each in endpoints}
        return response

    def try_join(self, version=None, **fields):
        return self.send(version, **self.fields | owning() | {"member_epoch": 0} | fields)

    def join(self, version=None):
        self.beat(version, member_epoch=0, **owning(), **self.fields)
        return self

    def acknowledge(self):
        return self.beat(**owning(self.active, self.standby))

    def wait_until(self, is_reached, what):
        wait_until(lambda: self.acknowledge() and is_reached(), what)
        return self

    def wait_for(self, count):
        return self.wait_until(lambda: len(self.active) == count, f"{count} active tasks")

    def leave(self, epoch=-1, **fields):
        assert self.beat(member_epoch=epoch, **fields).member_epoch == epoch

    def identity(self, epoch=None):
        epoch = self.epoch if epoch is None else epoch
        return {"member_id": self.id, "generation_id_or_member_epoch": epoch}


def owning(active=(), standby=()):
    return {"active_tasks": as_ids(active), "standby_tasks": as_ids(standby), "warmup_tasks": []}


def settle(*threads):
    def is_stable():
        for thread in threads:
            thread.acknowledge()
        return describe(threads[0].group).group_state == "Stable"

    wait_until(is_stable, "the group to be stable")
    return threads
