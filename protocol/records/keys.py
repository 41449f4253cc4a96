"""The latest offset of each key, in bounded memory: natively if the kernel was built."""

import hashlib
import mmap
import os
from abc import ABC, abstractmethod
from typing import NamedTuple

from ottla.protocol.records.batch import NO_TIMESTAMP, BatchHeader
from ottla.protocol.records.record import parse_records, write_record
from ottla.protocol.records.scan import IS_NATIVE

if IS_NATIVE:
    from ottla.protocol.records import _kernel

_DIGEST_BYTES = 16
_SLOT_BYTES = 24


class Sifted(NamedTuple):
    body: bytes
    record_count: int
    max_timestamp: int
    has_tombstones: bool


class KeyTable(ABC):
    """A body is a batch's records, inflated. A malformed one raises ValueError."""

    BYTES_PER_KEY: int

    def __init__(self, capacity: int) -> None:
        self.room = capacity
        """How many more keys fit."""

    @abstractmethod
    def remember(self, header: BatchHeader, body: memoryview) -> None:
        """Batches come in the log's order, and only if there is room for every record."""

    @abstractmethod
    def sift(self, header: BatchHeader, body: memoryview, purges: bool) -> Sifted:
        """The records with a key that has no later offset; without tombstones if it `purges`."""


class NativeKeyTable(KeyTable):
    BYTES_PER_KEY = 30

    def __init__(self, capacity: int) -> None:
        super().__init__(capacity)
        size = capacity * self.BYTES_PER_KEY + 2 * _SLOT_BYTES
        self._slots = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        self._slots[:_DIGEST_BYTES] = os.urandom(_DIGEST_BYTES)

    def remember(self, header: BatchHeader, body: memoryview) -> None:
        self.room -= _kernel.remember(self._slots, body, header.base_offset)

    def sift(self, header: BatchHeader, body: memoryview, purges: bool) -> Sifted:
        bases = header.base_offset, header.base_timestamp
        return Sifted(*_kernel.sift(self._slots, body, *bases, purges))


class PythonKeyTable(KeyTable):
    BYTES_PER_KEY = 200

    def __init__(self, capacity: int) -> None:
        super().__init__(capacity)
        self._latest: dict[bytes, int] = {}

    def remember(self, header: BatchHeader, body: memoryview) -> None:
        known = len(self._latest)
        for record in parse_records(body, header.record_count, header.base_offset, 0):
            if record.key is not None:
                self._latest[_digest(record.key)] = record.offset
        self.room -= len(self._latest) - known

    def sift(self, header: BatchHeader, body: memoryview, purges: bool) -> Sifted:
        bases = header.base_offset, header.base_timestamp
        kept, count, newest, has_tombstones = bytearray(), 0, NO_TIMESTAMP, False
        for record in parse_records(body, header.record_count, *bases):
            if record.key is None or (purges and record.value is None):
                continue
            if self._latest.get(_digest(record.key), -1) <= record.offset:
                write_record(kept, record, record.offset - bases[0], bases[1])
                count, newest = count + 1, max(newest, record.timestamp)
                has_tombstones |= record.value is None
        return Sifted(bytes(kept), count, newest, has_tombstones)


def _digest(key: bytes) -> bytes:
    return key if len(key) < _DIGEST_BYTES else hashlib.sha256(key).digest()


BestKeyTable: type[KeyTable] = NativeKeyTable if IS_NATIVE else PythonKeyTable
