"""Looks into every broker after each instant in which it ran, and into each write to the store.

A record is known here by its offset and leader epoch. The checker compares contents at the end.
"""

import re
from collections import defaultdict

from ottla.controller.model.metadata import NO_LEADER
from ottla.controller.znodes import layout as znodes
from ottla.protocol.records.batch import split_batches
from tests.simulation.clients import SCRATCH

_STATE_PATH = re.compile(r"/brokers/topics/([^/]+)/partitions/(\d+)/state")


def _age(state):
    """A repaired store starts the partition epoch anew, under a higher leader epoch."""
    return state.leader_epoch, state.partition_epoch


class Oracle:
    def __init__(self, world):
        self._world = world
        self.states = {}
        """Each partition's, as the store has it, without the replicas."""
        self._leaders = {}
        self._committed = defaultdict(list)
        """The epoch of each offset that was ever below a high watermark."""
        self._seen = {}
        self._producer_ids = set()
        self.ahead_of_store = set()
        """The brokers that have not been repaired since the store was rolled back."""

    def has_commits(self, name):
        return bool(self._committed[name])

    def committed_count(self, name):
        return len(self._committed[name])

    def is_committed(self, name, header):
        epochs = self._committed[name][header.next_offset - 1 : header.next_offset]
        return epochs == [header.leader_epoch]

    def on_producer_id(self, producer_id):
        assert producer_id not in self._producer_ids, f"Producer id {producer_id} is issued twice."
        self._producer_ids.add(producer_id)
        return producer_id

    def on_stored(self, paths):
        for path in paths:
            if path == znodes.CONTROLLER_EPOCH and self.states:
                self._world.reach("new controller epoch")
            elif path.startswith(f"{znodes.BROKER_IDS}/"):
                node_id = int(path.rpartition("/")[2])
                assert node_id not in self.ahead_of_store, f"Broker {node_id} uses an older store."
            elif (found := _STATE_PATH.fullmatch(path)) and found[1] != SCRATCH:
                name = found[1], int(found[2])
                [node] = self._world.store.tree.get_many([path])
                self._on_state(name, znodes.decode_state(*name, node, ()))

    def after_instant(self, process):
        machine = process.machine
        if machine is None or machine.process is not process or not machine.is_serving:
            return
        for name, partition in machine.broker.replicas.partitions.items():
            log = partition.log
            marks = log, log.high_watermark, log.end_offset, partition.state, partition.followers
            before = self._seen.get((machine, name))
            if marks != before and name[0] != SCRATCH:
                self._seen[machine, name] = marks
                checked_offset = before[1] if before and before[0] is log else 0
                self._check_replica(machine.node_id, name, partition, checked_offset)

    def _on_state(self, name, state):
        old, reach = self.states.get(name, state), self._world.reach
        self._world.note(f"{name} is stored as {state}.")
        assert state.leader_epoch >= old.leader_epoch, f"The leader epoch of {name} fell."
        leader = self._leaders.setdefault((name, state.leader_epoch), state.leader)
        assert leader == state.leader, f"{name} has two leaders in one epoch."
        self.states[name] = state
        if state.leader not in (old.leader, NO_LEADER):
            is_trusted = state.leader in old.isr + old.eligible
            reach("election" if is_trusted else "election by the longest log")
        if set(old.isr) - set(state.isr):
            reach("ISR shrink")
        if set(state.isr) - set(old.isr):
            reach("ISR expansion")
        self._check_trusted(name)

    def _check_replica(self, node_id, name, partition, checked_offset):
        log, committed, who = partition.log, self._committed[name], f"{name} on broker {node_id}"
        is_stored = _age(partition.state) <= _age(self.states[name])
        assert is_stored, f"{who} knows a state that is not stored."
        if partition.is_leader:
            assert self._leaders[name, partition.leader_epoch] == node_id, f"{who} usurps."
        assert log.high_watermark <= log.end_offset, f"{who} has committed what it lacks."
        committed_count = len(committed)
        if partition.is_leader and log.start_offset <= log.high_watermark:
            # One turn can commit records and delete them, before their epochs were seen.
            committed += [None] * (log.start_offset - committed_count)
        assert log.start_offset <= len(committed), f"{who} deletes what is not committed."
        for offset in range(max(checked_offset, log.start_offset), log.high_watermark):
            epoch = log.epochs.epoch_at(offset)
            if offset == len(committed):
                committed.append(epoch)
            is_same = committed[offset] in (epoch, None)
            assert is_same, f"{who} commits another record at offset {offset}."
        if len(committed) > committed_count and self._world.plan.syncs_every_write:
            self._check_synced(name)
        self._check_trusted(name)

    def _check_trusted(self, name):
        """Whoever the controller could elect without a second look has every committed record."""
        state, committed = self.states[name], self._committed[name]
        last = len(committed) - 1
        for machine in self._known_among(state.isr + state.eligible) if committed else ():
            log, _ = machine.broker.logs.logs.get(name, (None, None))
            has_all = log and log.end_offset > last
            if has_all and last >= log.start_offset:
                has_all = committed[last] in (log.epochs.epoch_at(last), None)
            assert has_all, f"Broker {machine.node_id} lacks offset {last} of {name}: {state}."

    def _check_synced(self, name):
        for machine in self._known_among(self.states[name].isr):
            if any(flip.machine is machine and flip.is_on_disk() for flip in self._world.flips):
                continue
            log, _ = machine.broker.logs.logs.get(name, (None, None))
            if log and log.is_damaged:  # Its files cannot be read past a hole that healing left.
                continue
            synced_offset = 0
            for file in machine.segments(name):
                for _, header in split_batches(memoryview(file.stored)):
                    synced_offset = max(synced_offset, header.next_offset)
            is_synced = synced_offset >= len(self._committed[name])
            assert is_synced, f"Broker {machine.node_id} has not synced what {name} commits."

    def _known_among(self, node_ids):
        """The controller cannot know of a lost disk before that broker has registered again."""
        machines = map(self._world.machines.get, node_ids)
        return [each for each in machines if each.is_serving and each.broker.replicas.is_current]
