"""A record as one line of JSON, from which the same bytes can be written again."""

import base64
import json
from typing import Any

from ottla._client.client import TopicPartition
from ottla.protocol.records.record import Record

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def record_line(partition: TopicPartition, record: Record) -> bytes:
    return to_line(partition._asdict() | as_object(record))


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
