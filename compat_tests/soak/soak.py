"""One soak: rounds of faults under load, recovery after each, and the checks at the end."""

import contextlib
import random
import re
import statistics
import time
from collections import Counter
from typing import NamedTuple

import psutil

from compat_tests.clients.segments import segment_files
from compat_tests.soak import clients, faults, probe, share_group
from compat_tests.soak.clients import LEDGER, PARTITIONS, TABLE
from compat_tests.soak.disks import SizeLimit
from harness.histories import checker, queues
from harness.histories.history import History
from harness.requests import batches
from harness.waiting import wait_until
from harness.wire import Connection
from harness.zookeeper import ZooKeeper

SURVIVOR = 1
"""This broker is never restarted, so that its memory shows the whole run."""
ALLOWED_GROWTH_MIB = 5
_WARM_UP_S = 60
_PATIENCE_S = 120
_WORKER_COUNT = 4
"""More than the partitions, so that some share one."""
_SETTINGS = {
    "min.insync.replicas": 2,
    "zookeeper.session.timeout.ms": 3000,
    "replica.lag.time.max.ms": 3000,
    "leader.imbalance.check.interval.seconds": 5,
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
    "group.consumer.min.heartbeat.interval.ms": 500,
    "group.consumer.heartbeat.interval.ms": 500,
    "group.consumer.min.session.timeout.ms": 6000,
    "group.consumer.session.timeout.ms": 6000,
    "log.cleaner.backoff.ms": 2000,
    "log.cleaner.max.compaction.lag.ms": 10_000,
    "log.cleaner.delete.retention.ms": probe.DELETE_RETENTION_S * 1000,
    "log.flush.offset.checkpoint.interval.ms": 5000,
    "log.retention.check.interval.ms": 5000,
    "log.segment.delete.delay.ms": 5000,
    **share_group.SETTINGS,
}
_TOPICS = {
    LEDGER: {"internal.segment.bytes": 1 << 17},
    TABLE: {"cleanup.policy": "compact", "max.compaction.lag.ms": 3000},
}
# A compacted log's first copy may rightly start over, and so drop committed records.
_LOGGED_FAULT = re.compile(f"internal error|Could not mirror|is damaged|Dropping commit.*{LEDGER}")


class Fault(NamedTuple):
    kind: str
    node_id: int
    began: float
    ended: float


def random_rounds(seed):
    """Without end: each is its faults, as pairs of a kind and a broker, and their seconds.

    Every other round is calm.
    """
    choose = random.Random(seed)
    while True:
        first, *others = choose.sample([2, 3], 2)
        ending = [(choose.choice(list(faults.ENDING)), first)]
        victims = choose.sample([SURVIVOR, *others], 2)
        passing = list(zip(choose.sample(list(faults.PASSING), 2), victims, strict=True))
        kinds = choose.choice([ending, passing[:1], passing, ending + passing[:1]])
        yield kinds, choose.choice([1, 2.5, 5, 8])
        yield [], choose.choice([0, 2, 10])


