"""The share partitions that one partition of the state topic holds, as its records give them."""

from collections.abc import Sequence
from sys import getsizeof
from typing import NamedTuple

from ottla.broker.coordinators.runtime.records import RawRecord
from ottla.broker.coordinators.shares.state import records
from ottla.broker.coordinators.shares.state.model import Range, ShareKey, merged
from ottla.broker.coordinators.shares.state.records import SnapshotValue, UpdateValue

NO_LEADER_EPOCH = -1
_SHARE_PARTITION_BYTES = 600
"""With what its group's coordinator notes of it."""
_RANGE_BYTES = 220


class Stored(NamedTuple):
    state_epoch: int
    leader_epoch: int
    start_offset: int
    ranges: Sequence[Range] = ()
    changes: Sequence[Range] = ()
    """All since the snapshot."""
    spent: int = 0
    """What the updates since the snapshot have cost, in ranges. Without any, this is a snapshot."""

    def as_snapshot(self) -> "Stored":
        return self._replace(changes=(), spent=0)

    def before(self, end_offset: int) -> "Stored":
        """Without what it says of offsets from there on, whose records were lost."""
        ranges = [
            (r[0], min(r[1], end_offset - 1), *r[2:]) for r in self.ranges if r[0] < end_offset
        ]
        start_offset = min(self.start_offset, end_offset)
        return Stored(self.state_epoch, self.leader_epoch, start_offset, ranges)

    def after(self, start_offset: int, changes: Sequence[Range]) -> "Stored":
        """Updates go on until they have cost as much as a snapshot would."""
        start_offset = max(start_offset, self.start_offset)
        if not (self.ranges or changes):  # As usual, when records finish in order.
            return Stored(self.state_epoch, self.leader_epoch, start_offset, [])
        ranges = merged(self.ranges, changes, start_offset)
        pending = merged(self.changes, changes, start_offset)
        spent = self.spent + len(pending) + 1
        if spent >= len(ranges):
            return Stored(self.state_epoch, self.leader_epoch, start_offset, ranges)
        return Stored(self.state_epoch, self.leader_epoch, start_offset, ranges, pending, spent)


class StateTable:
    def __init__(self) -> None:
        self.by_group: dict[str, dict[ShareKey, Stored]] = {}
        self.size = 0
        """About how many bytes it holds."""

    def get(self, key: ShareKey) -> Stored | None:
        group = self.by_group.get(key.group_id)
        return group.get(key) if group else None

    def put(self, key: ShareKey, stored: Stored | None) -> None:
        group = self.by_group.setdefault(key.group_id, {})
        if (old := group.get(key)) is None:
            self.size += empty_size(key.group_id)
        else:
            self.size -= _RANGE_BYTES * len(old.ranges)
        if stored is not None:
            group[key] = stored
            self.size += _RANGE_BYTES * len(stored.ranges)
            return
        self.size -= empty_size(key.group_id)
        group.pop(key, None)
        if not group:
            del self.by_group[key.group_id]

    def load(self, raw_key: bytes, raw_value: bytes | None) -> None:
        """Takes the latest record of each key, in the log's order. Raises MalformedError."""
        record = records.from_raw(raw_key, raw_value)
        if record is None or record[1] is None:
            return
        key, value = (
            ShareKey(record[0].group_id, record[0].topic_id, record[0].partition),
            record[1],
        )
        ranges = records.as_ranges(value.state_batches)
        if isinstance(value, SnapshotValue):
            self.put(key, Stored(value.state_epoch, value.leader_epoch, value.start_offset, ranges))
        elif snapshot := self.get(key):  # Or else the update is older than its key's snapshot.
            updated = snapshot.after(value.start_offset, ranges)
            self.put(key, updated._replace(leader_epoch=value.leader_epoch, changes=ranges))


def empty_size(group_id: str) -> int:
    """Of a share partition without ranges."""
    return _SHARE_PARTITION_BYTES + getsizeof(group_id)


def to_records(key: ShareKey, stored: Stored | None, now_ms: int) -> list[RawRecord]:
    """What makes `load` give that state, given the records of the one before."""
    group_id, topic_id, partition = key
    if stored is None:
        return [
            records.to_raw(kind(group_id=group_id, topic_id=topic_id, partition=partition), None)
            for kind in (records.SnapshotKey, records.UpdateKey)
        ]
    if stored.spent:
        update_key = records.UpdateKey(group_id=group_id, topic_id=topic_id, partition=partition)
        update = UpdateValue(
            leader_epoch=stored.leader_epoch,
            start_offset=stored.start_offset,
            state_batches=records.as_batches(stored.changes),
        )
        return [records.to_raw(update_key, update)]
    snapshot_key = records.SnapshotKey(group_id=group_id, topic_id=topic_id, partition=partition)
    snapshot = SnapshotValue(
        state_epoch=stored.state_epoch,
        leader_epoch=stored.leader_epoch,
        start_offset=stored.start_offset,
        create_timestamp=now_ms,
        write_timestamp=now_ms,
        state_batches=records.as_batches(stored.ranges),
    )
    return [records.to_raw(snapshot_key, snapshot)]
