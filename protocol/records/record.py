"""Single records, as they are laid out inside a batch."""

from collections.abc import Iterator
from typing import NamedTuple

_SIGN_64 = 1 << 63
_MASK_64 = (1 << 64) - 1


class Record(NamedTuple):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: tuple[tuple[bytes, bytes | None], ...] = ()


class MalformedRecordError(ValueError):
    def __init__(self, index: int) -> None:
        super().__init__(f"record {index} of the batch is malformed")
        self.index = index


def wrap_int64(value: int) -> int:
    """Overflows as Java's long does, which is how clients add and subtract timestamps."""
    return ((value + _SIGN_64) & _MASK_64) - _SIGN_64


def parse_records(
    data: bytes | memoryview,
    count: int,
    base_offset: int,
    base_timestamp: int,
    with_headers: bool = True,
) -> Iterator[Record]:
    """Yields exactly `count` records, which must fill `data`.

    One record can have millions of headers, so leave them out where they are not needed.
    """
    data = bytes(data)
    position = 0
    for index in range(count):
        try:
            record, position = _parse_record(
                data, position, base_offset, base_timestamp, with_headers
            )
        except (IndexError, ValueError):
            raise MalformedRecordError(index) from None
        yield record
    if position != len(data):
        raise MalformedRecordError(count)


def write_record(out: bytearray, record: Record, offset_delta: int, base_timestamp: int) -> None:
    body = bytearray(1)
    _write_varint(body, wrap_int64(record.timestamp - base_timestamp))
    _write_varint(body, offset_delta)
    _write_bytes(body, record.key)
    _write_bytes(body, record.value)
    _write_varint(body, len(record.headers))
    for name, value in record.headers:
        _write_bytes(body, name)
        _write_bytes(body, value)
    _write_varint(out, len(body))
    out += body


def renumbered(data: bytes | memoryview, count: int) -> bytearray:
    """Well-formed records, with their offset deltas counted from 0."""
    data, out, at = bytes(data), bytearray(), 0
    for index in range(count):
        size, start = _read_varint(data, at)
        _, delta_at = _read_varint(data, start + 1, 64)
        _, rest = _read_varint(data, delta_at)
        head, at = bytearray(data[start:delta_at]), start + size
        _write_varint(head, index)
        _write_varint(out, len(head) + at - rest)
        out += head
        out += data[rest:at]
    return out


def _parse_record(
    data: bytes, at: int, base_offset: int, base_time: int, with_headers: bool
) -> tuple[Record, int]:
    size, at = _read_varint(data, at)
    end = at + size
    time_delta, at = _read_varint(data, at + 1, 64)
    offset_delta, at = _read_varint(data, at)
    key, at = _read_bytes(data, at)
    value, at = _read_bytes(data, at)
    header_count, at = _read_varint(data, at) if with_headers else (0, max(at, end))
    headers = []
    for _ in range(header_count):
        name, at = _read_bytes(data, at)
        header_value, at = _read_bytes(data, at)
        if name is None or at > end:
            raise ValueError
        headers.append((name, header_value))
    if at != end or end > len(data) or header_count < 0:
        raise ValueError
    timestamp = wrap_int64(base_time + time_delta)
    return Record(base_offset + offset_delta, timestamp, key, value, tuple(headers)), end


def _read_varint(data: bytes, at: int, bits: int = 32) -> tuple[int, int]:
    value = data[at]
    at += 1
    if value >= 0x80:
        value &= 0x7F
        for shift in range(7, bits, 7):
            byte = data[at]
            at += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
        else:
            raise ValueError
        value &= (1 << bits) - 1
    return (value >> 1) ^ -(value & 1), at


def _read_bytes(data: bytes, at: int) -> tuple[bytes | None, int]:
    length, at = _read_varint(data, at)
    if length < 0:
        return None, at
    return data[at : at + length], at + length


def _write_varint(out: bytearray, value: int) -> None:
    value = (value << 1) ^ (value >> 63)
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)


def _write_bytes(out: bytearray, value: bytes | None) -> None:
    if value is None:
        out.append(1)
    else:
        _write_varint(out, len(value))
        out += value
