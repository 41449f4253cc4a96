"""Gets an operation to the broker that can answer it, which may be this one, and answers it."""

from collections.abc import Callable, Iterable
from functools import partial

import trio

from ottla.broker.coordinators.runtime.batched_calls import BatchedCalls
from ottla.broker.coordinators.runtime.future import Future
from ottla.broker.coordinators.shares.state.coordinator import ShareStateCoordinator
from ottla.broker.coordinators.shares.state.model import ShareKey
from ottla.broker.coordinators.shares.state.operations import (
    Entry,
    Kind,
    Operation,
    Result,
    ShareStateRequest,
    ShareStateResponse,
)
from ottla.broker.replication.replicas import Replicas
from ottla.broker.transport.peer import Peer, Peers
from ottla.controller.model.metadata import NO_LEADER
from ottla.protocol.errors import ErrorCode, KafkaError

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.01, 0.25
_CALL_TIMEOUT_S = 30
_LEADER_TIMEOUT_S = 2
_PASSING_ERRORS = (
    ErrorCode.COORDINATOR_LOAD_IN_PROGRESS,
    ErrorCode.COORDINATOR_NOT_AVAILABLE,
    ErrorCode.NOT_COORDINATOR,
)


class Router:
    def __init__(
        self,
        coordinator: ShareStateCoordinator,
        replicas: Replicas,
        peers: Peers,
        on_reset: Callable[[ShareKey], None],
        on_letters: Callable[[ShareKey, str], None],
    ) -> None:
        self._coordinator, self._runtime = coordinator, coordinator.runtime
        self._replicas, self._node_id, self._on_reset = replicas, peers.node_id, on_reset
        self._on_letters = on_letters
        self._timeout_s = self._runtime.settings.static.share_coordinator_write_timeout_ms / 1000
        self.calls = BatchedCalls(self._runtime, peers, _exchange, "share-state")

    def submit(self, operation: Operation, done: Callable[[Result], None]) -> None:
        """`ask_shard` by callback. It takes a task only if the shard is not ready here."""
        deadline = trio.current_time() + self._timeout_s

        async def ask() -> None:
            result = await self.ask_shard(operation, deadline)
            self._runtime.scheduler.soon(partial(done, result))

        def on_result(result: Result) -> None:
            if result.error_code not in _PASSING_ERRORS:
                done(result)
            else:
                self._runtime.nursery.start_soon(ask)

        if shard := self._coordinator.loaded_shard(operation.group_id):
            shard.apply(operation, on_result)
        else:
            self._runtime.nursery.start_soon(ask)

    async def ask_shard(self, operation: Operation, deadline: float | None = None) -> Result:
        """Follows the shard through loads and moves, until the time is up."""
        coordinator, pause_s = self._coordinator, _FIRST_PAUSE_S
        has_topic = coordinator.TOPIC in self._runtime.metadata.topics
        if not has_topic and operation.kind in (Kind.DESCRIBE, Kind.DELETE):
            return Result()
        with trio.move_on_at(deadline or trio.current_time() + self._timeout_s):
            while True:
                try:
                    await coordinator.ensure_topic()
                except KafkaError:
                    result = None
                else:
                    result = await self._ask(coordinator.leader_of(operation.group_id), operation)
                if result is not None and result.error_code not in _PASSING_ERRORS:
                    return result
                await trio.sleep(pause_s)
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
        return Result(error_code=ErrorCode.COORDINATOR_NOT_AVAILABLE)

    async def ask_leaders(self, kind: Kind, group_id: str, entries: Iterable[Entry]) -> list[Entry]:
        """Tries each partition's leader once, and returns the answers that came."""
        by_leader: dict[int, list[Entry]] = {}
        for entry in entries:
            topic = self._runtime.metadata.topics_by_id.get(entry.topic_id)
            if topic and 0 <= entry.partition < len(topic.partitions):
                by_leader.setdefault(topic.partitions[entry.partition].leader, []).append(entry)
        answers: list[Entry] = []

        async def ask(leader: int) -> None:
            operation = Operation(kind=kind, group_id=group_id, entries=by_leader[leader])
            if result := await self._ask(leader, operation):
                answers.extend(result.entries)

        with trio.move_on_after(_LEADER_TIMEOUT_S):
            async with trio.open_nursery() as nursery:
                for leader in by_leader:
                    nursery.start_soon(ask, leader)
        return answers

    async def answer(self, operations: list[Operation]) -> list[Result]:
        """All are begun before any is waited for, so that they share a commit."""
        results: list[Future[Result]] = [Future() for _ in operations]
        for operation, result in zip(operations, results, strict=True):
            if operation.kind in (Kind.FIND_END, Kind.FORGET, Kind.SEND_LETTERS):
                result(self._answer_as_leader(operation))
            elif shard := self._coordinator.loaded_shard(operation.group_id):
                shard.apply(operation, result)
            else:
                result(Result(error_code=ErrorCode.NOT_COORDINATOR))
        return [await result.wait() for result in results]

    def _answer_as_leader(self, operation: Operation) -> Result:
        answers = []
        for entry in operation.entries:
            topic = self._runtime.metadata.topics_by_id.get(entry.topic_id)
            partition = topic and self._replicas.partitions.get((topic.name, entry.partition))
            if operation.kind == Kind.FORGET:
                self._on_reset(entry.key(operation.group_id))
            elif not (partition and partition.is_leader):
                continue
            elif operation.kind == Kind.SEND_LETTERS:
                self._on_letters(entry.key(operation.group_id), partition.topic)
            else:
                end = partition.high_watermark
                answers.append(
                    Entry(topic_id=entry.topic_id, partition=entry.partition, end_offset=end)
                )
        return Result(entries=answers)

    async def _ask(self, node_id: int, operation: Operation) -> Result | None:
        if node_id == self._node_id:
            return (await self.answer([operation]))[0]
        return None if node_id == NO_LEADER else await self.calls.ask(node_id, operation)


async def _exchange(peer: Peer, operations: list[Operation]) -> list[Result]:
    request = ShareStateRequest(operations=operations)
    return (await peer.call(request, ShareStateResponse, _CALL_TIMEOUT_S)).results
