"""What goes wrong in a run. No mix of these exceeds what docs/guarantees.md says is survived."""

import contextlib

import trio

from ottla.protocol.messages import alter_partition_reassignments as reassignments
from ottla.protocol.messages.elect_leaders import ElectLeadersRequest
from tests.simulation import rot
from tests.simulation.accidents import Accidents
from tests.simulation.network import CLIENTS, STORE
from tests.simulation.platform import CACHED_S


class Faults(Accidents):
    def __init__(self, world):
        self._world, self._plan, self._random = world, world.plan, world.random
        self._network = world.network
        self._at_risk = None
        """The machine that may lose or have lost acknowledged records."""
        self._is_risk_over = True

    async def inflict(self):
        choose = self._random
        weights = {
            self.kill: 3,
            self.stop: 1,
            self.power_cut: 3,
            self.blackout: 2 * self._plan.syncs_every_write,
            self.wipe: 1,
            self.freeze: 1,
            self.partition: 5,
            self.lossy_network: 1,
            self.session_expiry: 1,
            self.lossy_store: 1,
            self.store_outage: 2,
            self.store_partition: 2,
            self.full_disk: 2,
            self.failing_sync: 1,
            self.reassignment: 3 if self._plan.broker_count > 3 else 0.3,
            self.preferred_election: 1,
            self.lost_folder: 1,
            self.flipped_bit: 5,
            self.flipped_identity: 1.5,
            self.rolled_back_store: 2,
            self.flipped_topic_id: 0.7,
        }
        if self._plan.queue:
            weights[self.unseen_election] = 6
        # Leaving some kinds out makes runs in which the others meet more often.
        kinds = {kind: weight * choose.choice([0.05, 1, 1]) for kind, weight in weights.items()}
        self._network.straggler_share = choose.choice([0, 0.002, 0.02])
        async with trio.open_nursery() as nursery:
            for kind in choose.choices(list(kinds), list(kinds.values()), k=self._plan.fault_count):
                await trio.sleep(choose.choice([0.02, 0.4, 1, 2]) * choose.uniform(0.5, 1.5))
                seconds = choose.choice([0.1, 1, 2, 3]) * choose.uniform(0.7, 1.3)
                nursery.start_soon(self._run, kind, self._choose_victim(), seconds)
        self._network.straggler_share = 0

    async def _run(self, kind, machine, seconds):
        self._world.note(f"FAULT: {kind.__name__}, broker {machine.node_id}, {seconds:.2f} s.")
        await kind(machine, seconds)
        self._world.store.back_up()

    def _choose_victim(self):
        leaders = [state.leader for state in self._world.oracle.states.values()]
        machines = self._world.machines
        return machines[self._random.choice([*machines, *filter(machines.get, leaders)])]

    async def kill(self, machine, seconds):
        await self._at_a_bad_moment(machine, lambda: self._end("kill", [machine], seconds))

    async def stop(self, machine, seconds):
        self._world.reach("controlled shutdown")
        machine.stop.set()
        await trio.sleep(seconds)

    async def power_cut(self, machine, seconds):
        with self._risking(machine, not self._plan.syncs_every_write) as is_allowed:
            kind = "power cut" if is_allowed else "kill"
            await self._at_a_bad_moment(machine, lambda: self._end(kind, [machine], seconds))

    async def blackout(self, machine, seconds):
        everyone = self._world.machine_list
        await self._at_a_bad_moment(machine, lambda: self._end("power cut", everyone, seconds))

    async def wipe(self, machine, seconds):
        with self._risking(machine, True) as is_allowed:
            self._end("wipe" if is_allowed else "kill", [machine], seconds)

    async def freeze(self, machine, seconds):
        if process := machine.process:
            self._world.reach("freeze")
            process.freezes += 1
            await trio.sleep(seconds)
            self._world.kernel.thaw(process)

    async def partition(self, machine, seconds):
        own, choose = machine.node_id, self._random
        peers = [node_id for node_id in self._world.machines if node_id != own]
        others = choose.choice([peers, peers, peers[:1], peers[-1:], []])
        others = others + [STORE] * (choose.random() < 0.6) + [CLIENTS] * (choose.random() < 0.1)
        outward, inward = [(own, n) for n in others], [(n, own) for n in others]
        self._world.reach("partition")
        await self._block(choose.choice([outward, inward, outward + inward]), seconds)

    async def lossy_network(self, machine, seconds):
        self._world.reach("dropped messages")
        self._network.loss_share = 0.15
        await trio.sleep(seconds)
        self._network.loss_share = 0

    async def session_expiry(self, machine, seconds):
        for session in list(self._world.store.sessions):
            if session.process is machine.process:
                self._world.reach("expired session")
                self._world.store.expire(session)

    async def lossy_store(self, machine, seconds):
        self._world.store.loss_share = 0.15
        await trio.sleep(2 * seconds)
        self._world.store.loss_share = 0

    async def store_outage(self, machine, seconds):
        self._world.reach("store outage")
        with self._world.store.outage(is_down=self._random.random() < 0.5):
            await trio.sleep(1 + 2 * seconds)

    async def store_partition(self, machine, seconds):
        """For long. One side has the store, and the other only itself."""
        node_ids, choose = list(self._world.machines), self._random
        side = {machine.node_id, choose.choice([machine.node_id, *node_ids])}
        others = [STORE, *(n for n in node_ids if n not in side)][: choose.choice([1, 9, 9])]
        self._world.reach("cut off from the store")
        links = [link for a in sorted(side) for b in others for link in ((a, b), (b, a))]
        await self._block(links, 1 + 3 * seconds)

    async def full_disk(self, machine, seconds):
        disk = machine.disk
        self._world.reach("full disk")
        disk.room_bytes = self._random.choice([0, 30, 300, 1500])
        disk.has_room_for_names = self._random.random() < 0.7
        await trio.sleep(seconds)
        disk.room_bytes, disk.has_room_for_names = None, True

    async def failing_sync(self, machine, seconds):
        with self._risking(machine, not self._plan.syncs_every_write) as is_allowed:
            machine.disk.fails_next_sync = is_allowed
            await trio.sleep(seconds)
            machine.disk.fails_next_sync = False

    async def flipped_bit(self, machine, seconds):
        if not (flip := rot.choose_flip(self._world, machine)):
            return
        if self._random.random() < 0.5:
            await trio.sleep(CACHED_S + 0.01)  # Until then, it is served from memory.
        else:
            self._end("kill", [machine], seconds)
        # Another disk has to keep the record until this one has it back.
        is_unharmed = self._is_risk_over and self._has_recovered()
        if is_unharmed and flip.can_happen():
            flip.happen()
            self._at_risk = machine

    async def reassignment(self, machine, seconds):
        topic, index = self._random.choice(list(self._world.oracle.states))
        target = self._random.sample(list(self._world.machines), self._plan.replica_count)
        for replicas in [target, None][: self._random.choice([1, 1, 2])]:
            self._reassign(machine, topic, index, replicas)
            self._world.reach("reassignment")
            await trio.sleep(seconds / 10)

    def _reassign(self, machine, topic, index, replicas):
        moves = [reassignments.ReassignablePartition(partition_index=index, replicas=replicas)]
        topics = [reassignments.ReassignableTopic(name=topic, partitions=moves)]
        request = reassignments.AlterPartitionReassignmentsRequest(topics=topics)
        self._network.post(machine.node_id, request, 0)

    async def unseen_election(self, machine, seconds):
        """A leader is replaced while it keeps its session and hears nothing from the controller."""
        world = self._world
        controllers = [
            m for m in world.machine_list if m.is_serving and m.broker.controller.link.local
        ]
        led_elsewhere = [
            (name, state)
            for controller in controllers[:1]
            for name, state in world.oracle.states.items()
            if name[0] in world.topic_ids and state.leader != controller.node_id and state.isr[1:]
        ]
        if not led_elsewhere:
            return
        controller, (name, state) = controllers[0], self._random.choice(led_elsewhere)
        if known := controller.broker.metadata.partition(*name):
            replicas = sorted(known.replicas, key=lambda node_id: node_id == state.leader)
            self._reassign(controller, *name, replicas)
            await trio.sleep(0.1)
            await self.preferred_election(controller, seconds)
            world.reach("unseen election")
            await self._block([(controller.node_id, state.leader)], 1 + seconds)

    async def preferred_election(self, machine, seconds):
        self._network.post(machine.node_id, ElectLeadersRequest(topic_partitions=None), 2)

    async def _block(self, links, seconds):
        self._network.block(links)
        await trio.sleep(seconds)
        self._network.unblock(links)

    async def _at_a_bad_moment(self, machine, action):
        """Mostly between two changes to the disk."""
        done = trio.Event()

        def act():
            action()
            done.set()

        if machine.fuse is None:
            machine.fuse = self._random.choice([0, 1, 2, self._random.randrange(30)]), act
            with trio.move_on_after(self._random.choice([0, 1, 1])):
                await done.wait()
            if machine.fuse is not None and machine.fuse[1] is act:
                machine.fuse = None
        if not done.is_set():
            action()

    def _end(self, kind, machines, seconds):
        self._world.reach(kind)
        for machine in machines:
            machine.kill(seconds * self._random.uniform(0.5, 1))
            if kind != "kill":
                machine.boot_count += 1
                (machine.disk.wipe if kind == "wipe" else machine.disk.lose_power)()

    @contextlib.contextmanager
    def _risking(self, machine, may_lose_records):
        """With two copies of each record, one disk at a time may lose some."""
        if not may_lose_records:
            yield True
        elif self._plan.copies > 1 and self._is_risk_over and self._has_recovered():
            self._is_risk_over, self._at_risk = False, machine
            yield True
            self._is_risk_over = True
        else:
            yield False

    def _has_recovered(self):
        if (machine := self._at_risk) is None:
            return True
        if not (machine.is_serving and machine.broker.replicas.is_current):
            return False
        if any(flip.is_there() for flip in self._world.flips):
            return False
        states = self._world.oracle.states
        return all(
            machine.node_id in states.get(name, partition.state).isr
            for name, partition in machine.broker.replicas.partitions.items()
        )
