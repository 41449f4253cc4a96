"""The wire's primitives: the slow paths that generated encoders and decoders call."""

import codecs

MAX_STRING_BYTES = 0x7FFF
BYTES_PER_ENTRY = 256
"""A string or bytes field counts as one entry for each so many bytes."""
MAX_TAGS = 1000
UTF8_ERRORS = "ottla.replace_as_java"
FIXED_FORMATS = {
    "bool": "?",
    "int8": "b",
    "int16": "h",
    "uint16": "H",
    "int32": "i",
    "uint32": "I",
    "int64": "q",
    "float64": "d",
    "uuid": "16s",
}


class MalformedError(Exception):
    """The peer's fault: these bytes are not the message that they were said to be."""


class TooManyEntriesError(MalformedError):
    """The message would take far more memory than its bytes do."""


class EncodeError(ValueError):
    """Our fault: a message holds a value that its wire type cannot carry."""


def read_varint(view: memoryview, offset: int) -> tuple[int, int]:
    """Returns an unsigned varint and the offset after it. Raises IndexError if it is cut off."""
    first = view[offset]
    if first > 0x7F and (second := view[offset + 1]) < 0x80:
        return first & 0x7F | second << 7, offset + 2
    value = 0
    for shift in (0, 7, 14, 21, 28):
        byte = view[offset]
        offset += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            if value >> 32:
                break
            return value, offset
    raise MalformedError("a varint is longer than 32 bits")


def varint(value: int) -> bytes:
    """Encodes an unsigned varint."""
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def read_tag(view: memoryview, offset: int) -> tuple[int, int, int]:
    """Returns a tagged field's tag, and the offsets at which its value starts and ends."""
    tag, offset = read_varint(view, offset)
    size, offset = read_varint(view, offset)
    if offset + size > len(view):
        raise MalformedError(f"tagged field {tag} claims {size} bytes, more than remain")
    return tag, offset, offset + size


def skip_tags(view: memoryview, offset: int) -> int:
    """Returns the offset after the tagged fields whose count is at `offset`."""
    count, offset = read_varint(view, offset)
    if count > MAX_TAGS:
        raise MalformedError(f"it has {count} tagged fields, and the limit is {MAX_TAGS}")
    for _ in range(count):
        offset = read_tag(view, offset)[2]
    return offset


def bad_length(name: str, length: int) -> MalformedError:
    if length == -1:
        return MalformedError(f"{name} is null, which this version does not allow")
    return MalformedError(f"{name} claims the impossible length {length}")


def fit_string(name: str, text: bytes) -> bytes:
    """Handles an overlong string. An error message is cut, since it may quote a client's input."""
    if not name.endswith("error_message"):
        raise EncodeError(f"{name} is {len(text)} bytes long; the limit is {MAX_STRING_BYTES}")
    return text[: MAX_STRING_BYTES - 3].decode("utf-8", "ignore").encode() + b"..."


def _replace_as_java(error: UnicodeError) -> tuple[str, int]:
    """Like "replace", but an encoded surrogate becomes one U+FFFD and not one for each byte."""
    assert isinstance(error, UnicodeDecodeError)
    bad = error.object[error.start : error.start + 3]
    if bad[0] == 0xED and b"\xa0" <= bad[1:2] <= b"\xbf":
        return "\ufffd", error.start + (3 if b"\x80" <= bad[2:] <= b"\xbf" else 2)
    return "\ufffd", error.end


codecs.register_error(UTF8_ERRORS, _replace_as_java)
