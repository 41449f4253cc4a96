"""The way to share state from any broker, for partitions' leaders and groups' coordinators."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial

from ottla.broker.coordinators.runtime.coordinator import Runtime
from ottla.broker.coordinators.runtime.journal import Outcome
from ottla.broker.coordinators.runtime.room import Room
from ottla.broker.coordinators.shares.state.coordinator import ShareStateCoordinator
from ottla.broker.coordinators.shares.state.model import (
    NO_OFFSET,
    Range,
    ShareKey,
    ShareState,
    StateRange,
    merged,
)
from ottla.broker.coordinators.shares.state.operations import (
    Entry,
    EpochStart,
    Kind,
    Operation,
    Result,
)
from ottla.broker.coordinators.shares.state.records import as_batches, as_ranges
from ottla.broker.coordinators.shares.state.routing import Router
from ottla.broker.replication.replicas import Replicas
from ottla.broker.transport.peer import Peers
from ottla.protocol.errors import ErrorCode, KafkaError

PartitionId = tuple[bytes, int]
"""A topic's id and an index."""
_Writer = tuple[ShareKey, int, int]
"""With its leader epoch and state epoch."""


class _Write:
    """All that one turn changes in one share partition."""

    __slots__ = ("outcomes", "ranges", "start_offset")

    def __init__(self) -> None:
        self.start_offset = NO_OFFSET
        self.ranges: list[Range] = []
        self.outcomes: list[Outcome] = []


