"""What a restored partition of `__consumer_offsets` starts with: groups without their members.

The old members would keep a group from new ones, and from its operator, until they timed out.
"""

from collections.abc import Iterable, Iterator, Mapping

from ottla.broker.coordinators.groups import records
from ottla.broker.coordinators.groups.kinds import decode_plugged
from ottla.broker.coordinators.groups.records import (
    GroupMetadataKey,
    GroupMetadataValue,
    OffsetCommitKey,
    OffsetCommitValue,
    PluggedKey,
    PluggedValue,
    consumer,
)
from ottla.broker.coordinators.runtime.loading import LatestRecords
from ottla.broker.coordinators.runtime.records import RawRecord
from ottla.protocol.records.batch import BatchHeader


def restored_records(
    batches: Iterable[tuple[memoryview, BatchHeader]],
    end_offsets: Mapping[tuple[str, int], int],
    now_ms: int,
) -> Iterator[RawRecord]:
    latest = LatestRecords()
    for batch, header in batches:
        latest.add(batch, header)
    groups: dict[str, GroupMetadataValue] = {}
    plugged: set[str] = set()
    for _, raw_key, raw_value, producer_id in latest.in_order():
        if raw_value is None or producer_id is not None:
            continue  # It was deleted, or its transaction was open.
        match decode_plugged(raw_key, raw_value):
            case OffsetCommitKey() as key, OffsetCommitValue() as value:
                if (end_offset := end_offsets.get((key.topic, key.partition))) is not None:
                    value.offset = min(value.offset, end_offset)
                    groups.setdefault(key.group, _emptied("", 0, now_ms))
                    yield records.to_raw(key, value)
            case GroupMetadataKey() as key, GroupMetadataValue() as value:
                groups[key.group] = _emptied(value.protocol_type, value.generation + 1, now_ms)
            case consumer.MetadataKey() as key, consumer.MetadataValue() as value:
                groups[key.group_id] = _emptied("consumer", value.epoch + 1, now_ms)
            case PluggedKey() as key, PluggedValue() as value if not hasattr(key, "member_id"):
                plugged.add(key.group_id)
                if hasattr(value, "assignment_timestamp"):
                    value.assignment_timestamp = now_ms  # Its offsets expire as from then.
                yield records.to_raw(key, value)
    for group_id, group in groups.items():
        if group_id not in plugged:
            yield records.to_raw(GroupMetadataKey(group=group_id), group)


def _emptied(protocol_type: str, generation: int, now_ms: int) -> GroupMetadataValue:
    """Its offsets expire as from now, however old the backup is."""
    return GroupMetadataValue(
        protocol_type=protocol_type,
        generation=generation,
        protocol=None,
        leader=None,
        current_state_timestamp=now_ms,
    )
