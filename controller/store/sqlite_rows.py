"""A node as the embedded store keeps it. SQLite has no checksums, so each row brings its own.

The file also holds the sum of them all, which shows a row that is missing or from another time.
"""

import sqlite3
import zlib
from typing import NamedTuple

COLUMNS = "path, parent, version, created_zxid, modified_zxid, owner, next_sequence, data"
_HALF_BITS = 32
_LOWER_HALF = (1 << _HALF_BITS) - 1


class DamagedRowError(sqlite3.DatabaseError):
    pass


class Row(NamedTuple):
    path: str
    parent: str | None
    version: int
    created_zxid: int
    modified_zxid: int
    owner: int
    next_sequence: int
    data: bytes

    def checksum(self) -> int:
        """The lower half is that of the path and the data, and the upper that of the rest."""
        content = zlib.crc32(self.data, zlib.crc32(self.path.encode()))
        return zlib.crc32(repr(self[1:-1]).encode()) >> 1 << _HALF_BITS | content


ROOT = Row("/", None, 0, 0, 0, 0, 0, b"")


def checked(fields: tuple[object, ...]) -> Row:
    """Takes `COLUMNS` and the checksum."""
    row = Row._make(fields[:-1])
    if type(row.path) is not str or type(row.data) is not bytes or row.checksum() != fields[-1]:
        raise DamagedRowError(f"{row.path!r} does not match its checksum")
    return row


def share_of(checksum: int) -> int:
    """What a row adds to the sum. It is small enough for that never to overflow."""
    return (checksum >> _HALF_BITS) + content_part(checksum)


def content_part(checksum: int) -> int:
    return checksum & _LOWER_HALF


def check_sum(connection: sqlite3.Connection) -> None:
    found = f"SELECT sum((checksum >> {_HALF_BITS}) + (checksum & {_LOWER_HALF})) FROM nodes"
    expected = "SELECT digest FROM changes ORDER BY zxid DESC LIMIT 1"
    if not connection.execute(f"SELECT ({found}) = ({expected})").fetchone()[0]:
        raise DamagedRowError("nodes are missing from it, or belong to another copy of it")
