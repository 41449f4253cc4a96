"""The control batch that ends a transaction in one partition."""

import struct
from typing import NamedTuple

from ottla.protocol.records.batch import (
    CONTROL,
    LOG_APPEND_TIME,
    TRANSACTIONAL,
    BatchHeader,
    batch_records,
    build_batch,
    read_header,
)
from ottla.protocol.records.record import Record

_KEY = struct.Struct(">hh")
"""A version, and the type."""
_VALUE = struct.Struct(">hi")
"""A version, and the coordinator's epoch."""
_ABORT, _COMMIT = 0, 1


class Marker(NamedTuple):
    producer_id: int
    producer_epoch: int
    is_commit: bool
    coordinator_epoch: int


def build_marker(
    marker: Marker, now_ms: int, uses_log_append_time: bool = False
) -> tuple[memoryview, BatchHeader]:
    key = _KEY.pack(0, _COMMIT if marker.is_commit else _ABORT)
    record = Record(0, now_ms, key, _VALUE.pack(0, marker.coordinator_epoch))
    attributes = TRANSACTIONAL | CONTROL | LOG_APPEND_TIME * uses_log_append_time
    return build_batch([record], attributes, marker.producer_id, marker.producer_epoch)


def read_marker(batch: memoryview) -> Marker:
    header = read_header(batch)
    [record] = batch_records(batch)
    _, kind = _KEY.unpack_from(record.key or b"")
    _, coordinator_epoch = _VALUE.unpack_from(record.value or b"")
    return Marker(header.producer_id, header.producer_epoch, kind == _COMMIT, coordinator_epoch)
