"""ZooKeeper's data model on SQLite tables. Every call blocks, and belongs in a transaction."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ottla.controller.store.interface import (
    ANY_VERSION,
    BadVersionError,
    Create,
    Delete,
    EphemeralParentError,
    Node,
    NodeExistsError,
    NoNodeError,
    NotEmptyError,
    Operation,
    Set,
)
from ottla.controller.store.sqlite_file import format_version
from ottla.controller.store.sqlite_rows import COLUMNS, Row, check_sum, checked, share_of
from ottla.controller.store.validation import parent_of

# An event is one of these marks and then a path.
NODE_CHANGED = "n"
CHILDREN_CHANGED = "c"

# How many commits a session may fall behind and still learn exactly what they touched.
CHANGES_KEPT = 128
_PATHS_PER_QUERY = 500


class SqliteTree:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._execute = connection.execute
        # On macOS a plain fsync stops at the drive's cache.
        self._execute("PRAGMA fullfsync = ON")
        # One of version 1 can be read as it is, and is migrated before it is written.
        self._has_checksums = format_version(connection) > 1
        self._digest_change = 0

    @contextmanager
    def reading(self) -> Iterator[None]:
        self._execute("BEGIN")
        try:
            yield
        finally:
            self._connection.rollback()

    @contextmanager
    def writing(self, wait_ms: int, *, durable: bool = True) -> Iterator[None]:
        """A commit that is not durable becomes so with the next one that is."""
        self._execute(f"PRAGMA busy_timeout = {wait_ms}")
        self._execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
        self._execute("BEGIN IMMEDIATE")
        self._digest_change = 0
        try:
            yield
            self._connection.commit()
        finally:
            self._connection.rollback()

    def get_many(self, paths: Sequence[str]) -> list[Node | None]:
        found: dict[str, Node] = {}
        for start in range(0, len(paths), _PATHS_PER_QUERY):
            batch = paths[start : start + _PATHS_PER_QUERY]
            for row in self._rows(f"path IN ({','.join('?' * len(batch))})", batch):
                found[row.path] = Node(
                    row.data, row.version, row.created_zxid, row.modified_zxid, row.owner
                )
        return [found.get(path) for path in paths]

    def children(self, path: str) -> list[str] | None:
        if self._row(path) is None:
            return None
        rows = self._execute("SELECT path FROM nodes WHERE parent = ?", (path,))
        return sorted(child.rpartition("/")[2] for (child,) in rows)

    def check_file(self) -> None:
        """Looks at the file, not the cache, for nodes that were taken out or put back."""
        self._execute("PRAGMA shrink_memory")
        check_sum(self._connection)

    def last_zxid(self) -> int:
        return int(self._execute("SELECT max(zxid) FROM changes").fetchone()[0])

    def events_after(self, zxid: int) -> set[str] | None:
        """What later commits touched, or None if that is no longer known."""
        if self.last_zxid() - zxid > CHANGES_KEPT:
            return None
        rows = self._execute("SELECT events FROM changes WHERE zxid > ?", (zxid,))
        return {event for (events,) in rows for event in events.split("\n")}

    def sessions(self) -> dict[int, int]:
        """The timeout in milliseconds of each session, by id."""
        return dict(self._execute("SELECT id, timeout_ms FROM sessions"))

    def add_session(self, timeout_ms: int) -> int:
        session_id = self.last_zxid() + 1
        self._execute("INSERT INTO sessions VALUES (?, ?)", (session_id, timeout_ms))
        self._record(session_id, set())
        return session_id

    def owners(self) -> list[int]:
        rows = self._execute("SELECT DISTINCT owner FROM nodes WHERE owner != 0")
        return [owner for (owner,) in rows]

    def remove_session(self, session_id: int) -> None:
        was_open = self._execute("DELETE FROM sessions WHERE id = ?", (session_id,)).rowcount
        # The second condition lets SQLite use the partial index.
        owned = self._rows("owner = ? AND owner != 0", (session_id,))
        for row in owned:
            self._remove(row)
        if was_open or owned:
            events = {event for row in owned for event in _existence_events(row.path)}
            self._record(self.last_zxid() + 1, events)

    def apply(self, operations: Sequence[Operation], session_id: int) -> list[str]:
        zxid = self.last_zxid() + 1
        events: set[str] = set()
        paths = []
        for index, operation in enumerate(operations):
            path = operation.path
            if isinstance(operation, Create):
                path = self._create(operation, index, zxid, session_id)
                events.update(_existence_events(path))
            else:
                row = self._check(path, operation.version, index)
            if isinstance(operation, Set):
                self._update(row, data=operation.data, version=row.version + 1, modified_zxid=zxid)
                events.add(NODE_CHANGED + path)
            elif isinstance(operation, Delete):
                self._delete(row, index)
                events.update(_existence_events(path))
            paths.append(path)
        if events:
            self._record(zxid, events)
        return paths

    def _rows(self, condition: str, arguments: Sequence[object]) -> list[Row]:
        columns = COLUMNS + ", checksum" * self._has_checksums
        found = self._execute(f"SELECT {columns} FROM nodes WHERE {condition}", arguments)
        return list(map(checked if self._has_checksums else Row._make, found))

    def _row(self, path: str) -> Row | None:
        return next(iter(self._rows("path = ?", (path,))), None)

    def _check(self, path: str, expected: int, index: int) -> Row:
        row = self._row(path)
        if row is None:
            raise NoNodeError(path, index)
        if expected not in (ANY_VERSION, row.version):
            raise BadVersionError(path, index)
        return row

    def _create(self, create: Create, index: int, zxid: int, session_id: int) -> str:
        parent = self._row(parent_of(create.path))
        if parent is None:
            raise NoNodeError(create.path, index)
        if parent.owner:
            raise EphemeralParentError(create.path, index)
        path = f"{create.path}{parent.next_sequence:010d}" if create.sequential else create.path
        owner = session_id if create.ephemeral else 0
        row = Row(path, parent.path, 0, zxid, zxid, owner, 0, create.data)
        checksum = row.checksum()
        if not self._execute(
            "INSERT INTO nodes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (path) DO NOTHING",
            (*row, checksum),
        ).rowcount:
            raise NodeExistsError(create.path, index)
        self._digest_change += share_of(checksum)
        self._update(parent, next_sequence=parent.next_sequence + 1)
        return path

    def _update(self, row: Row, **changes: Any) -> None:
        checksum = row._replace(**changes).checksum()
        self._execute(
            f"UPDATE nodes SET {' = ?, '.join(changes)} = ?, checksum = ? WHERE path = ?",
            (*changes.values(), checksum, row.path),
        )
        self._digest_change += share_of(checksum) - share_of(row.checksum())

    def _delete(self, row: Row, index: int) -> None:
        if self._execute("SELECT 1 FROM nodes WHERE parent = ? LIMIT 1", (row.path,)).fetchone():
            raise NotEmptyError(row.path, index)
        self._remove(row)

    def _remove(self, row: Row) -> None:
        self._execute("DELETE FROM nodes WHERE path = ?", (row.path,))
        self._digest_change -= share_of(row.checksum())

    def _record(self, zxid: int, events: set[str]) -> None:
        self._execute(
            "INSERT INTO changes SELECT ?, ?, digest + ? FROM changes ORDER BY zxid DESC LIMIT 1",
            (zxid, "\n".join(events), self._digest_change),
        )
        self._digest_change = 0
        self._execute("DELETE FROM changes WHERE zxid <= ?", (zxid - CHANGES_KEPT,))


def _existence_events(path: str) -> tuple[str, ...]:
    return NODE_CHANGED + path, CHILDREN_CHANGED + path, CHILDREN_CHANGED + parent_of(path)
