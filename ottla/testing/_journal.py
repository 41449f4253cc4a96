"""The requests that clients have sent: one file, which all brokers of the cluster append to."""

import os
import pickle
from pathlib import Path
from typing import Any, NamedTuple

from ottla.protocol.records.batch import CODEC_MASK, TRANSACTIONAL, split_batches
from ottla.protocol.schema import Struct

_FILE_NAME = "requests"
_LENGTH_BYTES = 4
_SECRETS = ("auth_bytes", "salted_password")
_CODECS = dict(enumerate(["none", "gzip", "snappy", "lz4", "zstd"]))


class Request(NamedTuple):
    api: str
    version: int
    client: str
    broker: int
    topics: list[str]
    fields: dict[str, Any]
    """Kafka's names in snake case. In place of record bytes, there is a summary of each batch."""
    faulted: bool


class JournalWriter:
    def __init__(self, folder: Path) -> None:
        self._handle = os.open(folder / _FILE_NAME, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def append(self, request: Request) -> int:
        """Returns where it ends."""
        entry = pickle.dumps(tuple(request))
        os.write(self._handle, len(entry).to_bytes(_LENGTH_BYTES) + entry)
        return os.lseek(self._handle, 0, os.SEEK_CUR)


def mark_journal(folder: Path) -> int:
    """Where the next request will begin. The file's size could be that of half an append."""
    with open(folder / _FILE_NAME, "ab", buffering=0) as journal:
        journal.write(bytes(_LENGTH_BYTES))
        return journal.tell()


def read_journal(folder: Path, begin: int, end: int | None = None) -> list[Request]:
    with open(folder / _FILE_NAME, "rb") as journal:
        journal.seek(begin)
        data = memoryview(journal.read(-1 if end is None else end - begin))
    position, requests = 0, []
    while (start := position + _LENGTH_BYTES) <= len(data):
        position = start + int.from_bytes(data[position:start])
        if start < position <= len(data):
            requests.append(Request(*pickle.loads(data[start:position])))
    return requests


def plain(value: Any, version: int) -> Any:
    """A message as dicts and lists, which keep its classes private."""
    if isinstance(value, list):
        return [plain(item, version) for item in value]
    if not isinstance(value, Struct):
        return bytes(value) if isinstance(value, memoryview) else value
    return {
        row.name: (_batches if row.kind == "records" else plain)(getattr(value, row.name), version)
        for row in value.FIELDS
        if row.exists_in(version) and row.name not in _SECRETS
    }


def _batches(records: Any, version: int) -> list[dict[str, Any]]:
    return [
        {
            "record_count": header.record_count,
            "size": header.size,
            "compression": _CODECS.get(header.attributes & CODEC_MASK),
            "producer_id": header.producer_id,
            "producer_epoch": header.producer_epoch,
            "base_sequence": header.base_sequence,
            "transactional": bool(header.attributes & TRANSACTIONAL),
        }
        for _, header in split_batches(memoryview(records or b""))
    ]
