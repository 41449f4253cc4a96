"""The checksum in an LZ4 frame's header, which message format 0 computes wrongly."""

_MAGIC_BYTES = 4
_HAS_CONTENT_SIZE = 0x08
_MASK = (1 << 32) - 1
_PRIMES = (0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D, 0x27D4EB2F, 0x165667B1)


def with_header_checksum(frame: bytes, covers_magic: bool) -> bytes:
    """LZ4 leaves the frame's magic number out of the checksum. Format 0 takes it in."""
    if len(frame) <= _MAGIC_BYTES:
        return frame
    position = _MAGIC_BYTES + (10 if frame[_MAGIC_BYTES] & _HAS_CONTENT_SIZE else 2)
    digest = _short_xxh32(frame[0 if covers_magic else _MAGIC_BYTES : position])
    return frame[:position] + bytes([digest >> 8 & 0xFF]) + frame[position + 1 :]


def _short_xxh32(data: bytes) -> int:
    """xxHash32 with seed 0, for fewer than 16 bytes."""
    first, second, third, fourth, fifth = _PRIMES
    state = fifth + len(data)
    words_end = len(data) - len(data) % 4
    for start in range(0, words_end, 4):
        word = int.from_bytes(data[start : start + 4], "little")
        state = _rotate(state + word * third, 17) * fourth
    for byte in data[words_end:]:
        state = _rotate(state + byte * fifth, 11) * first
    state &= _MASK
    state = (state ^ state >> 15) * second & _MASK
    state = (state ^ state >> 13) * third & _MASK
    return state ^ state >> 16


def _rotate(value: int, bits: int) -> int:
    value &= _MASK
    return (value << bits | value >> 32 - bits) & _MASK
