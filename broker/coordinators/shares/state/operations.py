"""What can be asked about a group's share partitions, and the private request that carries it."""

from enum import IntEnum

from ottla.broker.coordinators.shares.state.model import NO_OFFSET, ShareKey
from ottla.broker.coordinators.shares.state.records import StateBatch
from ottla.protocol.schema import Request, Response, Struct, field


class Kind(IntEnum):
    # Of the group's shard
    READ = 0
    WRITE = 1
    INITIALIZE = 2
    ALTER = 3
    DELETE = 4
    """Whole topics: those of the entries, or all if there are none."""
    DESCRIBE = 5
    """Answers with every share partition of the group."""
    # Of the leader of the entries' partitions
    FIND_END = 6
    FORGET = 7
    SEND_LETTERS = 8


class EpochStart(Struct):
    leader_epoch: int = field("int32")
    start_offset: int = field("int64")


class Entry(Struct):
    """One share partition, in a question or in an answer."""

    topic_id: bytes = field("uuid")
    partition: int = field("int32")
    error_code: int = field("int16")
    leader_epoch: int = field("int32")
    state_epoch: int = field("int32")
    start_offset: int = field("int64", default=NO_OFFSET)
    batches: list[StateBatch] = field([StateBatch])
    epoch_starts: list[EpochStart] = field([EpochStart])
    finished_count: int = field("int64")
    end_offset: int = field("int64", default=NO_OFFSET)

    def key(self, group_id: str) -> ShareKey:
        return ShareKey(group_id, self.topic_id, self.partition)


class Operation(Struct):
    kind: int = field("int8")
    group_id: str = field("string")
    entries: list[Entry] = field([Entry])


class Result(Struct):
    error_code: int = field("int16")
    is_full: bool = field("bool")
    """The coordinator is short of memory, so share partitions should stop growing."""
    entries: list[Entry] = field([Entry])


class ShareStateResponse(Response, versions="0", flexible=0):
    error_code: int = field("int16")
    results: list[Result] = field([Result])


class ShareStateRequest(
    Request, api_key=30_020, versions="0", flexible=0, response=ShareStateResponse
):
    operations: list[Operation] = field([Operation])
