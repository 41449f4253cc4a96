"""A segment's sparse indexes: sorted pairs of integers, searched on disk."""

import contextlib
import struct
from bisect import bisect_right

from ottla.broker.log.files import LogFile

OFFSET_ENTRY = struct.Struct(">ii")
"""A batch's last offset, relative to the segment's base, and the position where it starts."""
TIME_ENTRY = struct.Struct(">qi")
"""The greatest timestamp so far, and the last relative offset of the batch that brought it."""

_BLOCK_ENTRIES = 64

Entry = tuple[int, int]


class Index:
    """Both columns rise. Only the newest few entries are held in memory."""

    __slots__ = ("_layout", "_recent", "_stored", "count", "file")

    def __init__(self, file: LogFile, layout: struct.Struct, count: int = 0) -> None:
        self.file = file
        self.count = count
        self._layout = layout
        self._stored = count
        self._recent = bytearray()

    @property
    def size(self) -> int:
        return self.count * self._layout.size

    def append(self, first: int, second: int) -> None:
        self._recent += self._layout.pack(first, second)
        self.count += 1
        if self.count - self._stored >= _BLOCK_ENTRIES:
            # The entries stay in memory, and the next checkpoint reports the failure.
            with contextlib.suppress(OSError):
                self.store()

    def store(self) -> None:
        if self._recent:
            self.file.write(self._stored * self._layout.size, self._recent)
            self._stored = self.count
            self._recent = bytearray()

    def entry(self, number: int) -> Entry:
        first, second = self._layout.unpack(self._read(number, number + 1))
        return first, second

    def count_up_to(self, column: int, key: int) -> int:
        """How many entries have at most `key` in that column."""
        low, high = 0, self._stored
        if self._recent and self._layout.unpack_from(self._recent)[column] <= key:
            low, high = self._stored, self.count
        while high - low > _BLOCK_ENTRIES:
            middle = (low + high) // 2
            if self.entry(middle)[column] <= key:
                low = middle
            else:
                high = middle
        block = self._layout.iter_unpack(self._read(low, high))
        return low + bisect_right([entry[column] for entry in block], key)

    def floor(self, column: int, key: int) -> Entry | None:
        count = self.count_up_to(column, key)
        return self.entry(count - 1) if count else None

    def truncate(self, count: int) -> None:
        if count >= self._stored:
            del self._recent[(count - self._stored) * self._layout.size :]
        else:
            self.file.truncate(count * self._layout.size)
            self._stored, self._recent = count, bytearray()
        self.count = count

    def reset(self) -> None:
        self.file.create()
        self.count = self._stored = 0
        self._recent = bytearray()

    def _read(self, low: int, high: int) -> bytes | bytearray:
        width = self._layout.size
        if low >= self._stored:
            return self._recent[(low - self._stored) * width : (high - self._stored) * width]
        return self.file.read(low * width, (high - low) * width)
