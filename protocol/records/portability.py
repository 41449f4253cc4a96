"""Refuses compressed streams that the codecs' libraries read, but Java or librdkafka does not.

A consumer that cannot read a batch is stuck at it for good. These checks are for a stream that has
inflated without an error, and so need to look only at how it is framed.
"""

import zlib

from ottla.protocol.records.compression import GZIP, LZ4, ZSTD, CorruptStreamError

MAX_ZSTD_BYTES = 100_000_000
"""librdkafka inflates no more of it, at the default receive.message.max.bytes."""

_GZIP_WRAPPER = 16 + zlib.MAX_WBITS
_GZIP_PEEK_BYTES = 1024
_LZ4_BLOCK_CHECKSUMS, _LZ4_CONTENT_SIZE, _LZ4_CONTENT_CHECKSUM, _LZ4_DICTIONARY = 0x10, 8, 4, 1
_LZ4_STORED = 1 << 31
_ZSTD_MAGIC, _ZSTD_SKIPPABLE_MAGIC = 0xFD2FB528, 0x184D2A50
_ZSTD_SINGLE_SEGMENT, _ZSTD_CHECKSUM = 0x20, 4
_ZSTD_RUN_BLOCK = 1


def check_stream(codec: int, packed: memoryview, inflated_bytes: int) -> None:
    """Raises CorruptStreamError."""
    if codec == GZIP:
        _check_gzip(packed, inflated_bytes)
    elif codec == LZ4:
        _check_lz4(packed)
    elif codec == ZSTD:
        _check_zstd(packed)


def needs_stated_size(packed: memoryview, inflated_bytes: int) -> bool:
    """For zstd. Without the size, librdkafka triples its buffer, and may step over its limit."""
    if inflated_bytes <= MAX_ZSTD_BYTES // 3:
        return False
    start, end = _zstd_size_field(packed, 0)
    return (
        _number(packed, 0, 4) != _ZSTD_MAGIC
        or _number(packed, start, end - start) != inflated_bytes
    )


def _check_gzip(packed: memoryview, inflated_bytes: int) -> None:
    # If the last member has all of the content, and the first has some, they are the same.
    first = zlib.decompressobj(_GZIP_WRAPPER)
    start, rest = packed[:_GZIP_PEEK_BYTES], packed[_GZIP_PEEK_BYTES:]
    try:
        has_content = first.decompress(start, 1) or first.decompress(rest, 1)
    except zlib.error as error:
        raise CorruptStreamError(str(error)) from None
    if inflated_bytes and not (
        has_content and _number(packed, len(packed) - 4, 4) == inflated_bytes
    ):
        raise CorruptStreamError("it has several members, and librdkafka reads only the first")


def _check_lz4(packed: memoryview) -> None:
    flags = packed[4]
    if flags & _LZ4_DICTIONARY:
        raise CorruptStreamError("it names a dictionary, which the Java client cannot read")
    position, was_empty = 15 if flags & _LZ4_CONTENT_SIZE else 7, False
    framing_bytes = 8 if flags & _LZ4_BLOCK_CHECKSUMS else 4
    while head := _number(packed, position, 4):
        is_empty = head in (_LZ4_STORED, 1)
        if was_empty and not is_empty:
            raise CorruptStreamError("it has an empty block, at which the Java client stops")
        position, was_empty = position + framing_bytes + (head & ~_LZ4_STORED), is_empty
    if position + (8 if flags & _LZ4_CONTENT_CHECKSUM else 4) != len(packed):
        raise CorruptStreamError("it is not exactly one frame, and clients read only one")


def _check_zstd(packed: memoryview) -> None:
    position = 0
    while position < len(packed):
        magic = _number(packed, position, 4)
        if magic & ~0xF == _ZSTD_SKIPPABLE_MAGIC:
            position += 8 + _number(packed, position + 4, 4)
        elif magic == _ZSTD_MAGIC:
            position = _zstd_frame_end(packed, position)
        else:
            raise CorruptStreamError("a frame is older than zstd 0.8, which Java cannot read")


def _zstd_frame_end(packed: memoryview, start: int) -> int:
    _, position = _zstd_size_field(packed, start)
    is_last = False
    while not is_last and position < len(packed):
        head = _number(packed, position, 3)
        is_last, kind, size = bool(head & 1), head >> 1 & 3, head >> 3
        position += 3 + (1 if kind == _ZSTD_RUN_BLOCK else size)
    return position + (4 if _number(packed, start + 4, 1) & _ZSTD_CHECKSUM else 0)


def _zstd_size_field(packed: memoryview, frame_start: int) -> tuple[int, int]:
    """Where the content size starts and ends. It is the last field of a frame's header."""
    flags = _number(packed, frame_start + 4, 1)
    is_single = bool(flags & _ZSTD_SINGLE_SEGMENT)
    window_bytes, dictionary_bytes = int(not is_single), (0, 1, 2, 4)[flags & 3]
    start = frame_start + 5 + window_bytes + dictionary_bytes
    return start, start + (int(is_single), 2, 4, 8)[flags >> 6]


def _number(packed: memoryview, position: int, size: int) -> int:
    return int.from_bytes(packed[position : position + size], "little")