class ShareStates:
    """No callback is called before its method has returned, and each is called once.

    After COORDINATOR_NOT_AVAILABLE, a change may or may not have been stored.
    """

    def __init__(
        self,
        runtime: Runtime,
        replicas: Replicas,
        peers: Peers,
        room: Room,
        on_letters: Callable[[ShareKey, str], None],
    ) -> None:
        """`on_letters` tells a partition's leader, with the topic's name, that letters wait."""
        self._runtime = runtime
        self.on_reset: Callable[[ShareKey], None] = lambda key: None
        """Tells a partition's leader, if it can be reached, that what it has read is outdated."""
        self.coordinator = ShareStateCoordinator(runtime, room, self._remind)
        self.router = Router(
            self.coordinator, replicas, peers, lambda key: self.on_reset(key), on_letters
        )
        self._writes: dict[_Writer, _Write] = {}
        self._full_shards: set[int] = set()

    def on_metadata_changed(self, were_topics_deleted: bool) -> None:
        self.router.calls.drop_departed()
        if were_topics_deleted:
            self.coordinator.on_topics_deleted()

    def _remind(self, keys: list[ShareKey]) -> None:
        by_group: dict[str, list[Entry]] = {}
        for group_id, topic_id, index in keys:
            by_group.setdefault(group_id, []).append(Entry(topic_id=topic_id, partition=index))
        for group_id, entries in by_group.items():
            ask = self.router.ask_leaders
            self._runtime.nursery.start_soon(ask, Kind.SEND_LETTERS, group_id, entries)

    # For the leader of a partition

    def is_full(self, group_id: str) -> bool:
        """Whether the group's shard was short of memory at the last read or write."""
        return bool(self._full_shards) and self.coordinator.index_of(group_id) in self._full_shards

    def _note_room(self, group_id: str, result: Result) -> None:
        if result.is_full:
            self._full_shards.add(self.coordinator.index_of(group_id))
        elif self._full_shards and not result.error_code:
            self._full_shards.discard(self.coordinator.index_of(group_id))

    def read(
        self,
        key: ShareKey,
        leader_epoch: int,
        done: Callable[[ShareState], None],
        epoch_starts: Iterable[tuple[int, int]] = (),
    ) -> None:
        """Fences earlier leaders. A share partition that is not initialized is INVALID_REQUEST.

        `epoch_starts` are the log's latest leader epochs, each with its first offset. They show
        where records were lost and their offsets given to others, which must not count as done.
        """

        def on_result(result: Result) -> None:
            self._note_room(key.group_id, result)
            if error := _error_of(result):
                done(ShareState(error))
                return
            [found] = result.entries
            ranges = [StateRange(*each) for each in as_ranges(found.batches)]
            done(ShareState(error, found.state_epoch, found.start_offset, ranges))

        entry = Entry(topic_id=key.topic_id, partition=key.partition, leader_epoch=leader_epoch)
        entry.epoch_starts = [EpochStart(leader_epoch=e, start_offset=o) for e, o in epoch_starts]
        self._submit(Operation(kind=Kind.READ, group_id=key.group_id, entries=[entry]), on_result)

    def write(
        self,
        key: ShareKey,
        leader_epoch: int,
        state_epoch: int,
        start_offset: int,
        ranges: Iterable[Range],
        done: Outcome,
    ) -> None:
        """Stores the ranges that changed, and reports once that is committed.

        Neither the start offset nor a record's state ever goes back, so order does not matter.
        """
        writer = key, leader_epoch, state_epoch
        if (write := self._writes.get(writer)) is None:
            if not self._writes:
                self._runtime.scheduler.soon(self._send_writes)
            write = self._writes[writer] = _Write()
        write.start_offset = max(write.start_offset, start_offset)
        write.ranges += ranges
        write.outcomes.append(done)

    def _send_writes(self) -> None:
        writes, self._writes = self._writes, {}
        by_group: dict[str, tuple[list[Entry], list[_Write]]] = {}
        for (key, leader_epoch, state_epoch), write in writes.items():
            entry = Entry(
                topic_id=key.topic_id,
                partition=key.partition,
                leader_epoch=leader_epoch,
                state_epoch=state_epoch,
                start_offset=write.start_offset,
            )
            if write.ranges:
                entry.batches = as_batches(merged((), write.ranges, write.start_offset))
            entries, group_writes = by_group.setdefault(key.group_id, ([], []))
            entries.append(entry)
            group_writes.append(write)
        for group_id, (entries, group_writes) in by_group.items():
            operation = Operation(kind=Kind.WRITE, group_id=group_id, entries=entries)
            self.router.submit(operation, partial(self._report_writes, group_id, group_writes))

    def _report_writes(self, group_id: str, writes: list[_Write], result: Result) -> None:
        self._note_room(group_id, result)
        for index, write in enumerate(writes):
            error = ErrorCode(result.error_code or result.entries[index].error_code)
            for outcome in write.outcomes:
                outcome(error)

    # For the coordinator of a group

    def initialize(self, group_id: str, partitions: Iterable[PartitionId], done: Outcome) -> None:
        """Gives a state to those that have none. Only then can their leaders read it."""
        entries = [Entry(topic_id=topic_id, partition=index) for topic_id, index in partitions]
        operation = Operation(kind=Kind.INITIALIZE, group_id=group_id, entries=entries)
        self._submit(operation, lambda result: done(_error_of(result)))

    async def delete_topics(self, group_id: str, topic_ids: Collection[bytes] | None) -> set[bytes]:
        """Forgets those topics, or all. Returns those that had any state, or raises KafkaError."""
        entries = [Entry(topic_id=topic_id) for topic_id in topic_ids or ()]
        if topic_ids is not None and not entries:
            return set()
        result = await self._reset(Kind.DELETE, group_id, entries)
        if result.error_code:
            raise KafkaError(ErrorCode(result.error_code))
        return {entry.topic_id for entry in result.entries}

    async def alter(
        self, group_id: str, start_offsets: Mapping[PartitionId, int]
    ) -> dict[PartitionId, ErrorCode]:
        """Makes the share partitions start afresh from those offsets."""
        entries = [
            Entry(topic_id=topic_id, partition=index, start_offset=offset)
            for (topic_id, index), offset in start_offsets.items()
        ]
        result = await self._reset(Kind.ALTER, group_id, entries) if entries else Result()
        errors = dict.fromkeys(start_offsets, ErrorCode(result.error_code))
        return errors | {(e.topic_id, e.partition): ErrorCode(e.error_code) for e in result.entries}

    async def describe(self, group_id: str) -> dict[PartitionId, Entry]:
        """Each has its `end_offset`, if it has started and its leader answered. May raise."""
        result = await self.router.ask_shard(Operation(kind=Kind.DESCRIBE, group_id=group_id))
        if result.error_code:
            raise KafkaError(ErrorCode(result.error_code))
        found = {(entry.topic_id, entry.partition): entry for entry in result.entries}
        started = [entry for entry in result.entries if entry.start_offset != NO_OFFSET]
        for end in await self.router.ask_leaders(Kind.FIND_END, group_id, started):
            found[end.topic_id, end.partition].end_offset = end.end_offset
        return found

    async def _reset(self, kind: Kind, group_id: str, entries: list[Entry]) -> Result:
        operation = Operation(kind=kind, group_id=group_id, entries=entries)
        result = await self.router.ask_shard(operation)
        await self.router.ask_leaders(Kind.FORGET, group_id, result.entries)
        return result

    def _submit(self, operation: Operation, done: Callable[[Result], None]) -> None:
        self._runtime.scheduler.soon(partial(self.router.submit, operation, done))


def _error_of(result: Result) -> ErrorCode:
    return ErrorCode(result.error_code or max((e.error_code for e in result.entries), default=0))
