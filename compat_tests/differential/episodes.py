"""An episode is one seed's requests, on topics, groups and producers of its own."""

import contextlib
import itertools
import queue
import random
import threading
import time
import uuid
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from compat_tests.differential.comparison import Ids, Normalizer, differences
from compat_tests.differential.generator import Generator
from compat_tests.differential.world import World
from harness.proof import prove
from harness.requests.client import Client, creatable
from harness.requests.quotas import CLIENT, PRODUCE_RATE, alter, entry
from harness.requests.transactions import Producer
from harness.waiting import wait_until
from harness.wire import Connection
from ottla.broker.api.routes import all_routes
from ottla.protocol.codec import EncodeError
from ottla.protocol.messages.api_versions import ApiVersionsRequest
from ottla.protocol.messages.consumer_group_describe import ConsumerGroupDescribeRequest
from ottla.protocol.messages.create_topics import CreateTopicsRequest
from ottla.protocol.messages.delete_topics import DeleteTopicsRequest
from ottla.protocol.messages.describe_client_quotas import (
    ComponentData,
    DescribeClientQuotasRequest,
)
from ottla.protocol.messages.describe_groups import DescribeGroupsRequest
from ottla.protocol.messages.describe_transactions import DescribeTransactionsRequest
from ottla.protocol.messages.metadata import MetadataRequest, MetadataRequestTopic

SETTINGS = {
    "auto.create.topics.enable": False,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "log.retention.check.interval.ms": None,
    "log.initial.task.delay.ms": 2**31 - 1,
    "log.segment.delete.delay.ms": 1000,
    "controller.quorum.append.linger.ms": 0,
    "group.coordinator.append.linger.ms": 0,
    "group.consumer.assignors": "range",
    "group.consumer.session.timeout.ms": 60_000,
    "group.consumer.assignment.interval.ms": 0,
    "group.consumer.assignor.offload.enable": False,
    "group.share.session.timeout.ms": 60_000,
    "group.share.record.lock.duration.ms": 60_000,
    "group.share.assignment.interval.ms": 0,
    "group.share.assignor.offload.enable": False,
    "share.coordinator.append.linger.ms": 0,
    "share.coordinator.state.topic.num.partitions": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "group.streams.session.timeout.ms": 60_000,
    "group.streams.assignment.interval.ms": 0,
    "group.streams.initial.rebalance.delay.ms": 0,
    "group.streams.assignor.offload.enable": False,
}
CLOSED, WAITING = "closed", "waiting"
_CLIENT_ID = "differential"
_FENCED = 47, 90
_JOIN_GROUP, _INIT_PRODUCER_ID, _CONCURRENT = 11, 22, 51
_PATIENCE_S = 5
_MAY_WAIT = {11, 14}
_GROUP_WRITES = {11, 12, 13, 14, 42, 68}
_TRANSACTION_WRITES = {22, 26}
_METADATA_WRITES = {19, 20, 33, 37, 44, 45, 49}
_ADD_PARTITIONS_TO_TXN, _WRITE_TXN_MARKERS = 24, 27
_WRITES = {0, 8, 21, 24, 25, 27, 28, 47} | _GROUP_WRITES | _TRANSACTION_WRITES | _METADATA_WRITES
_WRITES |= {71, 72, 76, 78, 79, 88, 91, 92}
# compat_tests/security holds these to Kafka, on a broker where they have an effect.
_SECURITY_KEYS = (17, 29, 30, 31, 36, 50, 51)
# Fields chosen one by one would hardly ever make sense in these, so they have their own episodes.
_SCRIPTED_KEYS = (71, 72, 74, 76, 77, 78, 79, 88, 89, 90, 91, 92, 93)
# Episodes share the empty transactional id, and Kafka fails one of two checks of an id at once.
_EMPTY_ID_TURN = threading.Lock()
_WEIGHTS = {
    0: 8,
    1: 5,
    2: 2,
    8: 2,
    9: 2,
    11: 3,
    14: 2,
    22: 2,
    24: 2,
    26: 3,
    28: 2,
    68: 3,
    20: 0.3,
    27: 0.3,
}


class Mismatch(NamedTuple):
    seed: int
    api: str
    version: int
    request: object
    path: str
    ours: object
    theirs: object


