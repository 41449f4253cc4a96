"""A record as one line of JSON, from which the same bytes can be written again."""

import base64
import json
from typing import Any

from ottla.cli.places import parse_time
from ottla.protocol.records.record import Record

_HEADER_FIELDS = {"key", "key_base64", "value", "value_base64"}
_FIELDS = _HEADER_FIELDS | {"topic", "partition", "offset", "timestamp", "headers"}
_AS_IT_IS = "To send each line as it is, leave out --json"
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def as_object(record: Record) -> dict[str, Any]:
    headers = [{**_text("key", name), **_text("value", value)} for name, value in record.headers]
    return {
        "offset": record.offset,
        "timestamp": record.timestamp,
        **_text("key", record.key),
        **_text("value", record.value),
        "headers": headers,
    }


def to_line(fields: dict[str, Any]) -> bytes:
    line = _encode(fields)
    if not line.isprintable():  # JSON allows characters that a terminal acts on.
        line = "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in line)
    return f"{line}\n".encode()


def _text(name: str, data: bytes | None) -> dict[str, str | None]:
    try:
        return {name: None if data is None else data.decode()}
    except UnicodeDecodeError:
        return {f"{name}_base64": base64.b64encode(data or b"").decode()}


def from_line(line: bytes, blank: Record) -> tuple[Record, int | None]:
    """Also returns the partition. `blank` fills in what is left out. Raises ValueError."""
    try:
        fields = json.loads(line.decode().lstrip("\ufeff"), object_pairs_hook=_without_repeats)
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8. Put binary data in value_base64") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON: {error.msg} at column {error.colno}") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(fields, dict):
        raise ValueError(f"it is not a JSON object. {_AS_IT_IS}")
    if unknown := fields.keys() - _FIELDS:
        raise ValueError(f"a record has no field {min(unknown)!r}. {_AS_IT_IS}")
    if not fields.keys() & {"value", "value_base64"}:
        raise ValueError('it has no "value". For a tombstone, write "value": null')
    partition = fields.get("partition")
    if partition is not None and (type(partition) is not int or partition < 0):
        raise ValueError('"partition" must be a whole number from 0')
    has_key = fields.keys() & {"key", "key_base64"}
    record = Record(
        blank.offset,
        _timestamp(fields.get("timestamp"), blank.timestamp),
        _bytes(fields, "key") if has_key else blank.key,
        _bytes(fields, "value"),
        _headers(fields.get("headers")) + blank.headers,
    )
    return record, partition


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("it has one field twice")
    return fields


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
        raise ValueError(f'"{name}" must be a string or null. Put other JSON inside a string')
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
    if type(found) is not int or not -1 <= found < 1 << 63:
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
