"""Records per second, as the workers of a new share group accept all of a full topic."""

import contextlib
import itertools
import statistics
import subprocess
import time
import uuid
from pathlib import Path

from benchmarks import systems
from benchmarks.clients import CLIENT_JVM
from benchmarks.prebuilt import Prebuilt
from benchmarks.report import Row
from benchmarks.shares_prebuilt import MAX_WAIT_MS, PrebuiltWorkers
from benchmarks.workloads import Workload
from harness.groups import shares
from harness.groups.client import Group
from harness.java import compiled, java_command
from harness.processes import spawn
from harness.requests.client import Topic, metadata_request

WORKER_COUNTS = (1, 50)
MIN_RATIO = 1.0

# A producer's default batches.
_WORKLOAD = Workload("shares", "", "prebuilt", batch_bytes=16_384, share_of_records=0.25)
# Some are gone by the time that the last of Java's workers has joined.
_MIN_RECORDS = 500_000
# Kafka's JVM takes that long to compile what it runs.
_WARM_UP_S = 40
_SETTINGS = {
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    # Only so that the workers join sooner, which is not timed.
    "group.share.min.heartbeat.interval.ms": 1000,
    "group.share.heartbeat.interval.ms": 1000,
}


class JavaWorkers:
    """Java's share consumers, in one JVM that stays up."""

    def __enter__(self):
        classes = [compiled(Path(__file__).with_name("ShareWorkers.java"))]
        command = java_command("ShareWorkers", jvm_options=CLIENT_JVM, extra_classpath=classes)
        self.process = spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        return self

    def __exit__(self, *exception):
        with self.process:
            self.process.kill()

    def accept_all(self, group, topic, partition_count, worker_count, records, on_start):
        """Returns how many records were timed, and the seconds."""
        names = group.broker.bootstrap_servers, topic.name, group.name
        numbers = partition_count, worker_count, records, MAX_WAIT_MS
        print(*names, *numbers, file=self.process.stdin, flush=True)
        self._next_line()
        on_start()
        return tuple(map(float, self._next_line()))

    def dismiss(self):
        print(file=self.process.stdin, flush=True)
        self._next_line()

    def _next_line(self):
        if not (words := self.process.stdout.readline().split()):
            raise RuntimeError("The Java client failed, and says why above.")
        return words


def measure(run):
    def new_broker(name, folder):
        return systems.new_broker(name, folder, _SETTINGS)

    records = max(_WORKLOAD.records_in(run), _MIN_RECORDS)
    with contextlib.ExitStack() as stack:
        clients = {"Java": stack.enter_context(JavaWorkers()), "prebuilt": PrebuiltWorkers()}
        brokers = systems.start_both(stack, new_broker, run.folder)
        for broker in brokers.values():
            systems.create_topic(broker, _WORKLOAD.name, _WORKLOAD.partitions)
            Prebuilt().produce(broker, _WORKLOAD.name, _WORKLOAD, records)
        warm_at, counts = time.monotonic() + _WARM_UP_S, itertools.cycle(WORKER_COUNTS)
        while not run.is_quick and time.monotonic() < warm_at:
            _drain(brokers["kafka"], clients["prebuilt"], next(counts), records)
        return [
            row
            for (name, client), count in itertools.product(clients.items(), WORKER_COUNTS)
            for row in _compare(run, brokers, name, client, count, records)
        ]


def _compare(run, brokers, client_name, client, worker_count, records):
    def measure_once(name):
        records_per_s, cpu_us, client_share = _drain(brokers[name], client, worker_count, records)
        if name == "ottla":
            client_shares.append(client_share)
        return records_per_s / 1000, cpu_us

    client_shares = []
    title = f"Share group: {client_name}, {worker_count} worker{'s' * (worker_count > 1)}"
    speed = Row(title, "1,000 records/s", 0, min_ratio=MIN_RATIO)
    cpu = Row(title, "broker CPU µs a record")
    rows = run.compare([speed, cpu], measure_once, warms_up=isinstance(client, JavaWorkers))
    speed.client_share = statistics.median(client_shares[-run.round_count :])
    return rows


def _drain(broker, client, worker_count, records):
    """Returns records a second, the broker's CPU µs for each, and the workers' CPU share."""

    def note_cpu():
        readings.append((systems.cpu_s(broker), systems.cpu_s(client.process)))

    readings = []
    with contextlib.closing(Group(broker, f"workers-{uuid.uuid4().hex[:8]}")) as group:
        shares.configure(group, shares.FROM_EARLIEST)
        [found] = group.call(metadata_request(_WORKLOAD.name)).topics
        sizes = _WORKLOAD.partitions, worker_count, records
        count, seconds = client.accept_all(
            group, Topic(found.name, found.topic_id), *sizes, note_cpu
        )
        note_cpu()
        client.dismiss()
    broker_s, client_s = (after - before for before, after in zip(*readings, strict=True))
    return count / seconds, broker_s / count * 1e6, client_s / (client_s + broker_s)
