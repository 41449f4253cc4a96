"""Carries one kind of question to other brokers, several to a request when they pile up."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

import trio

from ottla.broker.coordinators.runtime.coordinator import Runtime
from ottla.broker.coordinators.runtime.future import Future
from ottla.broker.transport.peer import Peer, PeerError, Peers
from ottla.controller.model.metadata import Endpoint

Question = TypeVar("Question")
Answer = TypeVar("Answer")

# A request is answered once all of it is replicated. With several, none waits for a slow one.
_CONNECTIONS_PER_BROKER = 4
_QUESTIONS_PER_REQUEST = 500


class _Route(Generic[Question, Answer]):
    """To one registration of one broker."""

    def __init__(self, broker_epoch: int, endpoint: Endpoint, peers: Peers, purpose: str) -> None:
        self.broker_epoch = broker_epoch
        self.waiting: list[tuple[Question, Future[Answer | None]]] = []
        self.idle = [peers.at(endpoint, purpose) for _ in range(_CONNECTIONS_PER_BROKER)]
        self.busy: dict[Peer, trio.CancelScope] = {}


class BatchedCalls(Generic[Question, Answer]):
    def __init__(
        self,
        runtime: Runtime,
        peers: Peers,
        exchange: Callable[[Peer, list[Question]], Awaitable[Sequence[Answer]]],
        purpose: str,
    ) -> None:
        """`exchange` makes one request, and returns the answers in the order of the questions."""
        self._peers, self._metadata, self._nursery = peers, runtime.metadata, runtime.nursery
        self._exchange, self._purpose = exchange, purpose
        self._routes: dict[int, _Route[Question, Answer]] = {}

    async def ask(self, node_id: int, question: Question) -> Answer | None:
        """None if there was no answer. The broker may have acted all the same."""
        route = self._routes.get(node_id) or self._open(node_id)
        if route is None:
            return None
        reply: Future[Answer | None] = Future()
        route.waiting.append((question, reply))
        if route.idle:
            peer = route.idle.pop()
            route.busy[peer] = trio.CancelScope()
            self._nursery.start_soon(self._carry, route, peer)
        return await reply.wait()

    def drop_departed(self) -> None:
        """A frozen broker keeps its connections open, and would be waited for in vain."""
        for node_id, route in list(self._routes.items()):
            info = self._metadata.brokers.get(node_id)
            if info is None or info.epoch != route.broker_epoch:
                del self._routes[node_id]
                for peer in route.idle:
                    peer.close()
                for scope in route.busy.values():
                    scope.cancel()
                while route.waiting:
                    route.waiting.pop()[1](None)

    def _open(self, node_id: int) -> _Route[Question, Answer] | None:
        info, endpoint = self._metadata.brokers.get(node_id), self._peers.endpoint(node_id)
        if info is None or endpoint is None:
            return None
        self._routes[node_id] = _Route(info.epoch, endpoint, self._peers, self._purpose)
        return self._routes[node_id]

    async def _carry(self, route: _Route[Question, Answer], peer: Peer) -> None:
        with route.busy[peer] as scope:
            while batch := route.waiting[:_QUESTIONS_PER_REQUEST]:
                del route.waiting[: len(batch)]
                answers: Sequence[Answer | None] = ()
                try:
                    answers = await self._exchange(peer, [question for question, _ in batch])
                except PeerError:
                    pass
                finally:
                    for index, (_, reply) in enumerate(batch):
                        reply(answers[index] if len(answers) == len(batch) else None)
        del route.busy[peer]
        route.idle.append(peer)
        if scope.cancel_called:
            peer.close()
