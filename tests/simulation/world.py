"""One run: a cluster and its clients, faults for a while, then recovery and the final checks."""

import hashlib
import random
import re
from collections import Counter
from typing import NamedTuple

import trio

from harness.histories import checker
from harness.histories.history import History
from harness.requests import batches
from harness.requests.client import creatable
from ottla.controller.model.metadata import OFFSETS_TOPIC, TRANSACTIONS_TOPIC
from ottla.protocol.messages.create_topics import CreateTopicsRequest
from ottla.protocol.messages.find_coordinator import FindCoordinatorRequest
from ottla.protocol.messages.init_producer_id import InitProducerIdRequest
from tests.simulation import members
from tests.simulation.churn import Churner
from tests.simulation.clients import (
    BRIEF,
    DEAD_LETTERS,
    LEDGER,
    SCRATCH,
    TABLE,
    Client,
    Reader,
    Trimmer,
    Writer,
    label,
)
from tests.simulation.faults import Faults
from tests.simulation.kernel import Kernel
from tests.simulation.machine import Machine
from tests.simulation.network import Network
from tests.simulation.oracle import Oracle
from tests.simulation.outages import Straggler, check_service_goes_on
from tests.simulation.share_group import QueuePlan, ShareGroup
from tests.simulation.store import StoreServer
from tests.simulation.substitutes import substituted
from tests.simulation.transactor import Transactor

_RECOVERY_S = 60
_SESSION_TIMEOUT_S = 1.2
# A replica that is out of sync may rightly start its copy of a compacted log over.
_LOGGED_FAULT = re.compile(f"is damaged|Cannot copy|Dropping committed.*({LEDGER}|{BRIEF})")


class Plan(NamedTuple):
    broker_count: int
    replica_count: int
    min_insync_replicas: int
    syncs_every_write: bool
    """As by default. Otherwise `write.caching` is set."""
    notices_kills: bool
    """As the embedded store does. ZooKeeper waits for the session's timeout."""
    fault_count: int
    load: str
    has_table: bool
    compacts_internal_topics: bool
    has_churn: bool
    queue: QueuePlan | None
    """If a share group takes the readers' place."""

    @classmethod
    def chosen(cls, choose):
        broker_count = choose.choice([1, 2, 3, 3, 3, 3, 3, 3, 4, 4])
        load = choose.choice(
            ["writes"] * 4 + ["transactions"] * 3 + ["classic", "consumer", "trims"]
        )
        may_be_queue = load not in ("classic", "consumer")
        return cls(
            broker_count,
            min(broker_count, 3),
            choose.choice([1, 2, 2, 2]),
            choose.random() < 0.75,
            choose.random() < 0.5,
            choose.randint(2, 6),
            load,
            load in ("writes", "transactions") and choose.random() < 0.4,
            choose.random() < 0.25,
            choose.random() < 0.25,
            QueuePlan.chosen(choose) if may_be_queue and choose.random() < 0.3 else None,
        )

    @property
    def copies(self):
        return min(self.replica_count, self.min_insync_replicas)

    def settings(self):
        settings = {
            "min.insync.replicas": self.min_insync_replicas,
            "disk.reserve.bytes": 0,  # So that any write can meet a full disk.
            "zookeeper.session.timeout.ms": int(_SESSION_TIMEOUT_S * 1000),
            "replica.lag.time.max.ms": 1500,
            "replica.fetch.wait.max.ms": 1000,
            "replica.fetch.max.bytes": 400,
            "replica.socket.timeout.ms": 1500,
            "log.index.interval.bytes": 200,
            "log.flush.offset.checkpoint.interval.ms": 4000,
            "log.initial.task.delay.ms": 2000,
            "log.scrub.interval.ms": 4000,
            "log.cleaner.backoff.ms": 1000,
            "log.cleaner.delete.retention.ms": 500,
            "offsets.topic.num.partitions": 1,
            "offsets.commit.timeout.ms": 1000,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.min.isr": self.min_insync_replicas,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
            "group.min.session.timeout.ms": 1000,
            "group.consumer.min.heartbeat.interval.ms": 500,
            "group.consumer.heartbeat.interval.ms": 500,
            "group.consumer.min.session.timeout.ms": 1000,
            "group.consumer.session.timeout.ms": members.SESSION_TIMEOUT_MS,
        }
        if self.load == "trims":
            settings |= {"log.initial.task.delay.ms": 0, "log.retention.check.interval.ms": 700}
            settings["log.segment.delete.delay.ms"] = 100
        if not self.syncs_every_write:
            settings["write.caching"] = "true"
        if self.compacts_internal_topics:
            settings["log.cleaner.max.compaction.lag.ms"] = 2000
        return settings | (self.queue.settings(self.min_insync_replicas) if self.queue else {})


