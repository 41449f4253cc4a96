"""Which records a search wants.

Decoding a record costs a hundred times as much as looking at its bytes. So each condition can
also tell from a batch's inflated bytes that no record in it can match, and most are never decoded.
"""

import functools
import itertools
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, Protocol

from ottla.protocol.records.batch import LOG_APPEND_TIME, BatchHeader
from ottla.protocol.records.record import Record
from ottla.protocol.records.scan import IS_NATIVE, WELL_FORMED, scan

_ESCAPES = re.compile(rb'\\(?:u[0-9a-fA-F]{4}(?:\\u[0-9a-fA-F]{4})*|["\\/bfnrt])')
_STARTS_LIKE_JSON = re.compile(rb'\s*[{\["]')
_NUMBER = re.compile(r"-?([0-9]+(?:\.[0-9]+)?)(?:[eE][-+]?[0-9]{1,9})?")
_QUOTED = re.compile(r"""(["']).*\1""", re.DOTALL)
_ONE_BYTE_LENGTHS = 64
_LITERALS = {True: "true", False: "false", None: "null"}


class Condition(Protocol):
    def may_be_in(self, header: BatchHeader, body: bytes) -> bool:
        """False only if no record of the batch matches."""

    def matches(self, record: Record) -> bool: ...


def _as_stored(data: bytes) -> bytes:
    """With the length that precedes it, so that a search for 42 decodes no batch for its 142."""
    return bytes([2 * len(data)]) + data if len(data) < _ONE_BYTE_LENGTHS else data


class Key:
    """Any one of these."""

    def __init__(self, *keys: bytes) -> None:
        self._keys = keys

    def may_be_in(self, header: BatchHeader, body: bytes) -> bool:
        return any(_as_stored(key) in body for key in self._keys)

    def matches(self, record: Record) -> bool:
        return record.key in self._keys


class Header:
    """With no value, any header of that name matches."""

    def __init__(self, name: bytes, value: bytes | None) -> None:
        self._name = name
        self._value = value

    def may_be_in(self, header: BatchHeader, body: bytes) -> bool:
        return all(_as_stored(part) in body for part in (self._value, self._name) if part)

    def matches(self, record: Record) -> bool:
        return any(n == self._name and self._value in (None, v) for n, v in record.headers)


class Period:
    """By each record's own timestamp, as those need not rise with the offsets."""

    def __init__(self, from_ms: int | None, before_ms: int | None) -> None:
        self._from_ms = -(1 << 63) if from_ms is None else from_ms
        self._before_ms = 1 << 63 if before_ms is None else before_ms

    def may_be_in(self, header: BatchHeader, body: bytes) -> bool:
        if header.attributes & LOG_APPEND_TIME:
            return self._from_ms <= header.max_timestamp < self._before_ms
        if not IS_NATIVE:
            return True
        verdict, least, greatest, *_ = scan(body, header.record_count, header.base_timestamp)
        return verdict != WELL_FORMED or (least < self._before_ms and greatest >= self._from_ms)

    def matches(self, record: Record) -> bool:
        return self._from_ms <= record.timestamp < self._before_ms


class Text:
    """Anywhere in the key, the value or a header, in any case, and however JSON escapes it."""

    def __init__(self, text: str) -> None:
        self._text = text.casefold()
        self._ascii = text.lower().encode() if text.isascii() else None

    def may_be_in(self, header: BatchHeader, body: bytes) -> bool:
        return self.is_anywhere_in(body)

    def is_anywhere_in(self, data: bytes) -> bool:
        return self._is_in(data) or self._is_escaped_in(data)

    def matches(self, record: Record) -> bool:
        parts = filter(None, itertools.chain((record.value, record.key), *record.headers))
        return any(
            self._is_in(part) or (_STARTS_LIKE_JSON.match(part) and self._is_escaped_in(part))
            for part in parts
        )

    def _is_in(self, data: bytes) -> bool:
        if self._ascii is not None:
            return self._ascii in data.lower()
        return self._text in data.decode(errors="replace").casefold()

    def _is_escaped_in(self, data: bytes) -> bool:
        return b"\\" in data and self._is_in(_ESCAPES.sub(lambda m: _unescaped(m[0]), data))


@functools.lru_cache(4096)
def _unescaped(escapes: bytes) -> bytes:
    text: str = json.loads(b'"%s"' % escapes)
    return text.encode(errors="replace")


class Field:
    """A field of a JSON value, such as `items.sku`. With no value, it only has to be there.

    A list stands for each of its items, unless the path gives an index. `42` matches the number,
    however it is spelled, and the string; `"42"` only the string.
    """

    def __init__(self, path: str, value: str | None) -> None:
        path = re.sub(r"\[\*?\]", "", path)
        self._path = re.sub(r"\[([0-9]+)\]", r".\1", path).removeprefix("$").removeprefix(".")
        self._is_quoted = bool(_QUOTED.fullmatch(value or ""))
        self._value = value[1:-1] if value and self._is_quoted else value
        number = _NUMBER.fullmatch(value or "")
        self._number = Decimal(number[0]) if number else None
        # Every spelling of a number has these digits in a row, but for the point.
        self._digits = number[1].replace(".", "").strip("0").encode() if number else b""
        name = self._path.rpartition(".")[2]
        self._clue = Text(self._value or ("" if name.isdecimal() else name))

    def may_be_in(self, header: BatchHeader, body: bytes) -> bool:
        return self._has_clue(body)

    def _has_clue(self, data: bytes) -> bool:
        if self._number is not None and self._digits in data.replace(b".", b""):
            return True
        return self._clue.is_anywhere_in(data)

    def matches(self, record: Record) -> bool:
        if not record.value or not self._has_clue(record.value):
            return False
        try:
            document = json.loads(record.value, parse_float=Decimal, parse_int=Decimal)
            return any(map(self._is_wanted, _values_at(document, self._path)))
        except (ValueError, ArithmeticError, RecursionError):
            return False

    def _is_wanted(self, found: Any) -> bool:
        if self._value is None:
            return True
        if isinstance(found, list):
            return any(map(self._is_wanted, found))
        if found is None or isinstance(found, bool):
            return not self._is_quoted and self._value == _LITERALS[found]
        return bool(found == (self._number if isinstance(found, Decimal) else self._value))


def _values_at(document: Any, path: str) -> Iterator[Any]:
    if not path:
        yield document
    elif isinstance(document, dict):
        for name, inner in document.items():  # A name may have dots of its own.
            if f"{path}.".startswith(f"{name}."):
                yield from _values_at(inner, path[len(name) + 1 :])
    elif isinstance(document, list):
        first, _, rest = path.partition(".")
        for index, item in enumerate(document):
            if not first.isdecimal():
                yield from _values_at(item, path)
            elif first == str(index):
                yield from _values_at(item, rest)


def period(from_ms: int | None, before_ms: int | None) -> list[Condition]:
    return [] if from_ms is None and before_ms is None else [Period(from_ms, before_ms)]
