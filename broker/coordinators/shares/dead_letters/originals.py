"""Reads the keys and values that dead letters are to carry, and finds offsets that need none."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import trio

from ottla.broker.coordinators.shares.dead_letters.letters import Copy
from ottla.broker.log.files import DamagedLogError
from ottla.broker.log.reading.replay import replay
from ottla.broker.platform import pacing
from ottla.broker.replication.partition import Partition
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.records.batch import CODEC_MASK, CONTROL, HEADER_BYTES, BatchHeader
from ottla.protocol.records.record import Bytes, skim_records


class Originals(NamedTuple):
    copies: dict[int, Copy]
    markers: set[int]
    """Offsets that end a transaction. They are delivered with the records, but are not records."""
    sought_count: int
    """Of the leading offsets."""


async def read_originals(
    partition: Partition,
    offsets: Sequence[int],
    wants_copies: bool,
    max_bytes: int,
    turns: pacing.Turns,
) -> Originals:
    """Takes sorted offsets, and stops once it has copied about `max_bytes`.

    A record that is gone, cannot be read or is larger than that, has no copy. Raises KafkaError.
    """
    copies: dict[int, Copy] = {}
    markers: set[int] = set()
    wanted, room, count = set(offsets), max_bytes, 0

    async def copy_from(batch: memoryview, header: BatchHeader) -> int:
        """Returns the first offset that it has not looked at."""

        async def skim(most_inflated: int) -> int:
            nonlocal room
            codec, pace = header.attributes & CODEC_MASK, pacing.Pace()
            body = await pacing.inflate(codec, batch[HEADER_BYTES:], most_inflated)
            for offset, _, key, value, _ in skim_records(
                body, header.record_count, header.base_offset, header.base_timestamp
            ):
                if offset in wanted and (size := len(key or b"") + len(value or b"")) < max_bytes:
                    copies[offset], room = (_kept(key), _kept(value)), room - size
                if room <= 0 or offset >= offsets[-1]:
                    return offset + 1
                if pace.is_due():
                    await pace.rest()
            return header.next_offset

        if header.attributes & CONTROL:
            markers.add(header.base_offset)
            return header.next_offset
        if not (wants_copies and header.record_count):
            return header.next_offset
        try:
            return await turns.take(skim)
        except ValueError:  # Which may be why its workers gave up on it.
            return header.next_offset

    while count < len(offsets) and room > 0:
        reached = offsets[count] + 1
        for batch, header in await _batch_at(partition, offsets[count]):
            reached = max(reached, await copy_from(batch, header))
        count = bisect_left(offsets, reached)
        await trio.lowlevel.checkpoint()
    return Originals(copies, markers, count)


async def _batch_at(partition: Partition, offset: int) -> list[tuple[memoryview, BatchHeader]]:
    try:
        return [each async for each in replay(partition.log, offset, offset + 1)]
    except DamagedLogError as error:
        partition.on_damage(error)
        if partition.is_healing and not partition.lacks_sound_copy:
            raise KafkaError(ErrorCode.CORRUPT_MESSAGE, f"{partition} is being healed.") from None
        return []
    except OSError as error:
        raise partition.storage_error(error) from None


def _kept(data: Bytes | None) -> bytes | None:
    return None if data is None else bytes(data)
