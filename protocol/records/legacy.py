"""Message sets: formats 0 and 1, which came before batches.

A set is messages one after another. A compressed message is a wrapper, whose value is another set.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from zlib import crc32

from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.records import compression, lz4_frame
from ottla.protocol.records.batch import (
    CODEC_MASK,
    LENGTH_END,
    LOG_APPEND_TIME,
    MAGIC,
    MAGIC_POSITION,
    NO_TIMESTAMP,
)
from ottla.protocol.records.record import Bytes, Skimmed

_OVERHEAD_BYTES = (26, 34)
"""Of a message with no key or value, by format."""
_FRAME = struct.Struct(">qi")
_FRAME_AND_CRC = struct.Struct(">qiI")
_CHECKED_HEAD = struct.Struct(">IBB")
_INT32 = struct.Struct(">i")
_INT64 = struct.Struct(">q")
_NULL = _INT32.pack(-1)


class Message(NamedTuple):
    offset: int
    size: int
    magic: int
    attributes: int
    timestamp: int
    key: memoryview | None
    value: memoryview | None

    @property
    def codec(self) -> int:
        return self.attributes & CODEC_MASK


def read_messages(data: memoryview) -> Iterator[Message]:
    """The whole messages at the front of `data`, checked against their CRCs."""
    position = 0
    while position + LENGTH_END <= len(data):
        offset, length = _FRAME.unpack_from(data, position)
        end = position + LENGTH_END + length
        if end - position < _OVERHEAD_BYTES[0]:
            raise KafkaError(ErrorCode.CORRUPT_MESSAGE, f"A message cannot be {length} bytes long.")
        if end > len(data):
            return
        yield _read_message(offset, data[position:end])
        position = end


def message_size(magic: int, record: Skimmed) -> int:
    return _OVERHEAD_BYTES[magic] + len(record.key or b"") + len(record.value or b"")


def encode_message(magic: int, attributes: int, record: Skimmed, offset: int) -> bytes:
    return b"".join(_message_parts(magic, attributes, record, offset))


def write_inner(
    out: bytearray, magic: int, attributes: int, record: Skimmed, first_offset: int
) -> None:
    """Inside a wrapper, format 0 has real offsets and format 1 counts from the first message."""
    offset = record.offset - first_offset if magic else record.offset
    for part in _message_parts(magic, attributes & ~CODEC_MASK, record, offset):
        out += part


def _message_parts(magic: int, attributes: int, record: Skimmed, offset: int) -> tuple[Bytes, ...]:
    """Neither format has headers, and format 0 has no timestamp."""
    _, timestamp, key, value, _ = record
    if magic:
        head = bytes((magic, attributes)) + _INT64.pack(timestamp)
    else:
        head = bytes((magic, attributes & ~LOG_APPEND_TIME))
    head += _NULL if key is None else _INT32.pack(len(key))
    middle = _NULL if value is None else _INT32.pack(len(value))
    key, value = key or b"", value or b""
    crc = crc32(value, crc32(middle, crc32(key, crc32(head))))
    length = _OVERHEAD_BYTES[magic] - LENGTH_END + len(key) + len(value)
    return _FRAME_AND_CRC.pack(offset, length, crc) + head, key, middle, value


def encode_wrapper(magic: int, attributes: int, records: Sequence[Skimmed], packed: bytes) -> bytes:
    """`packed` is the compressed set of these records."""
    if magic == 0 and attributes & CODEC_MASK == compression.LZ4:
        packed = lz4_frame.with_header_checksum(packed, covers_magic=True)
    wrapper = Skimmed(records[-1].offset, max(each.timestamp for each in records), None, packed)
    return encode_message(magic, attributes, wrapper, wrapper.offset)


def packed_set(wrapper: Message) -> bytes | memoryview:
    """A wrapper's value, as a stream that its codec can read."""
    if wrapper.codec > compression.ZSTD:
        raise KafkaError(ErrorCode.UNKNOWN_SERVER_ERROR, f"Unknown codec {wrapper.codec}.")
    if wrapper.codec == compression.ZSTD or wrapper.value is None:
        raise KafkaError(ErrorCode.INVALID_RECORD, "A wrapper holds gzip, snappy or lz4 data.")
    if wrapper.magic == 0 and wrapper.codec == compression.LZ4:
        return lz4_frame.with_header_checksum(bytes(wrapper.value), covers_magic=False)
    return wrapper.value


def _read_message(offset: int, message: memoryview) -> Message:
    crc, magic, attributes = _CHECKED_HEAD.unpack_from(message, LENGTH_END)
    if magic >= MAGIC:
        code = ErrorCode.INVALID_RECORD if magic == MAGIC else ErrorCode.CORRUPT_MESSAGE
        raise KafkaError(code, f"A message set cannot hold magic {magic}.")
    if crc32(message[MAGIC_POSITION:]) != crc:
        raise KafkaError(ErrorCode.CORRUPT_MESSAGE, "A message does not match its CRC.")
    position = LENGTH_END + _CHECKED_HEAD.size
    try:
        if magic:
            (timestamp,) = _INT64.unpack_from(message, position)
            position += _INT64.size
        else:
            timestamp, attributes = NO_TIMESTAMP, attributes & ~LOG_APPEND_TIME
        key, position = _read_bytes(message, position)
        value, _ = _read_bytes(message, position)
    except struct.error:
        raise KafkaError(ErrorCode.UNKNOWN_SERVER_ERROR, "A field outruns its message.") from None
    return Message(offset, len(message), magic, attributes, timestamp, key, value)


def _read_bytes(message: memoryview, position: int) -> tuple[memoryview | None, int]:
    (length,) = _INT32.unpack_from(message, position)
    position += _INT32.size
    if length < 0:
        return None, position
    if position + length > len(message):
        raise struct.error
    return message[position : position + length], position + length
