"""Carries messages between brokers, clients and the store: late, out of order or not at all."""

from collections import Counter

from ottla.broker.coordinators.runtime.future import Future
from ottla.protocol.framing import decode_response, encode_request
from tests.simulation import kernel

CLIENTS, STORE = 0, -1
"""Their places on the network. A broker's is its id."""


class Network:
    def __init__(self, world):
        self.world, self._kernel, self._random = world, world.kernel, world.random
        self._blocks, self._held = Counter(), []
        self.loss_share = self.straggler_share = 0

    def block(self, links):
        """Each is a sender and a receiver. What is sent waits, as TCP would keep trying."""
        self._blocks.update(links)

    def unblock(self, links):
        self._blocks -= Counter(links)
        held, self._held = self._held, []
        for message in held:
            self._arrive(*message)

    def is_open(self, sender, receiver):
        return (sender, receiver) not in self._blocks

    def send(self, sender, receiver, action, not_before=0):
        """Returns when it is due."""
        luck = self._random.random()
        delay_s = self._random.uniform(0, 2) if luck < self.straggler_share else 0.001 + luck / 200
        due = max(self._kernel.now + delay_s, not_before)
        self._kernel.call_at(due, self._arrive, sender, receiver, action)
        return due

    def _arrive(self, sender, receiver, action):
        if (sender, receiver) in self._blocks:
            self._held.append((sender, receiver, action))
        else:
            action()

    async def call(self, node_id, request, version):
        """Raises ConnectionError. A request that its caller gave up on still arrives."""
        reply = await Link(self, node_id).exchange(encode_request(request, version, 0, "client"))
        return decode_response(type(request), version, reply)[1]

    def post(self, node_id, request, version, not_before=0):
        Link(self, node_id).post(encode_request(request, version, 0, "client"), not_before)

    async def dial(self, endpoint, client_id):
        """A broker's advertised port is its id."""
        return Link(self, endpoint.port)

    def is_lost(self):
        return self.loss_share and self._random.random() < self.loss_share


class Link:
    """A connection, as the one who made it sees it."""

    def __init__(self, network, node_id):
        self._network, self._machine = network, network.world.machines[node_id]
        self._process, self._served = self._machine.process, None

    async def exchange(self, frame):
        if (reply := await self.post(frame).wait()) is None:
            raise ConnectionResetError
        return reply

    def post(self, frame, not_before=0):
        network, machine, reply = self._network, self._machine, Future()
        caller = network.world.kernel.task.process
        if not caller.is_alive:
            raise kernel.Halt
        sender = caller.machine.node_id if caller.machine else CLIENTS

        def answer(data):
            data = None if network.is_lost() else data
            network.send(machine.node_id, sender, lambda: reply(data))

        def arrive():
            if machine.process is self._process and machine.is_serving and not network.is_lost():
                self._served = self._served or machine.accept()
                self._served.serve(frame, answer)
            else:
                answer(None)

        network.send(sender, machine.node_id, arrive, not_before)
        return reply

    @property
    def was_served(self):
        return self._served is not None

    def hang_up(self):
        """As when a client's process is killed, and its system tells the broker."""

        def arrive():
            if self._machine.process is self._process and self._served:
                self._served.hang_up()

        self._network.send(CLIENTS, self._machine.node_id, arrive)

    def close(self):
        """The broker does not hear of it, as when the packet that says so is lost."""
