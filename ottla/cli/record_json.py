"""Reads a record from one line of JSON, as `consume --json` prints it or a person types it."""

import base64
import difflib
import json
import re
from collections.abc import Collection
from typing import Any

from ottla._client.places import parse_time
from ottla._strict_json import refuse_constant, without_repeats
from ottla.protocol.records.record import Record

_HEADER_FIELDS = {"key", "key_base64", "value", "value_base64"}
_FIELDS = _HEADER_FIELDS | {"topic", "partition", "offset", "timestamp", "headers"}
_FIELDS |= {"key_schema_id", "value_schema_id"}
_AS_IT_IS = "To send each line as it is, leave out --json"
_BETWEEN_TOKENS = re.compile(r"[\s,:]*")

INCOMPLETE = b"ottla: this export is incomplete"
"""Ends an export that failed. It is not JSON, so that no reader takes it for a record."""


def from_line(
    line: bytes, blank: Record, with_schema: Collection[str] = ()
) -> tuple[Record, int | None]:
    """Also returns the partition. `blank` fills in what is left out. Raises ValueError.

    `with_schema` may name the key and the value, which then stay JSON even if they are strings.
    """
    if line == INCOMPLETE:
        raise ValueError("the export failed here, so the copy is incomplete")
    try:
        text = line.decode().lstrip("\ufeff")
        fields = _decoder.decode(text)
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8. Put binary data in value_base64") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON: {error.msg} at column {error.colno}") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(fields, dict):
        raise ValueError(f"it is not a JSON object. {_AS_IT_IS}")
    if unknown := fields.keys() - _FIELDS:
        similar = difflib.get_close_matches(min(unknown).lower(), _FIELDS, 1, 0.8)
        advice = f"Write {similar[0]!r}, if you meant that. " if similar else ""
        raise ValueError(f"a record has no field {min(unknown)!r}. {advice}{_AS_IT_IS}")
    if not fields.keys() & {"value", "value_base64"}:
        raise ValueError('it has no "value". For a tombstone, write "value": null')
    partition = fields.get("partition")
    if partition is not None and (type(partition) is not int or partition < 0):
        raise ValueError('"partition" must be a whole number from 0')
    for name in ("key", "value"):
        if name in with_schema and fields.get(f"{name}_base64") is not None:
            raise ValueError(f'it has "{name}_base64", but a schema needs the {name} as JSON')
        if with_schema and name not in with_schema and f"{name}_schema_id" in fields:
            flag = "--key-schema" if name == "key" else "--schema"
            raise ValueError(f"its {name} had a schema too. Pass {flag}")
        if not isinstance(fields.get(name), type(None) if name in with_schema else str | None):
            fields[name] = _as_written(text, name)
    has_key = fields.keys() & {"key", "key_base64"}
    record = Record(
        blank.offset,
        _timestamp(fields.get("timestamp"), blank.timestamp),
        _bytes(fields, "key") if has_key else blank.key,
        _bytes(fields, "value"),
        _headers(fields.get("headers")) + blank.headers,
    )
    return record, partition


_decoder = json.JSONDecoder(object_pairs_hook=without_repeats, parse_constant=refuse_constant)


def _as_written(text: str, wanted: str) -> str:
    """The text of one field of an object. Encoding it again would round its numbers."""

    def token_after(position: int) -> tuple[Any, int, int]:
        gap = _BETWEEN_TOKENS.match(text, position)
        assert gap is not None
        token, end = _decoder.raw_decode(text, gap.end())
        return token, gap.end(), end

    name, start, end = None, 0, text.index("{") + 1
    while name != wanted:
        name, _, end = token_after(end)
        _, start, end = token_after(end)
    return text[start:end]


def _bytes(fields: dict[str, Any], name: str) -> bytes | None:
    text, encoded = fields.get(name), fields.get(f"{name}_base64")
    if encoded is not None:
        if text is not None:
            raise ValueError(f'it has both "{name}" and "{name}_base64"')
        try:
            return base64.b64decode(encoded, validate=True)
        except (TypeError, ValueError):
            raise ValueError(f'"{name}_base64" is not base64') from None
    if text is not None and not isinstance(text, str):
        raise ValueError(f'the "{name}" of a header must be a string or null')
    try:
        return None if text is None else text.encode()
    except UnicodeEncodeError:
        raise ValueError(f'"{name}" has half of a surrogate pair') from None


def _timestamp(value: object, default: int) -> int:
    try:
        found = parse_time(value) if isinstance(value, str) and "-" in value else value
    except ValueError:
        found = value
    if found is None:
        return default
    if type(found) is not int or not -(1 << 63) <= found < 1 << 63:
        raise ValueError('"timestamp" must be milliseconds since 1970, or an ISO 8601 time')
    return found


def _headers(value: object) -> tuple[tuple[bytes, bytes | None], ...]:
    if isinstance(value, dict):
        value = [{"key": name, "value": text} for name, text in value.items()]
    shape = '"headers" must be like [{"key": "a", "value": "b"}] or {"a": "b"}'
    if not isinstance(value, list | None):
        raise ValueError(shape)
    headers = []
    for entry in value or ():
        is_header = isinstance(entry, dict) and entry.keys() <= _HEADER_FIELDS
        if not is_header or (name := _bytes(entry, "key")) is None:
            raise ValueError(shape)
        headers.append((name, _bytes(entry, "value")))
    return tuple(headers)