class World:
    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.plan = Plan.chosen(self.random)
        self.oracle = Oracle(self)
        self.kernel = Kernel(self.random, self.oracle.after_instant)
        self.network, self.store = Network(self), StoreServer(self, _SESSION_TIMEOUT_S)
        self.history = History(lambda: self.kernel.now)
        node_ids, settings = range(1, self.plan.broker_count + 1), self.plan.settings()
        self.machines = {node_id: Machine(self, node_id, settings) for node_id in node_ids}
        self.machine_list = list(self.machines.values())
        self.is_calm = self.is_settled = False
        self.needs_operator = self.accepts_losses = self.expects_strays = False
        self.is_store_harmed = self.plan.has_churn
        """Or must not be: the churner takes the store's word for which topic is there."""
        self._churner = None
        self.flips = []
        self.reached, self.notes = set(), []
        self.topic_ids, self.ledger_indexes = {}, range(0)
        self._outcome, self._logged_faults = None, []

    def run(self):
        """Raises if anything is wrong."""
        try:
            with substituted(self):
                self.kernel.run(self._main)
        finally:
            self.store.connection.close()
        violations = [*checker.check(self.history, self._outcome), *self._logged_faults]
        assert not violations, "\n".join(map(str, violations))

    def digest(self):
        """Tells two runs apart if any step, or any byte of a log, differs."""
        story = self.kernel.steps, self.notes, self.history.events, self._outcome.replicas
        return hashlib.sha256(repr(story).encode()).hexdigest()[:16]

    def note(self, text):
        self.notes.append((self.kernel.now, text))

    def reach(self, what):
        self.reached.add(what)

    def on_logged(self, record):
        process, text = self.kernel.task.process, record.getMessage()
        if process.is_alive:
            self.note(f"Broker {process.machine.node_id} logs: {text}")
            if text.startswith("Cut a torn tail"):
                self.reach("torn tail")
            if self.accepts_losses and f"{SCRATCH}-0" in text and "is missing from" in text:
                process.machine.needs_repair = True
                process.machine.stop.set()
            if " aside as " in text and not (self.expects_strays and SCRATCH in text):
                self._logged_faults.append(checker.Violation("logged", text))
            # Between a failed sync and its exit, a broker's log may really be damaged.
            has_flips = any(flip.machine is process.machine for flip in self.flips)
            may_be_damaged = has_flips or process.machine.disk.has_dropped_writes
            is_excused = may_be_damaged and "is damaged" in text
            if record.exc_info or (_LOGGED_FAULT.search(text) and not is_excused):
                self._logged_faults.append(checker.Violation("logged", f"{text} {record.exc_info}"))

    async def _main(self):
        for machine in self.machine_list:
            machine.start()
        await self.until(self._is_formed, "the cluster to form", 0.02)
        self.store.back_up()
        partitions = await self._create_topics()
        if share_group := self.plan.queue and ShareGroup(self, partitions):
            await share_group.set_up()
        self.store.back_up()
        kept = [each for each in partitions if each[0] != BRIEF and not share_group]
        readers = {each: Reader(self, f"reader-{label(each)}") for each in kept}
        group_positions = Counter()
        async with trio.open_nursery() as reading:
            if self.plan.load in ("classic", "consumer"):
                readers, owners = {}, {}
                kind = (
                    members.ClassicMember if self.plan.load == "classic" else members.ConsumerMember
                )
                for number in (1, 2):
                    reading.start_soon(kind(self, f"member-{number}").run, group_positions, owners)
            if share_group:
                await share_group.start_workers(reading)
            for partition, reader in readers.items():
                reading.start_soon(reader.run, partition)
            transactors = await self._write_through_faults(partitions)
            await self.until(self._has_settled, "every replica to be in sync and stable")
            self.is_settled = True
            ends = {each: self._leader_log(each).end_offset for each in kept}

            def has_read(each):
                return (readers[each].position if readers else group_positions[each]) >= ends[each]

            await self.until(lambda: all(map(has_read, ends)), "readers to reach the end")
            if share_group:
                await share_group.wait_until_done(_RECOVERY_S)
            reading.cancel_scope.cancel()
        with trio.fail_after(_RECOVERY_S):
            asker = Client(self, "asker")
            offsets = {name: await asker.fetch_offset(name, 0, name) for name in transactors}
        await self.until(self._has_settled, "every replica to be in sync and stable")
        if self._churner:
            await self.until(self._churner.is_settled, "the churner's topic to settle")
            self._churner.check()
        for node_id in self.machines if self.needs_operator else ():
            try:
                await self.network.call(node_id, InitProducerIdRequest(transactional_id=None), 4)
            except ConnectionError:  # It served on, and has only now read the harmed store.
                await self.until(self._has_settled, "the repaired cluster to settle")
        await self.until(self._has_settled, "what was written meanwhile to be copied")
        for flip in reversed(self.flips):
            flip.undo_if_deleted()
        replicas = {label(name): self._stored_batches(name) for name in self.oracle.states}
        whole = LEDGER, BRIEF, DEAD_LETTERS
        compacted = {name for name in replicas if not name.startswith(whole)}
        read = [(readers[each].name if readers else members.GROUP, label(each)) for each in kept]
        self._outcome = checker.Outcome(replicas, compacted, offsets, read)

    async def _create_topics(self):
        plan, call = self.plan, self.network.call
        count = 2 if plan.load != "writes" and not plan.has_table else 1
        counts = {LEDGER: 0 if plan.load == "writes" and plan.has_table else count}
        counts[TABLE] = int(plan.has_table)
        if plan.load == "trims":
            counts = {LEDGER: 0, BRIEF: 1}
        configs = {
            BRIEF: {"internal.segment.bytes": 1024, "retention.bytes": 500},
            LEDGER: {"internal.segment.bytes": self.random.choice([1024, 1 << 20])},
            TABLE: {"cleanup.policy": "compact", "max.compaction.lag.ms": 1000},
        }
        topics = [creatable(t, n, plan.replica_count, configs[t]) for t, n in counts.items() if n]
        for created in (await call(1, CreateTopicsRequest(topics=topics), 7)).topics:
            assert not created.error_code, created
            self.topic_ids[created.name] = created.topic_id
        self.ledger_indexes = range(counts[LEDGER])
        self._commits_offsets = plan.load == "transactions" and self.random.random() < 0.6
        has_group = plan.queue or plan.load in ("classic", "consumer")
        needs = {OFFSETS_TOPIC: self._commits_offsets or has_group}
        needs[TRANSACTIONS_TOPIC] = plan.load == "transactions"
        for key_type, is_needed in enumerate(needs.values()):
            if is_needed:
                await call(1, FindCoordinatorRequest(key="any", key_type=key_type), 3)
        return [(topic, index) for topic, count in counts.items() for index in range(count)]

    async def _write_through_faults(self, partitions):
        """Returns the names of the transactors that commit offsets."""
        names = []
        with trio.CancelScope() as writing:
            async with trio.open_nursery() as nursery:
                for number in range(self.random.choice([1, 1, 2])):
                    if self.plan.load == "transactions":
                        names.append(f"transactor-{number}")
                        flow = self.random.random() < 0.5, self._commits_offsets
                        nursery.start_soon(Transactor(self, names[-1]).run, partitions, *flow)
                    else:
                        partition = partitions[number % len(partitions)]
                        kind = Trimmer if self.plan.load == "trims" else Writer
                        nursery.start_soon(kind(self, f"writer-{number}").run, partition)
                faults, straggler = Faults(self), Straggler(self)
                nursery.start_soon(straggler.run, partitions)
                if self.random.random() < 0.08:
                    await check_service_goes_on(self, straggler)
                if self.plan.has_churn:
                    self._churner = Churner(self, faults)
                    nursery.start_soon(self._churner.run)
                await faults.inflict()
                self.note("The faults are over.")
                self.is_calm = True
                self.kernel.call_at(self.kernel.now + _RECOVERY_S, writing.cancel)
        assert not writing.cancelled_caught, f"The writers never finished: {self._describe()}"
        return names if self._commits_offsets else []

    async def until(self, condition, what, pause_s=0.1):
        deadline = self.kernel.now + _RECOVERY_S
        while not condition():
            assert self.kernel.now < deadline, f"Gave up waiting for {what}: {self._describe()}"
            await trio.sleep(pause_s)

    def _is_formed(self):
        return all(
            machine.is_serving
            and not machine.stop.is_set()
            and machine.broker.replicas.is_current
            and machine.broker.store in self.store.sessions
            and len(machine.broker.metadata.usable_brokers) == len(self.machines)
            for machine in self.machine_list
        )

    def _has_settled(self):
        if not self._is_formed() or any(flip.is_in_a_record() for flip in self.flips):
            return False
        for name, stored in self.oracle.states.items():
            states = {machine.broker.metadata.partition(*name) for machine in self.machine_list}
            state = states.pop()
            if states or state is None or state.partition_epoch != stored.partition_epoch:
                return False
            if state.is_moving or set(state.isr) != set(state.replicas):
                return False
            logs = [self.machines[n].broker.logs.logs[name][0] for n in state.replicas]
            if any(log.is_damaged for log in logs):
                return False
            if {log.end_offset for log in logs} != {self._leader_log(name).last_stable_offset}:
                return False
        return True

    def _leader_log(self, name):
        return self.machines[self.oracle.states[name].leader].broker.logs.logs[name][0]

    def _stored_batches(self, name):
        """From where every replica's log has started."""
        machines = [self.machines[node_id] for node_id in self.oracle.states[name].isr]
        start_offset = max(each.broker.logs.logs[name][0].start_offset for each in machines)
        assert not start_offset or name[0] == BRIEF, f"{name} has lost its start."
        return {
            machine.node_id: [
                batch
                for file in machine.segments(name)
                for batch in batches.parse(file.data)
                if batch.base_offset >= start_offset
            ]
            for machine in machines
        }

    def _describe(self):
        lines = [f"{name}: {state}" for name, state in self.oracle.states.items()]
        for machine in self.machine_list:
            lines.append(f"broker {machine.node_id}, serving: {machine.is_serving}")
            for name, (log, _) in machine.broker.logs.logs.items() if machine.broker else ():
                ends = log.last_stable_offset, log.high_watermark, log.end_offset
                lines.append(f"  {label(name)}: stable, committed and written up to {ends}")
        return "".join(f"\n  {line}" for line in lines)
