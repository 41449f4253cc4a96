"""Bytes to messages and back, by straight-line code generated for each version on first use.

A field that a version lacks decodes to its default and is dropped on encoding, and None encodes
as empty where the version has no null. So whoever builds a message need not know the version.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from ottla.protocol.decoding import generate_decoder
from ottla.protocol.encoding import generate_encoder
from ottla.protocol.schema import Records, Struct
from ottla.protocol.wire import EncodeError, MalformedError, TooManyEntriesError

__all__ = [
    "EncodeError",
    "MalformedError",
    "TooManyEntriesError",
    "counting_decoder",
    "decode",
    "decode_untrusted",
    "decoder",
    "encode",
    "encoder",
]

USUAL_MAX_ENTRIES = 100_000

S = TypeVar("S", bound=Struct)

_decoders: dict[tuple[type[Struct], int], Callable[[memoryview, int], tuple[Any, int]]] = {}
_counting: dict[tuple[type[Struct], int], Callable[[memoryview, int, int], tuple[Any, int]]] = {}
_encoders: dict[tuple[type[Struct], int], Callable[[Any], list[Records]]] = {}


def decoder(cls: type[S], version: int) -> Callable[[memoryview, int], tuple[S, int]]:
    """Returns `f(view, offset) -> (message, end_offset)`, which raises only MalformedError.

    Records are slices of the view, valid for as long as its buffer is left alone. Everything
    else is copied. A version that `cls` does not have is a ValueError.
    """
    function = _decoders.get((cls, version))
    if function is None:
        function = _decoders[cls, version] = generate_decoder(cls, version)
    return function


def counting_decoder(cls: type[S], version: int) -> Callable[[memoryview, int, int], tuple[S, int]]:
    """Like `decoder`, but `f(view, offset, room) -> (message, room_left)`.

    Array elements, tagged fields and long strings use up room, before anything is made for them.
    """
    function = _counting.get((cls, version))
    if function is None:
        function = _counting[cls, version] = generate_decoder(cls, version, counts=True)
    return function


def encoder(cls: type[S], version: int) -> Callable[[S], list[Records]]:
    """Returns `f(message) -> parts`: bytearrays, and between them the message's own records.

    No part is empty. An `error_message` too long for a string is cut; any other value that
    does not fit is an EncodeError. A version that `cls` does not have is a ValueError.
    """
    function = _encoders.get((cls, version))
    if function is None:
        function = _encoders[cls, version] = generate_encoder(cls, version)
    return function


def decode(cls: type[S], version: int, data: bytes | bytearray | memoryview) -> S:
    """Decodes the message at the start of `data`. Like Kafka, ignores any bytes after it."""
    return decoder(cls, version)(memoryview(data), 0)[0]


def decode_untrusted(cls: type[S], version: int, data: bytes) -> S:
    """For a message that a client wrapped in a bytes field of its request."""
    return counting_decoder(cls, version)(memoryview(data), 0, USUAL_MAX_ENTRIES)[0]


def encode(message: Struct, version: int) -> bytes:
    """Encodes a message whose records, if it has any, are in memory."""
    parts: list[Any] = encoder(type(message), version)(message)
    return b"".join(parts)
