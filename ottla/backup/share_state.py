"""What a restored partition of `__share_group_state` starts with.

New records will take the offsets past the backup's ends, so nothing may be said about those.
"""

from collections.abc import Iterable, Iterator, Mapping

from ottla.broker.coordinators.runtime.loading import LatestRecords
from ottla.broker.coordinators.runtime.records import RawRecord
from ottla.broker.coordinators.shares.state.table import (
    NO_LEADER_EPOCH,
    StateTable,
    to_records,
)
from ottla.protocol.records.batch import BatchHeader


def restored_records(
    batches: Iterable[tuple[memoryview, BatchHeader]],
    end_offsets: Mapping[tuple[bytes, int], int],
    now_ms: int,
) -> Iterator[RawRecord]:
    """`end_offsets` are by a topic's id and an index."""
    latest, table = LatestRecords(), StateTable()
    for batch, header in batches:
        latest.add(batch, header)
    for _, raw_key, raw_value, _ in latest.in_order():
        table.load(raw_key, raw_value)
    for group in table.by_group.values():
        for key, old in group.items():
            if (end := end_offsets.get((key.topic_id, key.partition))) is not None:
                new = old.before(end)._replace(leader_epoch=NO_LEADER_EPOCH)
                yield from to_records(key, new, now_ms)
