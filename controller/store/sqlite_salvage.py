"""Takes what can be trusted from a damaged store file, and makes a new one of it."""

import contextlib
import sqlite3
import time
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from ottla.controller.store import sqlite_file
from ottla.controller.store.interface import StoreError
from ottla.controller.store.sqlite_rows import COLUMNS, ROOT, Row, content_part, share_of
from ottla.controller.store.validation import parent_of

_CRC_POLYNOMIAL = 0xEDB88320
_BINARY_COLUMNS = COLUMNS.replace("path", "CAST(path AS BLOB)").replace(
    "data", "CAST(data AS BLOB)"
)


class Salvage(NamedTuple):
    rows: dict[str, Row]
    is_whole: bool
    """Every node is there as it was last written."""
    lost_paths: list[str]


def salvage(path: Path) -> Salvage:
    rows: dict[str, Row] = {}
    lost_paths, total, expected = [], 0, None
    with (
        contextlib.suppress(sqlite3.Error, UnicodeDecodeError),
        contextlib.closing(sqlite_file.connect_unchecked(path)) as connection,
    ):
        connection.text_factory = bytes
        query = f"SELECT {_BINARY_COLUMNS}, checksum FROM nodes NOT INDEXED"
        for fields in connection.execute(query):
            if (row := _mended(*fields)) is None:
                lost_paths.append((fields[0] or b"?").decode(errors="replace"))
            else:
                rows[row.path], total = row, total + share_of(row.checksum())
        last = connection.execute("SELECT digest FROM changes ORDER BY zxid DESC LIMIT 1")
        expected = last.fetchone()
    return Salvage(rows, expected == (total,), lost_paths)


def rebuild(path: Path, rows: list[Row]) -> None:
    """The damaged file stays, under a name that ends in .damaged-TIME."""
    kept = {row.path: row for row in rows if not row.owner}
    for child in list(kept):
        while child != "/" and (child := parent_of(child)) not in kept:
            kept[child] = ROOT._replace(path=child, parent=_parent(child))
    aside = f"{path.name}.damaged-{time.time_ns() // 1_000_000}"
    for suffix in ("", "-wal"):
        with contextlib.suppress(FileNotFoundError):
            path.with_name(path.name + suffix).rename(path.with_name(aside + suffix))
    sqlite_file.create(path, list(kept.values()))


def _mended(*fields: Any) -> Row | None:
    path, _, *numbers, data, checksum = fields
    if None in (path, data) or type(checksum) is not int:
        return None
    if (content := _corrected(path + data, content_part(checksum))) is None:
        return None
    try:
        path, data = content[: len(path)].decode(), content[len(path) :]
        parent = _parent(path)
    except (UnicodeDecodeError, StoreError):
        return None
    row = Row._make([path, parent, *numbers, data])
    for candidate in (row, row._replace(owner=0)):
        if (candidate.checksum() ^ checksum).bit_count() <= 1:
            return candidate
    # Its content is right. The sum will show that its version or its times may not be.
    return None if row.owner else ROOT._replace(path=path, parent=parent, data=data)


def _corrected(content: bytes, crc: int) -> bytes | None:
    """A CRC tells which bit has flipped, if it is only one."""
    difference = zlib.crc32(content) ^ crc
    if difference.bit_count() <= 1:
        return content
    effect = _CRC_POLYNOMIAL
    for bit in reversed(range(8 * len(content))):
        if effect == difference:
            corrected = bytearray(content)
            corrected[bit // 8] ^= 1 << bit % 8
            return bytes(corrected)
        effect = (effect >> 1) ^ (_CRC_POLYNOMIAL * (effect & 1))
    return None


def _parent(path: str) -> str | None:
    return None if path == "/" else parent_of(path)
