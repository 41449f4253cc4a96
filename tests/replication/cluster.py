"""Real brokers in one process and on the mock clock, over a network that a test can hold up."""

import functools
import inspect
import os
import shutil
from functools import partial
from types import SimpleNamespace

import pytest
import trio
import trio.testing

from harness.requests import batches
from ottla.broker.api.dispatch import RequestContext, response_of
from ottla.broker.api.routes import all_routes
from ottla.broker.folder.data_folder import DataFolderError
from ottla.broker.folder.meta_file import read_meta, write_meta
from ottla.broker.log.files import Region
from ottla.broker.platform.disk import Disk
from ottla.broker.server import run_broker
from ottla.broker.serving.accepting import Connections
from ottla.broker.settings import BrokerSettings
from ottla.broker.transport.proof import ProofRequest
from ottla.controller.model import commands
from ottla.protocol import codec, framing
from ottla.protocol.messages import fetch, list_offsets, produce
from tests.replication.inline_store import Stores

ROUTES = all_routes()
TOPIC = "t"
CONTROLLER = 9
"""It starts first and holds no replica, so every word of the controller crosses the network."""
LAG_S = 10


def in_cluster(test):
    """Runs `test(cluster, ...)`, and fails if any broker does."""

    @functools.wraps(test)
    def run(tmp_path, **fixtures):
        async def main():
            async with trio.open_nursery() as nursery:
                cluster = Cluster(tmp_path, nursery, patch)
                await cluster.start(CONTROLLER)
                with trio.fail_after(900):
                    await test(cluster, **fixtures)
                nursery.cancel_scope.cancel()

        with pytest.MonkeyPatch.context() as patch:
            trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))

    first, *others = inspect.signature(test).parameters.values()
    run.__signature__ = inspect.Signature([first.replace(name="tmp_path"), *others])
    return run


async def until(condition, within_s=60):
    deadline = trio.current_time() + within_s
    while not condition():
        assert trio.current_time() < deadline, "the condition never came true"
        await trio.sleep(0.05)


async def handle(broker, request, version=None, context=None):
    route = ROUTES[request.API_KEY]
    if context is None:
        context = RequestContext("PLAINTEXT", "127.0.0.1")
        context.is_broker = True
    context.version = route.max_version if version is None else version
    return await response_of(route.handlers[context.version](broker, context, request))


def content_of(log):
    data, offset = b"", log.start_offset
    while offset < log.end_offset:
        piece = log.read(offset, log.end_offset, 1 << 30, True, True)[0].read()
        data, offset = data + piece, batches.records_in(piece)[-1].offset + 1
    return data


def _encoded(message, version):
    parts = codec.encoder(type(message), version)(message)
    return bytearray().join(part.read() if type(part) is Region else part for part in parts)


def over_the_wire(message, version):
    return codec.decode(type(message), version, _encoded(message, version))


def _channel_of(request):
    return getattr(request, "kind", type(request).__name__.removesuffix("Request"))


async def _run_inline(function, *arguments, **_):
    await trio.lowlevel.checkpoint()
    return function(*arguments)