class Side:
    """One broker."""

    def __init__(self, broker):
        self.is_kafka = broker.is_kafka
        self._broker, self._address = broker, broker.address
        self._name = f"e-{uuid.uuid4().hex}"
        self._closing = contextlib.ExitStack()
        self._barriers = itertools.count(10**9)
        with Client(broker.address) as client:
            client.offsets_topic()
            Producer(client, transactional_id=self._name).start()
            wait_until(
                lambda: (
                    not client.call(DescribeGroupsRequest(groups=["g"]), 5).groups[0].error_code
                ),
                "groups",
            )
        self.connection = self.connect()

    def connect(self, client_id=_CLIENT_ID):
        return Connection(self._address, client_id, _PATIENCE_S)

    def connection_for(self, key, version):
        if key == _WRITE_TXN_MARKERS or (key == _ADD_PARTITIONS_TO_TXN and version >= 4):
            return self._closing.enter_context(prove(self.connect(), self._broker))
        return self.connect() if key in _MAY_WAIT else self.connection

    def close_brokers_connections(self):
        self._closing.close()

    def receive(self, connection):
        try:
            return connection.receive()
        except (ConnectionError, TimeoutError) as error:
            if connection is self.connection:
                connection.close()
                self.connection = self.connect()
            return CLOSED if isinstance(error, ConnectionError) else WAITING

    def wait_for_metadata(self):
        """Kafka acts on a change after its reply. Once it shows two later ones, it has."""
        component = ComponentData(entity_type=CLIENT, match=self._name)
        request = DescribeClientQuotasRequest(components=[component])
        for value in itertools.islice(self._barriers, 2 * self.is_kafka):
            alter(self.connection, entry({CLIENT: self._name}, {PRODUCE_RATE: value}))
            wait_until(
                lambda value=value: (
                    [v.value for e in self.connection.call(request).entries for v in e.values]
                    == [value]
                ),
                "Kafka's broker to catch up",
            )

    def wait_for_markers(self, transactional_ids):
        def have_ended():
            states = self.connection.call(request).transaction_states
            return not any(state.transaction_state.startswith("Prepare") for state in states)

        request = DescribeTransactionsRequest(transactional_ids=transactional_ids)
        with contextlib.suppress(TimeoutError):
            wait_until(have_ended, "the markers", 2)


def shared_versions(kafka):
    theirs = {
        each.api_key: each for each in kafka.connection.call(ApiVersionsRequest(), 0).api_keys
    }
    return {
        # Kafka 4 advertises Produce from version 0, and refuses those before 3.
        key: [
            v
            for v in sorted(route.handlers)
            if max(theirs[key].min_version, 3 * (key == 0)) <= v <= theirs[key].max_version
        ]
        for key, route in sorted(all_routes().items())
        if route.is_advertised and key in theirs and key not in _SECURITY_KEYS
    }


