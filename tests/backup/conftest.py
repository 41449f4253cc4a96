import contextlib
import itertools

import pytest

from harness.brokers import OttlaBroker
from harness.commands import Ottla
from harness.requests.batches import parse
from harness.requests.client import Client
from ottla._client.client import Client as CommandClient
from ottla.backup.taking import back_up

SETTINGS = {
    "group.streams.assignment.interval.ms": 0,
    "group.streams.initial.rebalance.delay.ms": 0,
    "log.cleaner.backoff.ms": 50,
    "offsets.topic.num.partitions": 1,
    "share.coordinator.state.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
}
COMPACTED = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0, "segment.ms": 1}


class Site:
    """A broker, the folder of its backup, and the brokers that are restored from that."""

    def __init__(self, stack, folder):
        self._stack, self._folder, self._numbers = stack, folder, itertools.count()
        self.backup = folder / "backup"
        self.broker = self.start(OttlaBroker(folder / "first", SETTINGS))
        self.client = self.broker.client
        self.ottla = Ottla("-b", self.broker.bootstrap_servers)

    def start(self, broker):
        self._stack.enter_context(broker)
        broker.client = self._stack.enter_context(Client(broker.address))
        return broker

    def back_up(self, meanwhile=lambda: None):
        """Calls `meanwhile` once, when the first records have been copied."""
        waiting = [meanwhile]

        def on_progress(activity, done, total):
            if activity == "Copying" and waiting:
                waiting.pop()()

        with CommandClient(self.broker.bootstrap_servers) as client:
            return back_up(client, self.backup, None, on_progress)

    def restore(self):
        broker = OttlaBroker(self._folder / f"restored-{next(self._numbers)}", SETTINGS)
        Ottla()("restore", self.backup, "--data-dir", broker.data_dir)
        return self.start(broker)


@pytest.fixture
def site(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Site(stack, tmp_path)


def log_of(client, topic):
    """Its start, its end, and every batch as a consumer gets it."""
    batches, start, end = [], client.start_offset(topic), client.end_offset(topic)
    offset = start
    while offset < end:
        answer = client.fetch(topic, offset)
        assert answer.error_code == 0, answer
        batches += parse(answer.records)
        offset = batches[-1].base_offset + batches[-1].last_offset_delta + 1
    return start, end, batches


def table_of(client, topic):
    return {r.key: r.value for batch in log_of(client, topic)[2] for r in batch.records}
