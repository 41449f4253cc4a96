"""The target that sends each request to a whole broker, on a clock that skips its waits."""

import logging
import queue
import socket
import struct
import threading
from contextlib import contextmanager

import pytest
import trio
import trio.testing

from harness.requests.batches import build
from ottla.broker.api.routes import all_routes
from ottla.broker.settings import BrokerSettings
from ottla.controller.model import commands, wire
from ottla.protocol.framing import encode_request
from ottla.protocol.schema import Struct
from tests.fuzz.parsers import NOW_MS
from tests.protocol.samples import samples
from tests.replication import cluster

_REQUESTS_PER_BROKER = 500
_TOPIC_ID = bytes(range(16))
_CLUSTER_ID = "the-real-cluster-id-22"
_ALSO_FROM_BROKERS = (24, 27, 30_000, 30_001, 30_003, 30_020, 30_021)
_SETTINGS = {
    "max.partitions": "50",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.num.partitions": "1",
    "log.cleaner.enable": "false",
}
_PLAUSIBLE = {
    "string": "t",
    "uuid": _TOPIC_ID,
    "int8": 2,
    "int16": 1,
    "int32": 0,
    "int64": 0,
    "records": build(base_timestamp=NOW_MS, max_timestamp=NOW_MS),
}
_COMMANDS = [
    commands.CreateTopics(
        (commands.NewTopic("u", bytes(15) + b"u", 1, 1, ((9,),), {"retention.ms": "1"}),)
    ),
    commands.CreatePartitions((commands.Growth("t", 2),)),
    commands.AlterConfig("topics", "t", {"retention.ms": "1"}, False),
    commands.AllocateProducerIds(9, 10),
    commands.ElectLeaders(True, (("t", 0),)),
    commands.Reassign((commands.Move("t", 0, (9,)),)),
]


def _made_plausible(message):
    """Random values name nothing, and so would stop at each handler's first check."""
    for row in message.FIELDS:
        value = getattr(message, row.name)
        if not isinstance(row.kind, str):
            for each in value if isinstance(value, list) else [value]:
                if isinstance(each, Struct):
                    _made_plausible(each)
        elif row.kind in _PLAUSIBLE:
            usual = 10_000 if row.name.endswith("timeout_ms") else _PLAUSIBLE[row.kind]
            usual = -1 if row.default == -1 else "" if row.name == "member_id" else usual
            setattr(message, row.name, [usual] if row.is_array else usual)
    return message


def _seeds():
    requests = [(wire.to_request(_CLUSTER_ID, command), 0) for command in _COMMANDS]
    for route in all_routes().values():
        for version in route.handlers:
            first, second = samples(route.request_class, version, 2, long=False)
            requests += [(_made_plausible(first), version), (second, version)]
    return [encode_request(request, version, 0, "fuzz")[4:] for request, version in requests]


async def _exchange(brokers, data):
    data = data.replace(_CLUSTER_ID.encode(), brokers[cluster.CONTROLLER].cluster_id.encode())
    ours, theirs = socket.socketpair()
    with ours, trio.move_on_after(3):
        ours.sendall(struct.pack(">i", len(data)) + data)
        ours.shutdown(socket.SHUT_WR)
        connection = brokers.accept(cluster.CONTROLLER, theirs)
        # Or no input would reach the handlers that are for brokers only.
        connection.client.context.is_broker = int.from_bytes(data[:2]) in _ALSO_FROM_BROKERS
        while not connection.is_closed:
            await trio.sleep(0.1)
    connection.close()


async def _serve(folder, inputs, outcomes):
    """Returns whether another broker is wanted."""
    folder.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cluster, "BrokerSettings", lambda texts: BrokerSettings(texts | _SETTINGS))
        async with trio.open_nursery() as nursery:
            brokers = cluster.Cluster(folder, nursery, patch)
            await brokers.start(cluster.CONTROLLER)
            broker = brokers[cluster.CONTROLLER]
            topic = commands.NewTopic("t", _TOPIC_ID, 1, 1, None, {})
            await brokers.command(commands.CreateTopics((topic,)))
            for name in ("__consumer_offsets", "__transaction_state"):
                await broker.internal_topics.ensure(name)
            for _ in range(_REQUESTS_PER_BROKER):
                # Blocks the loop, so that no time passes between inputs.
                if (data := inputs.get()) is None:
                    break
                await _exchange(brokers, data)
                outcomes.put(None)
            nursery.cancel_scope.cancel()
    return data is not None


@contextmanager
def requests(folder):
    """Neither the broker nor the connection may end with an internal error."""
    inputs, outcomes, errors = queue.SimpleQueue(), queue.SimpleQueue(), []

    def serve():
        for number in range(1 << 30):
            clock = trio.testing.MockClock(autojump_threshold=0)
            try:
                if not trio.run(_serve, folder / str(number), inputs, outcomes, clock=clock):
                    return
            except Exception as error:
                outcomes.put(error)

    def run(data):
        inputs.put(data[:100_000])
        if error := outcomes.get(timeout=120) or (errors and errors.pop()):
            raise error

    handler, logger = logging.Handler(), logging.getLogger("ottla")
    handler.emit = lambda record: record.exc_info and errors.append(record.exc_info[1])
    logger.addHandler(handler)
    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield run, _seeds()
    finally:
        inputs.put(None)
        thread.join(120)
        logger.removeHandler(handler)
