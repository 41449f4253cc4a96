"""The workers of one share group. They accept, release, reject, renew, stall and die."""

import itertools
from collections import defaultdict
from typing import NamedTuple

import trio

from harness.groups import shares
from harness.histories import history as events
from harness.histories import queues
from harness.requests import batches
from ottla.protocol.errors import ErrorCode
from ottla.protocol.framing import decode_response, encode_request
from ottla.protocol.messages import share_acknowledge, share_fetch
from ottla.protocol.messages.share_acknowledge import AcknowledgeType
from ottla.protocol.messages.share_group_heartbeat import ShareGroupHeartbeatRequest
from tests.simulation.clients import GROUPS, PASSING, Client, label
from tests.simulation.network import Link

GROUP = "workers"
LOCK_S, HEARTBEAT_S = 1.5, 1
_TIMEOUT_S = 2.5
_VERSION = 2
_GAP = "gap"
_VERDICTS = {queues.ACCEPT: 7, queues.RELEASE: 4, queues.REJECT: 1, queues.RENEW: 2, None: 2}
_OUT_OF_GROUP = {
    ErrorCode.FENCED_MEMBER_EPOCH,
    ErrorCode.GROUP_ID_NOT_FOUND,
    ErrorCode.UNKNOWN_MEMBER_ID,
}
_OUT_OF_SESSION = {ErrorCode.INVALID_SHARE_SESSION_EPOCH, ErrorCode.SHARE_SESSION_NOT_FOUND}
_PASSING = {*PASSING, ErrorCode.UNKNOWN_TOPIC_ID, ErrorCode.FENCED_STATE_EPOCH}


class _Place(NamedTuple):
    partition: tuple
    offset: int


class _Session:
    """With one broker, over one connection."""

    def __init__(self, network, node_id):
        self.node_id, self.link = node_id, Link(network, node_id)
        self.epoch = 0
        self.partitions = []
        self.held = {}
        """Whether each place has a record."""
        self.alive_at = trio.current_time()


class _GoneError(Exception):
    """The worker's process ends."""


async def work(world, name, partitions):
    for life in itertools.count():
        try:
            await _Worker(world, f"{name}.{life}", partitions).run()
        except _GoneError:
            await trio.sleep(0.1)


