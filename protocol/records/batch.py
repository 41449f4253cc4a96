"""The batch: a 61-byte header, then its records, compressed as one stream or not at all."""

import struct
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

import google_crc32c

from ottla.protocol.records import compression
from ottla.protocol.records.record import Record, parse_records, write_fields, write_record

MAGIC = 2
HEADER_BYTES = 61
LENGTH_END = 12
"""The `length` field counts the bytes after this position."""
MAGIC_POSITION = 16

CODEC_MASK = 0x07
LOG_APPEND_TIME = 0x08
TRANSACTIONAL = 0x10
CONTROL = 0x20

NO_TIMESTAMP = -1
NO_PRODUCER_ID = -1
_NO_PRODUCER = NO_PRODUCER_ID, -1, -1

_HEADER = struct.Struct(">qiibIhiqqqhii")
_CRC = struct.Struct(">I")
_CRC_POSITION = 17
CRC_END = 21
"""The CRC covers the bytes after this position."""
_unpack_header = _HEADER.unpack_from
_new_tuple = tuple.__new__
_timestamp = attrgetter("timestamp")

stamp = struct.Struct(">qii").pack_into
"""stamp(batch, 0, base_offset, length, leader_epoch) sets the fields that the CRC leaves out."""


class BatchHeader(NamedTuple):
    base_offset: int
    length: int
    leader_epoch: int
    magic: int
    crc: int
    attributes: int
    last_offset_delta: int
    base_timestamp: int
    max_timestamp: int
    producer_id: int
    producer_epoch: int
    base_sequence: int
    record_count: int

    @property
    def size(self) -> int:
        return self.length + LENGTH_END

    @property
    def next_offset(self) -> int:
        return self.base_offset + self.last_offset_delta + 1

    @property
    def is_plausible(self) -> bool:
        return self.magic == MAGIC and self.size >= HEADER_BYTES and self.last_offset_delta >= 0


def read_header(data: bytes | bytearray | memoryview, position: int = 0) -> BatchHeader:
    return _new_tuple(BatchHeader, _unpack_header(data, position))


def checksum(batch: memoryview) -> int:
    crc: int = google_crc32c.value(batch[CRC_END:])
    return crc


def write_header(batch: memoryview, header: BatchHeader) -> BatchHeader:
    """Writes the header with the length and the CRC that the batch now has, and returns it."""
    _HEADER.pack_into(batch, 0, header.base_offset, len(batch) - LENGTH_END, *header[2:])
    _CRC.pack_into(batch, _CRC_POSITION, checksum(batch))
    return read_header(batch)


def assemble(header: BatchHeader, body: bytes | bytearray) -> tuple[memoryview, BatchHeader]:
    batch = memoryview(bytearray(HEADER_BYTES) + body)
    return batch, write_header(batch, header)


def encode_records(records: Sequence[Record], base_timestamp: int) -> bytearray:
    """A batch's body, with the records numbered from 0."""
    body = bytearray()
    for index, record in enumerate(records):
        write_record(body, record, index, base_timestamp)
    return body


def build_batch(
    records: Sequence[Record],
    attributes: int = 0,
    producer_id: int = NO_PRODUCER_ID,
    producer_epoch: int = -1,
    base_sequence: int = -1,
) -> tuple[memoryview, BatchHeader]:
    """An uncompressed batch."""
    first, latest = records[0].timestamp, max(map(_timestamp, records))
    count, producer = len(records), (producer_id, producer_epoch, base_sequence)
    header = BatchHeader(0, 0, -1, MAGIC, 0, attributes, count - 1, first, latest, *producer, count)
    return assemble(header, encode_records(records, first))


def batch_of_pairs(
    pairs: Sequence[tuple[bytes | None, bytes | None]],
    timestamp: int,
    producer: tuple[int, int] | None,
) -> tuple[memoryview, BatchHeader]:
    """Keys and values of one moment. Given its id and epoch, in that producer's transaction."""
    data, count = bytearray(HEADER_BYTES), len(pairs)
    for index, (key, value) in enumerate(pairs):
        write_fields(data, index, 0, key, value)
    attributes, writer = (TRANSACTIONAL, (*producer, 0)) if producer else (0, _NO_PRODUCER)
    batch, length = memoryview(data), len(data) - LENGTH_END
    fields = attributes, count - 1, timestamp, timestamp, *writer, count
    _HEADER.pack_into(batch, 0, 0, length, -1, MAGIC, 0, *fields)
    _CRC.pack_into(batch, _CRC_POSITION, checksum(batch))
    return batch, read_header(batch)


def empty_batch(base_offset: int, end_offset: int, epoch: int) -> tuple[memoryview, BatchHeader]:
    """One that takes up these offsets and holds no record, as compaction leaves them."""
    delta, times = end_offset - base_offset - 1, (NO_TIMESTAMP, NO_TIMESTAMP)
    header = BatchHeader(
        base_offset, 0, epoch, MAGIC, 0, 0, delta, *times, NO_PRODUCER_ID, -1, -1, 0
    )
    return assemble(header, b"")


def batch_records(batch: memoryview) -> Iterator[Record]:
    """The records of one stored batch, as a consumer sees them."""
    header = read_header(batch)
    body = batch[HEADER_BYTES:]
    if codec := header.attributes & CODEC_MASK:
        body = compression.decompress(codec, body, compression.MAX_INFLATED_BYTES)
    records = parse_records(body, header.record_count, header.base_offset, header.base_timestamp)
    if header.attributes & LOG_APPEND_TIME:
        return (record._replace(timestamp=header.max_timestamp) for record in records)
    return records


def split_batches(data: memoryview) -> Iterator[tuple[memoryview, BatchHeader]]:
    """The whole batches at the front of `data`."""
    position = 0
    while position + HEADER_BYTES <= len(data):
        header = read_header(data, position)
        end = position + header.size
        if not header.is_plausible or end > len(data):
            return
        yield data[position:end], header
        position = end
