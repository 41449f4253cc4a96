"""An episode of a share group: its members, its workers' sessions and its offsets."""

from dataclasses import dataclass, field

from compat_tests.differential.generator import UNKNOWN_ID, Batch
from compat_tests.differential.scripted import GROUP, ScriptedEpisode
from harness.groups.shares import ACCEPT, GAP, REJECT, RELEASE, RENEW, acquired_in, batch
from harness.requests.batches import Record
from harness.waiting import wait_until
from ottla.protocol.messages import alter_share_group_offsets as alter
from ottla.protocol.messages import delete_share_group_offsets as delete
from ottla.protocol.messages import describe_share_group_offsets as describe
from ottla.protocol.messages import share_acknowledge, share_fetch
from ottla.protocol.messages.produce import PartitionProduceData, ProduceRequest, TopicProduceData
from ottla.protocol.messages.share_group_describe import ShareGroupDescribeRequest
from ottla.protocol.messages.share_group_heartbeat import ShareGroupHeartbeatRequest

_LOAD_MS = 4000
_RESETS = (42, 91, 92)
_SETTINGS = {
    "share.delivery.count.limit": (["2", "3", "10"], ["1", "11"]),
    "share.record.lock.duration.ms": (["60000", "59000"], ["1000", "soon"]),
    "share.renew.acknowledge.enable": (["true", "false"], ["no"]),
    "share.isolation.level": (["read_committed", "read_uncommitted"], ["READ_COMMITTED"]),
    "share.partition.max.record.locks": (["100", "4000"], ["99", "4001"]),
}


@dataclass
class _Worker:
    """Reads partition 0 of the first topic. With several, a reply need not wait for them all."""

    member_id: str
    connections: list
    epoch: int = 0
    held: list = field(default_factory=list)


