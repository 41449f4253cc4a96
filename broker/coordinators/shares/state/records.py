"""The records of `__share_group_state`, in Kafka's formats.

A share partition has a snapshot, and may have a later update. Unlike Kafka's, an update holds all
changes since the snapshot, so only the last record of each key counts and compaction can drop the
rest.
"""

from collections.abc import Iterable

from ottla.broker.coordinators.runtime.records import RecordTypes
from ottla.broker.coordinators.shares.state.model import Range
from ottla.protocol.schema import Struct, field


class StateKey(Struct, versions="0"):
    group_id: str = field("string")
    topic_id: bytes = field("uuid")
    partition: int = field("int32")


class SnapshotKey(StateKey):
    pass


class UpdateKey(StateKey):
    pass


class StateBatch(Struct):
    first_offset: int = field("int64")
    last_offset: int = field("int64")
    delivery_state: int = field("int8")
    delivery_count: int = field("int16")
    not_before_ms: int = field("int64", tag=10_000)
    """ottla's own."""


class SnapshotValue(Struct, versions="0", flexible=0):
    snapshot_epoch: int = field("int32")
    state_epoch: int = field("int32")
    leader_epoch: int = field("int32")
    start_offset: int = field("int64")
    create_timestamp: int = field("int64")
    write_timestamp: int = field("int64")
    state_batches: list[StateBatch] = field([StateBatch])


class UpdateValue(Struct, versions="0", flexible=0):
    snapshot_epoch: int = field("int32")
    leader_epoch: int = field("int32")
    start_offset: int = field("int64")
    state_batches: list[StateBatch] = field([StateBatch])


_TYPES: RecordTypes[StateKey, SnapshotValue | UpdateValue] = RecordTypes(
    {0: (SnapshotKey, SnapshotValue, 0), 1: (UpdateKey, UpdateValue, 0)}
)
to_raw, from_raw = _TYPES.to_raw, _TYPES.from_raw


def as_batches(ranges: Iterable[Range]) -> list[StateBatch]:
    return [
        StateBatch(
            first_offset=first,
            last_offset=last,
            delivery_state=state,
            delivery_count=delivery_count,
            not_before_ms=not_before_ms,
        )
        for first, last, state, delivery_count, not_before_ms in ranges
    ]


def as_ranges(batches: Iterable[StateBatch]) -> list[Range]:
    return [
        (b.first_offset, b.last_offset, b.delivery_state, b.delivery_count, b.not_before_ms)
        for b in batches
    ]