class _Worker(Client):
    def __init__(self, world, name, partitions):
        super().__init__(world, name)
        self._topics = {world.topic_ids[topic]: topic for topic, _ in partitions}
        self._member_epoch, self._beat_at = 0, 0
        self._assigned, self._sessions = [], {}
        self._leaders = {}
        """As a real client does, it stays with a leader for a while unless that sends it away."""
        self._acquire_mode = self.random.randrange(2)

    async def run(self):
        while True:
            if trio.current_time() >= self._beat_at:
                await self._beat(self._member_epoch)
            wanted = defaultdict(list, {n: [] for n, s in self._sessions.items() if s.held})
            for partition in self._assigned:
                if partition not in self._leaders or self.random.random() < 0.1:
                    self._leaders[partition] = (state := self.route(partition)) and state.leader
                if (leader := self._leaders[partition]) is None:
                    del self._leaders[partition]
                else:
                    wanted[leader].append(partition)
            for node_id, partitions in wanted.items():
                await self._visit(node_id, partitions)
            await self.pause(0.3 if self._assigned else 0.15)
            if not self.world.is_calm and any(each.held for each in self._sessions.values()):
                await self._tempt_fate()

    async def _beat(self, epoch):
        topics = sorted(self._topics.values()) if epoch == 0 else None
        request = ShareGroupHeartbeatRequest(
            group_id=GROUP, member_id=self.name, member_epoch=epoch, subscribed_topic_names=topics
        )
        response = await self.call(GROUPS, request, 1, timeout_s=0.5)
        if response is None or response.error_code in _OUT_OF_GROUP:
            self._member_epoch = 0  # The answer that was lost may have held an assignment.
        elif response.error_code:
            assert response.error_code in PASSING, f"A heartbeat got {response}."
        else:
            self._member_epoch = response.member_epoch
            if response.assignment:
                topics = response.assignment.topic_partitions
                self._assigned = [
                    (self._topics[each.topic_id], n) for each in topics for n in each.partitions
                ]
        self._beat_at = trio.current_time() + (HEARTBEAT_S if self._assigned else 0)

    async def _tempt_fate(self):
        luck = self.random.random()
        if luck < 0.06:
            await trio.sleep(LOCK_S * self.random.uniform(0.8, 1.5))
        elif luck < 0.1:
            self.world.reach("silent death of a worker")
            raise _GoneError
        elif luck < 0.15:
            self.record(queues.Disconnected(self.name, trio.current_time()))
            for session in list(self._sessions.values()):
                if luck < 0.125:
                    session.link.hang_up()
                else:
                    session.epoch = share_fetch.CLOSING_EPOCH
                    await self._acknowledge(session, self._verdicts(session, may_renew=False))
            if luck >= 0.125:
                await self._beat(-1)
            raise _GoneError

    async def _visit(self, node_id, partitions):
        if node_id not in self._sessions:
            self._sessions[node_id] = _Session(self.world.network, node_id)
        session = self._sessions[node_id]
        verdicts = self._verdicts(session)
        rides_along = partitions and self.random.random() < 0.6
        if verdicts and (queues.RENEW in verdicts.values() or not rides_along):
            await self._acknowledge(session, verdicts)
            verdicts = {}
        if partitions and node_id in self._sessions:
            await self._fetch(session, partitions, verdicts)

    def _verdicts(self, session, may_renew=True):
        verdicts = {}
        for place, has_record in sorted(session.held.items()):
            [verdict] = self.random.choices(list(_VERDICTS), list(_VERDICTS.values()))
            if self.world.is_settled or (verdict == queues.RENEW and not may_renew):
                verdict = queues.ACCEPT
            if verdict:
                verdicts[place] = verdict if has_record else _GAP
        return verdicts

    def _answering(self, session, verdicts):
        """Returns the batches by partition."""
        by_partition = defaultdict(list)
        for place, verdict in verdicts.items():
            if verdict != _GAP:
                where = label(place.partition), place.offset
                self.record(queues.Answering(self.name, *where, verdict))
            if verdict != queues.RENEW:
                del session.held[place]
            found, kind = by_partition[place.partition], AcknowledgeType[verdict.upper()]
            if found and found[-1].last_offset + 1 == place.offset:
                found[-1].last_offset += 1
                found[-1].acknowledge_types.append(kind)
            else:
                found.append(shares.batch(place.offset, place.offset, kind))
        return by_partition

    def _answered(self, session, verdicts, partition, error):
        self._check(partition, error, ErrorCode.INVALID_RECORD_STATE)
        for place, verdict in verdicts.items():
            if place.partition != partition or verdict == _GAP:
                continue
            if error in (ErrorCode.NONE, ErrorCode.INVALID_RECORD_STATE):
                self.record(queues.Answered(self.name, label(partition), place.offset, not error))
                self.world.reach("refused answer" if error else f"confirmed {verdict}")
            if error:
                session.held.pop(place, None)

    async def _acknowledge(self, session, verdicts):
        acks = self._answering(session, verdicts)
        kinds = share_acknowledge.AcknowledgeTopic, share_acknowledge.AcknowledgePartition
        request = share_acknowledge.ShareAcknowledgeRequest(
            topics=self._topics_of(kinds, list(acks), acks),
            is_renew_ack=queues.RENEW in verdicts.values(),
        )
        for partition, answer in await self._exchange(session, request):
            self._answered(session, verdicts, partition, answer.error_code)

    async def _fetch(self, session, partitions, verdicts):
        acks, choose = self._answering(session, verdicts), self.random
        named = list(dict.fromkeys([*partitions, *acks]))
        forgotten = [
            share_fetch.ForgottenTopic(topic_id=self.world.topic_ids[topic], partitions=[index])
            for topic, index in session.partitions
            if (topic, index) not in named
        ]
        request = share_fetch.ShareFetchRequest(
            topics=self._topics_of(
                (share_fetch.FetchTopic, share_fetch.FetchPartition), named, acks
            ),
            forgotten_topics_data=forgotten,
            max_wait_ms=choose.choice([0, 400, 400]),
            min_bytes=1,
            max_bytes=choose.choice([150, 5000, 5000]),
            max_records=choose.choice([1, 4, 500]),
            batch_size=choose.choice([2, 500]),
            share_acquire_mode=self._acquire_mode,
        )
        session.partitions, asked_at = named, trio.current_time()
        terms = {each: self._term(session, each) for each in named}
        answers = await self._exchange(session, request)
        for partition, answer in answers:
            if partition in acks:
                self._answered(session, verdicts, partition, answer.acknowledge_error_code)
            # Until a sound copy can be had, a worker is told of the damage.
            of_damage = [ErrorCode.CORRUPT_MESSAGE] * bool(self.world.flips)
            self._check(partition, answer.error_code, *of_damage)
            if answer.error_code not in (ErrorCode.NONE, ErrorCode.NOT_LEADER_OR_FOLLOWER):
                self.record(queues.Missed(label(partition)))
            term = terms[partition] if terms[partition] == self._term(session, partition) else None
            self._take(session, partition, answer, asked_at, term)

    def _take(self, session, partition, answer, asked_at, term):
        names = {
            record.offset: events.name_of(record)
            for batch in batches.parse(answer.records or b"")
            if not batch.attributes & batches.CONTROL
            for record in batch.records
        }
        for span in answer.acquired_records:
            for offset in range(span.first_offset, span.last_offset + 1):
                session.held[_Place(partition, offset)] = offset in names
                if offset in names:
                    what = label(partition), offset, names[offset], span.delivery_count
                    self.record(queues.Delivered(self.name, *what, asked_at, term))

    def _term(self, session, partition):
        machine = self.world.machines[session.node_id]
        state = machine.is_serving and machine.broker.metadata.partition(*partition)
        if not state:
            return None
        return f"epoch {state.leader_epoch} in start {machine.start_count} of {session.node_id}"

    def _topics_of(self, kinds, partitions, acks):
        topic_class, partition_class = kinds
        by_topic = defaultdict(list)
        for topic, index in partitions:
            found = acks.get((topic, index), [])
            by_topic[self.world.topic_ids[topic]].append(
                partition_class(partition_index=index, acknowledgement_batches=found)
            )
        return [topic_class(topic_id=key, partitions=each) for key, each in by_topic.items()]

    def _check(self, partition, error, *expected):
        assert error in {0, *_PASSING, *expected}, f"{self.name} got {ErrorCode(error)!r}."
        if error in _PASSING:
            self._leaders.pop(partition, None)

    async def _exchange(self, session, request):
        """Returns pairs of a partition and its answer, or none if the session is over."""
        request.group_id, request.member_id = GROUP, self.name
        request.share_session_epoch, asked_at = session.epoch, trio.current_time()
        response = None
        with trio.move_on_after(_TIMEOUT_S) as waiting:
            try:
                reply = await session.link.exchange(encode_request(request, _VERSION, 0, "worker"))
                response = decode_response(type(request), _VERSION, reply)[1]
            except ConnectionError:
                pass
        if response is not None and not response.error_code:
            session.epoch, session.alive_at = session.epoch + 1, asked_at
            topics = [(self._topics[each.topic_id], each.partitions) for each in response.responses]
            return [((t, each.partition_index), each) for t, found in topics for each in found]
        assert response is None or response.error_code in _OUT_OF_SESSION, response
        self.record(queues.Disconnected(self.name, session.alive_at))
        if response is None and (waiting.cancelled_caught or session.link.was_served):
            for partition in session.partitions * (type(request) is share_fetch.ShareFetchRequest):
                self.record(queues.Missed(label(partition), waiting.cancelled_caught))
        if waiting.cancelled_caught:
            raise _GoneError  # The request might still arrive, and pass for one of a new session.
        del self._sessions[session.node_id]
        self._leaders.clear()
        return []