class Soak:
    def __init__(self, folder, seed, records_per_s=20, new_disk=SizeLimit, walks_away=True):
        self._folder, self._seed, self._records_per_s = folder, seed, records_per_s
        self._new_disk, self._walks_away = new_disk, walks_away
        began = time.monotonic()
        self.history = History(lambda: time.monotonic() - began)
        self.faults = []
        self.memory = []
        """The time, the broker and its resident MiB."""
        self.lost_reply_count = self.killed_worker_count = 0
        self._clients = []

    def run(self, rounds):
        """Returns the violations."""
        with contextlib.ExitStack() as stack:
            server = stack.enter_context(ZooKeeper(self._folder / "zookeeper"))
            zookeeper = faults.LossyZooKeeper(stack, server)
            self._cluster = faults.FaultyCluster(self._folder, zookeeper, _SETTINGS, self._new_disk)
            stack.enter_context(self._cluster)
            stack.callback(self._abandon_clients)
            self._start_clients()
            self._wait_for_recovery()
            for kinds, hold_s in rounds:
                self._endure(kinds, hold_s)
                self._wait_for_recovery()
            self.lost_reply_count = zookeeper.lost_count
            violations = checker.check(self.history, self._finish())
            self.killed_worker_count = sum(each.kill_count for each in self._workers)
            if self.history.now() > 4 * _WARM_UP_S:
                violations = [*violations, *check_memory(self.memory)]
            return [*violations, *self._internal_errors()]

    def _start_clients(self):
        for topic, config in _TOPICS.items():
            self._cluster.create_topic(topic, PARTITIONS, config=config)
        share_group.set_up(self._cluster, self.history)
        shared, rate = (self._cluster, self.history, self._seed), self._records_per_s
        self._transactors = [
            clients.Transactor(f"transactor-{n}", 10 / rate, self._walks_away, *shared)
            for n in (1, 2)
        ]
        self._members = [
            clients.Member(protocol, number, progress, *shared)
            for protocol, progress in [("classic", Counter()), ("consumer", Counter())]
            for number in (1, 2)
        ]
        progress = Counter()
        self._workers = [share_group.Worker(n, progress, *shared) for n in range(_WORKER_COUNT)]
        self._writers = [
            clients.Writer(LEDGER, rate, *shared),
            clients.Writer(TABLE, rate / 2, *shared),
            probe.Probe([each.name for each in self._transactors], *shared),
            *self._transactors,
        ]
        self._clients = self._writers + self._members + self._workers
        for client in self._clients:
            client.thread.start()

    def _endure(self, kinds, hold_s):
        """The faults are lifted in reverse, so that a broker restarts into a whole cluster."""
        is_mere_outage = [kind for kind, _ in kinds] == [faults.OUTAGE]
        if is_mere_outage:
            self._wait(self._have_preferred_leaders, "the last change of leaders")
            self._wait_for_progress()
        with contextlib.ExitStack() as stack:
            if not kinds:
                stack.enter_context(self._noted_if_steady())
            for kind, node_id in kinds:
                stack.enter_context(self._noted(kind, node_id))
            end = time.monotonic() + hold_s
            self._wait(lambda: time.monotonic() >= end, "the fault's time to pass")
            if is_mere_outage:
                self._wait_for_progress()

    @contextlib.contextmanager
    def _noted_if_steady(self):
        def leaders():
            return {
                (each.partition_index, each.leader_id, each.leader_epoch)
                for node_id in self._cluster.brokers
                for each in self._cluster.partitions(LEDGER, via=node_id)
            }

        before, since = leaders(), self.history.now()
        yield
        until = self.history.now()
        if len(before) == PARTITIONS and leaders() == before:
            self.history.add(queues.Steady(since, until))

    def _have_preferred_leaders(self):
        """A change that is under way when the store goes cannot be finished."""
        return all(
            each.leader_id == each.replica_nodes[0]
            for node_id in self._cluster.brokers
            for topic in self._cluster.metadata(via=node_id).topics
            for each in topic.partitions
        )

    @contextlib.contextmanager
    def _noted(self, kind, node_id):
        began = self.history.now()
        try:
            with (faults.ENDING | faults.PASSING)[kind](self._cluster, node_id):
                yield
        finally:
            self.faults.append(Fault(kind, node_id, began, self.history.now()))

    def _wait_for_recovery(self):
        self._wait_for_progress()
        self._cluster.wait_for_brokers()
        self._cluster.wait_in_sync(timeout_s=_PATIENCE_S)

    def _wait_for_progress(self):
        counts = {(c, duty): c.progress[duty] for c in self._clients for duty in c.duties}

        def stalled():
            return [(c.name, duty) for (c, duty), n in counts.items() if c.progress[duty] <= n]

        try:
            self._wait(lambda: not stalled(), "every client to make progress")
        except TimeoutError as error:
            raise TimeoutError(f"{error}: {stalled()}") from None

    def _wait(self, condition, what):
        def checked():
            for client in self._clients:
                assert not client.failure, f"{client.name} gave up: {client.failure!r}"
            for node_id, broker in self._cluster.brokers.items():
                is_as_meant = broker.is_running or node_id in self._cluster.down
                assert is_as_meant, f"Broker {node_id} ended:\n{broker.output()[-3000:]}"
            self._sample_memory()
            return condition()

        return wait_until(checked, what, _PATIENCE_S)

    def _sample_memory(self):
        now = self.history.now()
        if not self.memory or now > self.memory[-1][0] + 1:
            for node_id, broker in self._cluster.brokers.items():
                if broker.is_running:
                    resident = psutil.Process(broker.pid).memory_info().rss
                    self.memory.append((now, node_id, resident / (1 << 20)))

    def _finish(self):
        self._stop(self._writers)
        # If these never come true, the checker tells why.
        with contextlib.suppress(TimeoutError):
            self._wait(self._have_groups_read_all, "the groups to reach the end")
        self._wait(lambda: share_group.has_no_lag(self._cluster), "the share group to finish")
        self._stop(self._members + self._workers)
        offsets = {
            each.name: self._wait(lambda group=each.name: self._stable_offset(group), "an offset")[
                0
            ]
            for each in self._transactors
        }
        with contextlib.suppress(TimeoutError):
            self._wait(self._freeze_if_settled, "the replicas to settle")
        self._cluster.kill()
        replicas = self._read_replicas()
        compacted = {name for name in replicas if LEDGER not in name}
        groups = sorted({each.group for each in self._members})
        read = [(group, f"{LEDGER}-{index}") for group in groups for index in range(PARTITIONS)]
        return checker.Outcome(replicas, compacted, offsets, read)

    def _stop(self, stopping):
        for client in stopping:
            client.stopping.set()
        self._wait(lambda: not any(c.thread.is_alive() for c in stopping), "clients to finish")

    def _have_groups_read_all(self):
        return all(
            max(each.positions[index] for each in self._members if each.group == group) >= end
            for index, end in enumerate(self._cluster.end_offsets(LEDGER))
            for group in ("classic", "consumer")
        )

    def _stable_offset(self, group):
        with Connection(self._cluster.brokers[self._cluster.coordinator_id(group)].address) as link:
            offset = probe.stable_offset(link, group)
        return offset is not None and [offset]

    def _freeze_if_settled(self):
        """The files are read as they lie, so no write or compaction may be half done."""
        brokers = self._cluster.brokers.values()
        for broker in brokers:
            broker.pause()
        wait_until(
            lambda: all(psutil.Process(b.pid).status() == psutil.STATUS_STOPPED for b in brokers),
            "the brokers to stand still",
        )
        if not any(list(broker.data_dir.glob("*/cleaning-*/0*")) for broker in brokers):
            found = [
                list(map(checker.Contents, r.values())) for r in self._read_replicas().values()
            ]
            if all(
                each.end_offset == replicas[0].end_offset and not each.unfinished
                for replicas in found
                for each in replicas
            ):
                return True
        for broker in brokers:
            broker.resume()
        end = time.monotonic() + 1
        return not wait_until(lambda: time.monotonic() > end, "the brokers to get on")

    def _read_replicas(self):
        topics = [*_TOPICS, "__consumer_offsets", "__transaction_state"]
        topics += [share_group.DEAD_LETTERS, "__share_group_state"]
        return {
            f"{topic}-{index}": {
                node_id: [
                    batch
                    for path in segment_files(broker, topic, index)
                    for batch in batches.parse(path.read_bytes())
                ]
                for node_id, broker in self._cluster.brokers.items()
            }
            for topic in topics
            for index in range(PARTITIONS)
        }

    def _internal_errors(self):
        for node_id, broker in self._cluster.brokers.items():
            for line in broker.output().splitlines():
                if _LOGGED_FAULT.search(line):
                    yield checker.Violation("logged", f"broker {node_id}: {line}")

    def _abandon_clients(self):
        for client in self._clients:
            client.is_abandoned = True
            client.stopping.set()
        for client in self._clients:
            client.thread.join(15)


def survivor_memory(samples):
    """The median of each quarter of the run, in MiB."""
    sizes = [size for _, node_id, size in samples if node_id == SURVIVOR]
    count = len(sizes)
    return [statistics.median(sizes[n * count // 4 : (n + 1) * count // 4 + 1]) for n in range(4)]


def check_memory(samples):
    """The first quarter is for warming up."""
    _, early, _, late = survivor_memory(samples)
    if late > early + ALLOWED_GROWTH_MIB:
        yield checker.Violation("memory grew", f"from {early:.1f} to {late:.1f} MiB")