class ShareEpisode(ScriptedEpisode):
    _was_fetched = _is_loaded = _is_outdated = False

    def _begin(self):
        world = self._world
        self._epochs = {world.prefix + name: 0 for name in self._pick(["m", "mn"])}
        self._workers = [_Worker(world.prefix + name, self._connect()) for name in "vw"]
        self._end_offset = 0
        self._configure(GROUP, world.groups[0], {"share.auto.offset.reset": "earliest"})
        self._beat(next(iter(self._epochs)), group_id=world.groups[0], topics=world.topics[:1])
        return {
            self._heartbeat: 5,
            self._leave_all: 1,
            self._describe: 2,
            self._produce: 2,
            self._fetch: 6,
            self._acknowledge: 5,
            self._describe_offsets: 3,
            self._alter_offsets: 0.4,
            self._delete_offsets: 0.3,
            self._change_setting: 0.5,
            self._list_config_resources: 0.3,
            self._ask_as_of_any_group: 2,
        }

    def _is_compared(self, path):
        """Each broker chooses for itself which of two members gets a partition."""
        return len(self._epochs) == 1 or not path.startswith(("assignment", "groups.members.assi"))

    # Members

    def _heartbeat(self):
        member_id = self._chance.choice(list(self._epochs))
        epoch = self._epochs[member_id]
        self._beat(
            self._pick([member_id], ["", "x" * 37]),
            group_id=self._group(),
            epoch=self._pick([epoch] * 5 + [-1], [0, -2, epoch + 1, epoch - 1]),
            topics=self._pick([None, None, self._topics()]) if epoch else self._topics(),
            rack_id=self._pick([None, None, "east"], [""]),
        )

    def _leave_all(self):
        for member_id in self._epochs:
            self._beat(member_id, self._world.groups[0], epoch=-1)

    def _beat(self, member_id, group_id, epoch=0, topics=None, rack_id=None):
        request = ShareGroupHeartbeatRequest(
            group_id=group_id,
            member_id=member_id,
            member_epoch=epoch,
            rack_id=rack_id,
            subscribed_topic_names=topics,
        )
        reply = self._send(request)
        if not reply.error_code and group_id == self._world.groups[0]:
            self._epochs[member_id] = max(reply.member_epoch, 0)
        if not reply.error_code and not self._has_diverged:
            for side in self._sides:
                wait_until(lambda side=side: self._is_initialized(side, group_id), "share state")

    def _is_initialized(self, side, group_id):
        """Both brokers make the state after their reply."""
        [group] = side.connection.call(ShareGroupDescribeRequest(group_ids=[group_id])).groups
        wanted = {name for member in group.members for name in member.subscribed_topic_names}
        asked = describe.DescribeShareGroupOffsetsRequestGroup(group_id=group_id, topics=None)
        request = describe.DescribeShareGroupOffsetsRequest(groups=[asked])
        [offsets] = side.connection.call(request).groups
        ready = {topic.topic_name for topic in offsets.topics if len(topic.partitions) == 2}
        return wanted & self._world.topic_ids.keys() <= ready

    def _describe(self):
        self._send(
            ShareGroupDescribeRequest(
                group_ids=[self._group()], include_authorized_operations=self._pick([False, True])
            )
        )

    def _change_setting(self):
        name = self._chance.choice(list(_SETTINGS))
        self._configure(GROUP, self._world.groups[0], {name: self._pick(*_SETTINGS[name])})

    # Records

    def _produce(self):
        world = self._world
        records = [Record(b"v", None, world.began_ms - 1000, [])] * self._chance.randint(1, 4)
        data = PartitionProduceData(records=Batch(records, "none", None, -1, -1, False, ()))
        topics = [TopicProduceData(name=world.topics[0], partition_data=[data])]
        self._step(ProduceRequest(acks=-1, timeout_ms=30_000, topic_data=topics), 12)
        self._end_offset += len(records)

    def _fetch(self):
        worker = self._chance.choice(self._workers)
        if not self._is_loaded:
            self._produce()  # So that both brokers can be made to wait until they have the state.
        # Whether a record that is released here is in this reply again is a race in Kafka.
        acks = (
            self._acks(worker, [ACCEPT, REJECT])
            if worker.held and self._chance.random() < 0.3
            else []
        )
        partition = share_fetch.FetchPartition(acknowledgement_batches=acks)
        topics = [share_fetch.FetchTopic(topic_id=self._topic_id(), partitions=[partition])]
        request = share_fetch.ShareFetchRequest(
            **self._session(worker),
            max_wait_ms=0 if self._is_loaded else _LOAD_MS,
            min_bytes=1,
            max_records=self._pick([1, 3, 500]),
            batch_size=self._pick([2, 500]),
            share_acquire_mode=self._pick([0, 1]),
            topics=topics,
        )
        reply = self._in_session(worker, request)
        for first, last, _ in acquired_in(reply):
            self._is_loaded = True
            worker.held += range(first, last + 1)

    def _acknowledge(self):
        worker = self._chance.choice(self._workers)
        if not worker.held and self._chance.random() < 0.9:
            return
        acks = self._acks(worker, [ACCEPT, ACCEPT, RELEASE, RELEASE, REJECT, RENEW])
        partition = share_acknowledge.AcknowledgePartition(
            partition_index=self._pick([0], [9]), acknowledgement_batches=acks
        )
        topic_id = self._pick([self._topic_id()], [UNKNOWN_ID])
        request = share_acknowledge.ShareAcknowledgeRequest(
            **self._session(worker),
            is_renew_ack=any(RENEW in each.acknowledge_types for each in acks),
            topics=[share_acknowledge.AcknowledgeTopic(topic_id=topic_id, partitions=[partition])],
        )
        self._in_session(worker, request)

    def _acks(self, worker, types):
        if not worker.held:
            return self._pick([[batch(0, 0, ACCEPT)]], [[]])
        first = last = worker.held.pop(self._chance.randrange(len(worker.held)))
        while last + 1 in worker.held and self._chance.random() < 0.7:
            worker.held.remove(last := last + 1)
        chosen = self._chance.choices(types, k=self._pick([1, last - first + 1]))
        odd = [
            [batch(last + 1, first, ACCEPT)],
            [batch(first, last, 9)],
            [batch(first, last)],
            [batch(first, last, GAP)],
            [batch(first, last + 99, ACCEPT)],
            [batch(first, last, ACCEPT)] * 2,
        ]
        return self._pick([[batch(first, last, *chosen)]], odd)

    def _session(self, worker):
        return {
            "group_id": self._pick(self._world.groups[:1], [None]),
            "member_id": self._pick([worker.member_id], [None, ""]),
            "share_session_epoch": self._pick([worker.epoch], [worker.epoch + 1, -2]),
        }

    def _in_session(self, worker, request):
        if self._is_outdated:
            return share_fetch.ShareFetchResponse()
        reply = self._send(request, worker.connections)
        if not reply.error_code:
            self._was_fetched = True
            worker.epoch = request.share_session_epoch + 1
        return reply

    def _topic_id(self):
        return self._world.topic_ids[self._world.topics[0]]

    # Offsets

    def _describe_offsets(self):
        # Kafka takes many seconds to answer for a partition that does not exist.
        topics = [
            describe.DescribeShareGroupOffsetsRequestTopic(
                topic_name=name, partitions=self._pick([[0], [0, 1]], [[]])
            )
            for name in self._topics()
        ]
        asked = describe.DescribeShareGroupOffsetsRequestGroup(
            group_id=self._group(), topics=self._pick([topics, None])
        )
        self._send(describe.DescribeShareGroupOffsetsRequest(groups=[asked]))

    def _alter_offsets(self):
        if self._chance.random() < 0.7:
            self._leave_all()
        # Given only partitions that do not exist, Kafka would count the topic as one it has read.
        partitions = [
            alter.AlterShareGroupOffsetsRequestPartition(
                partition_index=index, start_offset=self._chance.randint(0, self._end_offset)
            )
            for index in self._pick([[0], [1], [0, 1]], [[0, 9]])
        ]
        topics = [
            alter.AlterShareGroupOffsetsRequestTopic(topic_name=name, partitions=partitions)
            for name in self._topics()
        ]
        self._send(alter.AlterShareGroupOffsetsRequest(group_id=self._group(), topics=topics))

    def _delete_offsets(self):
        if self._chance.random() < 0.7:
            self._leave_all()
        topics = [delete.DeleteShareGroupOffsetsRequestTopic(topic_name=n) for n in self._topics()]
        self._send(delete.DeleteShareGroupOffsetsRequest(group_id=self._group(), topics=topics))

    def _step(self, request, version, connections=None):
        reply = super()._step(request, version, connections)
        if self._was_fetched and request.API_KEY in _RESETS:
            # Kafka's leader goes on from what it had read, until one of its writes is fenced.
            outcomes = getattr(reply, "results", [reply])
            self._is_outdated |= any(not outcome.error_code for outcome in outcomes)
        return reply
