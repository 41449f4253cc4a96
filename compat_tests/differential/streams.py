"""An episode of a Streams group: topologies, sound or not, and the members' steps."""

from compat_tests.differential.scripted import GROUP, ScriptedEpisode
from harness.requests.client import metadata_request
from harness.waiting import wait_until
from ottla.protocol.messages.delete_topics import DeleteTopicsRequest
from ottla.protocol.messages.streams_group_describe import StreamsGroupDescribeRequest
from ottla.protocol.messages.streams_group_heartbeat import (
    CopartitionGroup,
    Endpoint,
    StreamsGroupHeartbeatRequest,
    Subtopology,
    TaskIds,
    TopicInfo,
    Topology,
)

_ROLES = ("active_tasks", "standby_tasks", "warmup_tasks")
_MISSING_INTERNAL_TOPICS = 3
_SETTINGS = {
    "streams.num.standby.replicas": (["0", "1"], ["-1", "3"]),
    "streams.heartbeat.interval.ms": (["6000"], ["1", "15001"]),
}


def _tasks_in(reply):
    return {role: tasks for role in _ROLES if (tasks := getattr(reply, role, None)) is not None}


class StreamsEpisode(ScriptedEpisode):
    REQUESTS = 50

    def _begin(self):
        world = self._world
        self._last = {world.prefix + name: {} for name in self._pick(["m", "m", "mn"])}
        """By member, its epoch and its tasks."""
        self._kafkas_tasks = {member: {} for member in self._last}
        self._instance_ids = {
            member: self._pick([None, None, f"{member}i"]) for member in self._last
        }
        self._topology = self._new_topology()
        return {
            self._heartbeat: 10,
            self._describe: 3,
            self._change_setting: 0.5,
            self._ask_as_of_any_group: 2,
        }

    def _is_compared(self, path):
        """Each broker chooses for itself which of two members gets a task."""
        return len(self._last) == 1 or "_tasks" not in path

    def _request_for(self, request, is_kafka):
        """A member claims the tasks that this broker gave it."""
        own = super()._request_for(request, is_kafka)
        if is_kafka and isinstance(request, StreamsGroupHeartbeatRequest):
            for role, tasks in self._kafkas_tasks.get(request.member_id, {}).items():
                if getattr(request, role) is self._last[request.member_id].get(role):
                    setattr(own, role, tasks)
        return own

    def _new_topology(self):
        a, b, absent = self._world.topics
        log, shuffle = (TopicInfo(name=self._world.prefix + name) for name in ("log", "shuffle"))
        joined = [CopartitionGroup(source_topics=[0, 1])]
        usual = [
            [Subtopology(source_topics=[a])],
            [Subtopology(source_topics=[a], state_changelog_topics=[log])],
            [Subtopology(source_topics=[a, b], copartition_groups=joined)],
            [
                Subtopology(source_topics=[a], repartition_sink_topics=[shuffle.name]),
                Subtopology(repartition_source_topics=[shuffle], state_changelog_topics=[log]),
            ],
        ]
        odd = [
            [Subtopology(source_topics=[absent])],
            [Subtopology(source_topics=["__consumer_offsets"])],
            [Subtopology(source_topics=["bad name"])],
            [Subtopology(source_topic_regex=["a.*"])],
            [Subtopology(repartition_source_topics=[shuffle])],
            [Subtopology(state_changelog_topics=[TopicInfo(name=log.name, partitions=1)])],
        ]
        subtopologies = self._chance.choice(usual * 3 + odd)
        for index, subtopology in enumerate(subtopologies):
            subtopology.subtopology_id = str(index)
        return Topology(epoch=self._pick([0], [1]), subtopologies=subtopologies)

    def _heartbeat(self):
        member_id = self._chance.choice(list(self._last))
        last = self._last[member_id]
        epoch = last.get("member_epoch", 0)
        request = StreamsGroupHeartbeatRequest(
            group_id=self._group(),
            member_id=self._pick([member_id], ["", f"{member_id}x"] if epoch else [""]),
            member_epoch=self._pick([epoch] * 9 + [-1], [0, -2, -3, epoch + 1, epoch - 1]),
            instance_id=self._instance_ids[member_id],
            shutdown_application=self._chance.random() < 0.02,
        )
        if self._pick([request.member_epoch == 0], [True, False]):
            request.rebalance_timeout_ms, request.process_id = 600_000, f"{member_id}p"
            request.topology = self._pick([self._topology] * 5 + [self._new_topology()], [None])
            request.client_tags, request.rack_id = [], self._pick([None, "east"], [""])
            request.user_endpoint = self._pick([None, Endpoint(host=member_id, port=80)])
        if request.member_epoch == 0 or self._chance.random() < 0.7:
            for role in _ROLES:
                setattr(request, role, last.get(role, []) if request.member_epoch else [])
            odd = [None, [TaskIds(subtopology_id="9", partitions=[0])]]
            request.active_tasks = self._pick([request.active_tasks], odd)
        reply = self._send(request)
        if reply.error_code:
            return
        if request.group_id == self._world.groups[0]:
            last["member_epoch"] = max(reply.member_epoch, 0)
            last |= _tasks_in(reply)
            self._kafkas_tasks[member_id] |= _tasks_in(self._kafkas_reply)
        if any(each.status_code == _MISSING_INTERNAL_TOPICS for each in reply.status or ()):
            self._wait_for_internal_topics(request.group_id)

    def _wait_for_internal_topics(self, group_id):
        """Both brokers create them after their reply."""
        if self._has_diverged:
            return
        asked = StreamsGroupDescribeRequest(group_ids=[group_id])
        [group] = self._sides[0].connection.call(asked).groups
        names = {
            topic.name
            for each in group.topology.subtopologies
            for topic in (*each.state_changelog_topics, *each.repartition_source_topics)
        }
        for side in self._sides:

            def exist(side=side):
                topics = side.connection.call(metadata_request(*names)).topics
                return not any(topic.error_code for topic in topics)

            wait_until(exist, "the internal topics")
            side.wait_for_metadata()

    def _describe(self):
        self._send(
            StreamsGroupDescribeRequest(
                group_ids=[self._group()],
                include_authorized_operations=self._pick([False, True]),
                include_topology_description=self._pick([False], [True]),
            )
        )

    def _change_setting(self):
        name = self._chance.choice(list(_SETTINGS))
        self._configure(GROUP, self._world.groups[0], {name: self._pick(*_SETTINGS[name])})

    def run(self):
        super().run()
        names = [self._world.prefix + name for name in ("log", "shuffle")]
        for side in self._sides:
            side.connection.call(DeleteTopicsRequest(topic_names=names, timeout_ms=30_000), 5)
        return self
