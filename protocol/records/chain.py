"""Follows a run of stored batches: natively if the kernel was built, in Python otherwise."""

import struct
from collections.abc import Callable

from ottla.protocol.records.batch import CRC_END, split_batches

ANY_EPOCH = -1
_INDEX_ENTRY = struct.Struct(">ii")


def follow_in_python(
    data: memoryview,
    offset: int,
    limit_offset: int,
    epoch: int,
    index: tuple[bytes, int, int],
    crc32c: Callable[[memoryview], int],
    /,
) -> tuple[int, int]:
    """Returns the size and the next offset of the sound batches at the front of `data`.

    Each has to be whole, match its CRC, have `epoch`, end by `limit_offset`, and start where the
    last one ended, the first at `offset`. Only one that the index names may follow a gap. `index`
    is the entries from `data` on, the segment's base offset, and the position of `data` in it.
    """
    entries, base_offset, position = index
    indexed = _INDEX_ENTRY.iter_unpack(entries)
    entry, size = next(indexed, None), 0
    for batch, header in split_batches(data):
        if entry is not None and entry[1] <= position + size:
            is_placed = entry == (header.next_offset - 1 - base_offset, position + size)
            is_placed &= header.base_offset >= offset
            entry = next(indexed, None)
        else:
            is_placed = header.base_offset == offset
        if not (
            is_placed
            and header.next_offset <= limit_offset
            and epoch in (header.leader_epoch, ANY_EPOCH)
            and crc32c(batch[CRC_END:]) == header.crc
        ):
            break
        size, offset = size + len(batch), header.next_offset
    return size, offset


try:
    from ottla.protocol.records._kernel import follow as _native_follow
except ImportError:
    follow = follow_in_python
else:
    follow = _native_follow