class Cluster:
    def __init__(self, path, nursery, patch):
        self.path, self.nursery, self.patch = path, nursery, patch
        self.stores = Stores(path / "metadata.db")
        self.nodes = {}
        self.settings = {}
        """For the brokers that start from now on."""
        self.failures = []
        self.sent = []
        """The channel, the sender and the content of every request between brokers."""
        self.versions = set()
        """The receiver, the channel and the version of each."""
        self.offers = {}
        """By broker and API key, the range of versions that it claims in place of its own."""
        self.losing_replies = set()
        """Channels and senders whose next reply is lost."""
        self._held = set()
        self._released = trio.Event()
        patch.setattr(trio.to_thread, "run_sync", _run_inline)
        patch.setattr(Disk, "in_thread", staticmethod(_run_inline))
        patch.setattr(os, "fsync", lambda handle: None)

    def __getitem__(self, node_id):
        return self.nodes[node_id].broker

    def accept(self, node_id, sock):
        """Has that broker serve the socket, and returns its connection."""
        node = self.nodes[node_id]
        if not hasattr(node, "connections"):
            node.connections = Connections(node.services)
            node.services.nursery.start_soon(node.connections.serve, {})
        return node.connections.add(sock, "PLAINTEXT", "127.0.0.1")

    async def start(self, *node_ids):
        for node_id in node_ids:
            self.nodes[node_id] = await self.nursery.start(self._run, node_id)

    async def kill(self, *node_ids):
        for node_id in node_ids:
            node = self.nodes.pop(node_id)
            node.scope.cancel()
            await node.ended.wait()
        await trio.sleep(0.5)

    async def stop(self, node_id):
        self.nodes[node_id].stop.set()
        await self.nodes[node_id].ended.wait()
        await self.kill(node_id)

    def wipe(self, node_id):
        shutil.rmtree(self.folder(node_id))

    def reboot(self, *node_ids):
        for folder in map(self.folder, node_ids):
            fields = read_meta(Disk(), folder).fields
            if fields["running.on"] != "nothing":
                write_meta(Disk(), folder, fields | {"running.on": "old"})

    def lose_power(self, node_id):
        """For a broker that was killed: the machine restarts, without what was never synced."""
        self.reboot(node_id)
        for segment in self.folder(node_id).glob("*/*.log"):
            segment.write_bytes(b"")

    def folder(self, node_id):
        return self.path / str(node_id)

    def hold(self, channel, *node_ids):
        """A channel is "Fetch" or a control message's name, perhaps followed by " reply"."""
        self._held |= {(channel, node_id) for node_id in node_ids}

    def release(self, channel, *node_ids):
        self._held -= {(channel, node_id) for node_id in node_ids}
        self._released.set()
        self._released = trio.Event()

    async def cut_fetches(self, *node_ids):
        """Returns once no earlier fetch of theirs is waiting for records."""
        self.hold("Fetch", *node_ids)
        await trio.sleep(1)

    @property
    def controller(self):
        return next(filter(None, (n.broker.controller.link.local for n in self.nodes.values())))

    def state(self, topic=TOPIC):
        return self.controller._metadata.partition(topic, 0)

    def replica(self, node_id, topic=TOPIC):
        return self[node_id].replicas.partitions[topic, 0]

    def values(self, node_id):
        log = self.replica(node_id).log
        found = batches.records_in(content_of(log))
        return [record.value.decode() for record in found if record.offset >= log.start_offset]

    async def command(self, command):
        outcome = await self[max(self.nodes)].controller.call(command)
        await trio.sleep(0.1)
        return outcome

    async def create(self, *replicas, topic=TOPIC, **config):
        await self.start(*(node_id for node_id in replicas if node_id not in self.nodes))
        config = {name.replace("_", "."): str(value) for name, value in config.items()}
        client = self[max(self.nodes)].controller
        await client.create_topic(topic, assignment=[replicas], config=config)
        await trio.sleep(1)

    async def reassign(self, target):
        return await self.command(commands.Reassign((commands.Move(TOPIC, 0, target),)))

    async def produce(self, node_id, *values, acks=-1, timeout_ms=3000, **header):
        batch = bytearray(batches.build(*(value.encode() for value in values), **header))
        data = produce.PartitionProduceData(index=0, records=memoryview(batch))
        topics = [produce.TopicProduceData(name=TOPIC, partition_data=[data])]
        request = produce.ProduceRequest(acks=acks, timeout_ms=timeout_ms, topic_data=topics)
        return (await handle(self[node_id], request, 12)).responses[0].partition_responses[0]

    async def write(self, node_id, *values, **options):
        assert (await self.produce(node_id, *values, **options)).error_code == 0

    async def begin(self, function, *arguments, **options):
        """Returns a list that will get the result."""
        results = []

        async def run():
            results.append(await function(*arguments, **options))

        self.nursery.start_soon(run)
        await trio.sleep(0.1)
        return results

    async def fetch(self, node_id, offset, follower=None, **wanted):
        partitions = [
            fetch.FetchPartition(
                partition=0, fetch_offset=offset, partition_max_bytes=9999, **wanted
            )
        ]
        topic_id = self.replica(node_id).log.topic_id
        request = fetch.FetchRequest(
            topics=[fetch.FetchTopic(topic_id=topic_id, partitions=partitions)]
        )
        if follower is not None:
            epoch = self[follower].standing.broker_epoch
            request.replica_state = fetch.ReplicaState(replica_id=follower, replica_epoch=epoch)
        return (await handle(self[node_id], request)).responses[0].partitions[0]

    async def latest(self, node_id):
        wanted = list_offsets.ListOffsetsPartition(partition_index=0, timestamp=-1)
        topics = [list_offsets.ListOffsetsTopic(name=TOPIC, partitions=[wanted])]
        request = list_offsets.ListOffsetsRequest(replica_id=-1, topics=topics)
        return (await handle(self[node_id], request)).topics[0].partitions[0]

    async def converged(self):
        """The values that every replica holds, byte for byte, once all are in sync."""
        await until(lambda: set(self.state().isr) == set(self.state().replicas))
        await trio.sleep(2)
        state = self.state()
        assert len({content_of(self.replica(node_id).log) for node_id in state.replicas}) == 1
        return self.values(state.leader)

    async def _run(self, node_id, task_status):
        settings = {
            "broker.id": node_id,
            "log.dirs": self.folder(node_id),
            "listeners": "PLAINTEXT://127.0.0.1:0",
            "advertised.listeners": f"PLAINTEXT://127.0.0.1:{node_id}",
            "replica.lag.time.max.ms": LAG_S * 1000,
            "auto.leader.rebalance.enable": "false",
            "offsets.topic.replication.factor": 1,
            "disk.reserve.bytes": 0,
        }
        node = SimpleNamespace(
            scope=trio.CancelScope(), stop=trio.Event(), ended=trio.Event(), calls=set()
        )

        def on_started(started):
            node.broker, node.services = started.broker, started.services
            task_status.started(node)

        try:
            with node.scope:
                texts = {name: str(value) for name, value in (settings | self.settings).items()}
                await run_broker(
                    BrokerSettings(texts),
                    node.stop,
                    on_started,
                    None,
                    partial(self.stores.open, node_id),
                    partial(self._dial, node_id),
                )
        except DataFolderError as error:
            self.failures.append(error)
        finally:
            for call in node.calls:
                call.cancel()
            if hasattr(node, "broker"):
                node.broker.logs.volume.close_all()
            node.ended.set()

    async def _dial(self, sender, endpoint, client_id):
        """No socket is used: a broker's advertised port is just its id."""
        node, context = self.nodes.get(endpoint.port), RequestContext("PLAINTEXT", "127.0.0.1")
        exchange = partial(self._exchange, sender, node, context)
        return SimpleNamespace(exchange=exchange, close=lambda: None)

    async def _exchange(self, sender, node, context, frame):
        api_key, version = int.from_bytes(frame[4:6]), int.from_bytes(frame[6:8])
        kind, view = ROUTES[api_key].request_class, memoryview(frame)[4:]
        _, offset = framing.parse_request_header(view, version >= kind.FIRST_FLEXIBLE)
        request = codec.decode(kind, version, view[offset:])
        channel = _channel_of(request)
        self.sent.append((channel, sender, request))
        await self._pass(channel, sender)
        if node is None or node.ended.is_set():
            raise ConnectionRefusedError
        self.versions.add((node.broker.node_id, channel, version))
        with trio.CancelScope() as call:
            node.calls.add(call)
            response = await handle(node.broker, request, version, context)
            for offer in response.api_keys if kind is ProofRequest else ():
                if claimed := self.offers.get((node.broker.node_id, offer.api_key)):
                    offer.min_version, offer.max_version = claimed
            header = bytes(4 + framing.response_header_version(kind, version))
            reply = bytearray(header) + _encoded(response, version)
        node.calls.remove(call)
        if call.cancelled_caught:
            raise ConnectionResetError
        await self._pass(f"{channel} reply", sender)
        if (channel, sender) in self.losing_replies:
            self.losing_replies.remove((channel, sender))
            raise ConnectionResetError
        return reply

    async def _pass(self, channel, sender):
        await trio.sleep(0.001)
        while (channel, sender) in self._held:
            await self._released.wait()
