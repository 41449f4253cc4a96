"""The file that ties a partition's folder to one topic, whatever reuses the name later."""

import re

from ottla.controller.metadata import format_id, parse_id

FILE_NAME = "partition.metadata"
_CONTENT = re.compile(rb"version: 0\r?\ntopic_id: ([\w-]{22})\s*")


def encode_identity(topic_id: bytes) -> bytes:
    return f"version: 0\ntopic_id: {format_id(topic_id)}".encode()


def decode_identity(content: bytes) -> bytes | None:
    match = _CONTENT.fullmatch(content)
    return parse_id(match[1].decode()) if match else None
