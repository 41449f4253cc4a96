"""ZooKeeper's data model on SQLite tables. Every call blocks, and belongs in a transaction."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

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
        try:
            yield
            self._connection.commit()
        finally:
            self._connection.rollback()

    def get_many(self, paths: Sequence[str]) -> list[Node | None]:
        found: dict[str, Node] = {}
        for start in range(0, len(paths), _PATHS_PER_QUERY):
            batch = paths[start : start + _PATHS_PER_QUERY]
            rows = self._execute(
                "SELECT path, data, version, created_zxid, modified_zxid, owner FROM nodes "
                f"WHERE path IN ({','.join('?' * len(batch))})",
                batch,
            )
            found.update((row[0], Node(*row[1:])) for row in rows)
        return [found.get(path) for path in paths]

    def children(self, path: str) -> list[str] | None:
        if self._version(path) is None:
            return None
        rows = self._execute("SELECT path FROM nodes WHERE parent = ?", (path,))
        return sorted(child.rpartition("/")[2] for (child,) in rows)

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

    def remove_session(self, session_id: int) -> None:
        if not self._execute("DELETE FROM sessions WHERE id = ?", (session_id,)).rowcount:
            return
        # The second condition lets SQLite use the partial index.
        owned = "FROM nodes WHERE owner = ? AND owner != 0"
        rows = self._execute(f"SELECT path {owned}", (session_id,))
        events = {event for (path,) in rows for event in _existence_events(path)}
        self._execute(f"DELETE {owned}", (session_id,))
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
                self._check(path, operation.version, index)
            if isinstance(operation, Set):
                self._set(operation, zxid)
                events.add(NODE_CHANGED + path)
            elif isinstance(operation, Delete):
                self._delete(path, index)
                events.update(_existence_events(path))
            paths.append(path)
        if events:
            self._record(zxid, events)
        return paths

    def _version(self, path: str) -> int | None:
        row = self._execute("SELECT version FROM nodes WHERE path = ?", (path,)).fetchone()
        return None if row is None else int(row[0])

    def _check(self, path: str, expected: int, index: int) -> None:
        version = self._version(path)
        if version is None:
            raise NoNodeError(path, index)
        if expected not in (ANY_VERSION, version):
            raise BadVersionError(path, index)

    def _create(self, create: Create, index: int, zxid: int, session_id: int) -> str:
        parent = parent_of(create.path)
        row = self._execute(
            "SELECT owner, next_sequence FROM nodes WHERE path = ?", (parent,)
        ).fetchone()
        if row is None:
            raise NoNodeError(create.path, index)
        parent_owner, sequence = row
        if parent_owner:
            raise EphemeralParentError(create.path, index)
        path = f"{create.path}{sequence:010d}" if create.sequential else create.path
        owner = session_id if create.ephemeral else 0
        if not self._execute(
            "INSERT INTO nodes VALUES (?, ?, 0, ?, ?, ?, 0, ?) ON CONFLICT (path) DO NOTHING",
            (path, parent, zxid, zxid, owner, create.data),
        ).rowcount:
            raise NodeExistsError(create.path, index)
        self._execute("UPDATE nodes SET next_sequence = ? WHERE path = ?", (sequence + 1, parent))
        return path

    def _set(self, operation: Set, zxid: int) -> None:
        self._execute(
            "UPDATE nodes SET data = ?, version = version + 1, modified_zxid = ? WHERE path = ?",
            (operation.data, zxid, operation.path),
        )

    def _delete(self, path: str, index: int) -> None:
        if self._execute("SELECT 1 FROM nodes WHERE parent = ? LIMIT 1", (path,)).fetchone():
            raise NotEmptyError(path, index)
        self._execute("DELETE FROM nodes WHERE path = ?", (path,))

    def _record(self, zxid: int, events: set[str]) -> None:
        self._execute("INSERT INTO changes VALUES (?, ?)", (zxid, "\n".join(events)))
        self._execute("DELETE FROM changes WHERE zxid <= ?", (zxid - CHANGES_KEPT,))


def _existence_events(path: str) -> tuple[str, ...]:
    return NODE_CHANGED + path, CHILDREN_CHANGED + path, CHILDREN_CHANGED + parent_of(path)