class Episode:
    """Requests of any kind. A subclass has its own `_moves`."""

    REQUESTS = 150

    def __init__(self, sides, versions, seed):
        self._sides = sides
        self._versions = versions
        self._seed = seed
        self._chance = random.Random(seed)
        self._world = World(f"e-{uuid.uuid4().hex[:8]}-")
        self._ids = Ids()
        self._waiting = []
        self._has_diverged = False
        self.sent = []
        self.transcript = []
        self.mismatches = []

    def run(self):
        """It ends early if a write has had different outcomes."""
        world = self._world
        self._step(
            CreateTopicsRequest(
                topics=[creatable(n, 2) for n in world.topics[:2]], timeout_ms=30_000
            ),
            7,
        )
        moves = self._moves()
        while len(self.sent) < self.REQUESTS and not self._has_diverged:
            next(moves)
        moves.close()
        for *_, connections in self._waiting:
            for connection in connections:
                connection.close()
        for side in self._sides:
            side.close_brokers_connections()
            names = [*world.topics, f"{world.prefix}absent"]
            side.connection.call(DeleteTopicsRequest(topic_names=names, timeout_ms=30_000), 5)
        return self

    def _moves(self):
        """Yields wherever the episode may end."""
        world, keys = self._world, [key for key in self._versions if key not in _SCRIPTED_KEYS]
        generator, weights = Generator(self._chance, world), [_WEIGHTS.get(key, 1) for key in keys]
        while True:
            yield
            [key] = self._chance.choices(keys, weights)
            version = self._chance.choice(self._versions[key])
            with contextlib.suppress(EncodeError):
                request = generator.request(all_routes()[key].request_class, version)
                if world.switches_back(request):  # A listed difference that no reply identifies.
                    continue
                is_shared = getattr(request, "transactional_id", None) == ""
                with _EMPTY_ID_TURN if is_shared else contextlib.nullcontext():
                    self._step(request, version)

    def _step(self, request, version, connections=None):
        """Returns ottla's reply, unless that may wait."""
        key, sides, reply = request.API_KEY, self._sides, None
        connections = connections or [side.connection_for(key, version) for side in sides]
        for side, connection in zip(sides, connections, strict=True):
            connection.send(self._request_for(request, side.is_kafka), version)
        self.sent.append((request, version))
        if key in _MAY_WAIT:
            self.transcript.append(f"{self._seed} Sent {request}")
            self._waiting.append((request, version, connections))
        else:
            reply = self._compare(request, version, connections)
        if key in _METADATA_WRITES:
            sides[1].wait_for_metadata()
            self._learn_topic_ids()
        if key in _TRANSACTION_WRITES:
            for side in sides:
                side.wait_for_markers(self._world.transactional_ids)
        if key in _GROUP_WRITES and self._waiting:
            self._collect_waiting()
        if key in _GROUP_WRITES and self._world.has_consumer_groups and not self._has_diverged:
            # A reply shows little of such a group, and a difference there spoils all that follows.
            known, groups = (
                len(self.mismatches),
                [*self._world.groups, f"{self._world.prefix}absent"],
            )
            self._step(ConsumerGroupDescribeRequest(group_ids=groups), 1)
            self._has_diverged = len(self.mismatches) > known
        if key == _JOIN_GROUP and self._world.has_consumer_groups:
            # Kafka has deleted such a group by now, which it shows only later.
            asked = ConsumerGroupDescribeRequest(group_ids=[request.group_id])
            self._has_diverged |= sides[0].connection.call(asked).groups[0].group_state == "Empty"
        return reply

    def _collect_waiting(self):
        """Joins and syncs wait for other members. ottla's reply says when Kafka's is due."""
        request = DescribeGroupsRequest(groups=[*self._world.groups, f"{self._world.prefix}absent"])

        def shapes(side):
            groups = side.connection.call(request, 5).groups
            return sorted((g.group_id, g.group_state, len(g.members)) for g in groups)

        if not self._waiting[-1][2][0].has_response(0.02):
            time.sleep(0.02)  # Nothing shows that Kafka has taken in a request which waits.
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: shapes(self._sides[0]) == shapes(self._sides[1]), "the groups", 1)
        for waiting in list(self._waiting):
            if any(connection.has_response() for connection in waiting[2]):
                self._waiting.remove(waiting)
                self._compare(*waiting)
                for connection in waiting[2]:
                    connection.close()

    def _learn_topic_ids(self):
        request = MetadataRequest(topics=[MetadataRequestTopic(name=n) for n in self._world.topics])
        ours, theirs = (side.connection.call(request, 12) for side in self._sides)
        self._ids.pair(ours, theirs)
        self._world.topic_ids |= {t.name: t.topic_id for t in ours.topics if not t.error_code}

    def _compare(self, request, version, connections):
        ours, theirs = (s.receive(c) for s, c in zip(self._sides, connections, strict=True))
        key, api = request.API_KEY, type(request).__name__.removesuffix("Request")
        if key == _INIT_PRODUCER_ID and getattr(theirs, "error_code", 0) == _CONCURRENT:
            # ottla holds the request until the abort is over. Kafka's clients have to repeat it.
            kafka = self._sides[1]
            kafka.wait_for_markers(self._world.transactional_ids)
            theirs = kafka.connection.call(self._ids.request_for(request, True), version)
        if not isinstance(ours, str) and not isinstance(theirs, str):
            self._ids.pair(ours, theirs)
            self._world.learn(request, version, ours)
        reply, self._kafkas_reply = ours, theirs
        ours = Normalizer(self._world, key, version, lambda kind, own: own).plain(ours)
        theirs = Normalizer(self._world, key, version, self._ids.as_ours).plain(theirs)
        found = [
            Mismatch(self._seed, api, version, request, *each)
            for each in differences(ours, theirs)
            if self._is_compared(each[0])
        ]
        self.mismatches += found
        self.transcript.append(
            f"{self._seed} {api} {version} {request} -> {ours}" + f" BUT {theirs}" * bool(found)
        )
        # Kafka has aborted the successor's transaction by now, and ottla has not.
        self._has_diverged |= key == _INIT_PRODUCER_ID and ours["error_code"] in _FENCED
        self._has_diverged |= self._world.has_mixed_writes
        if key == 1 and found:
            self._world.session = (0, 0)
        self._has_diverged |= key in _WRITES and any(_is_outcome(each) for each in found)
        return reply

    def _request_for(self, request, is_kafka):
        return self._ids.request_for(request, is_kafka)

    def _is_compared(self, path):
        return True


def _is_outcome(mismatch):
    """Two refusals leave the same state, whatever their codes."""
    values = mismatch.ours, mismatch.theirs
    if mismatch.path.endswith("error_code"):
        return 0 in values
    harmless = ("log_start_offset", "topic_id", "configs", "interval_ms", "endpoint", "_tasks")
    return not any(part in mismatch.path for part in harmless)


def episodes(brokers, runs, threads=6):
    """`brokers` are ottla and Kafka, started with SETTINGS. A run is a class of episode and a seed.

    Much of an episode is waiting.
    """

    def run(kind, seed):
        sides = idle.get()
        try:
            return kind(sides, versions, seed).run()
        finally:
            idle.put(sides)

    idle, running = queue.SimpleQueue(), deque()
    for _ in range(threads):
        idle.put(sides := list(map(Side, brokers)))
    versions = shared_versions(sides[1])
    with ThreadPoolExecutor(threads) as pool:
        try:
            for kind, seed in runs:
                running.append(pool.submit(run, kind, seed))
                if len(running) > 2 * threads:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
