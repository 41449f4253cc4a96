"""Creates and opens the embedded store's SQLite file, and refuses one that cannot be trusted."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ottla.controller.store.interface import StoreError, StoreUnavailableError

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"otla")

_SCHEMA = f"""
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
BEGIN;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE nodes (
    path TEXT PRIMARY KEY,
    parent TEXT,
    version INTEGER NOT NULL,
    created_zxid INTEGER NOT NULL,
    modified_zxid INTEGER NOT NULL,
    owner INTEGER NOT NULL,
    next_sequence INTEGER NOT NULL,
    data BLOB NOT NULL
);
CREATE INDEX children ON nodes (parent);
CREATE INDEX ephemerals ON nodes (owner) WHERE owner != 0;
CREATE TABLE sessions (id INTEGER PRIMARY KEY, timeout_ms INTEGER NOT NULL);
CREATE TABLE changes (zxid INTEGER PRIMARY KEY, events TEXT NOT NULL);
INSERT INTO nodes VALUES ('/', NULL, 0, 0, 0, 0, 0, x'');
INSERT INTO changes VALUES (0, '');
COMMIT;
PRAGMA journal_mode = WAL;
"""

# SQLite's own check lets any column hold any type.
_MISTYPED = """
SELECT 1 FROM nodes WHERE typeof(path) != 'text' OR typeof(data) != 'blob'
    OR typeof(version) != 'integer' OR typeof(owner) != 'integer'
    OR typeof(created_zxid) != 'integer' OR typeof(modified_zxid) != 'integer'
    OR typeof(next_sequence) != 'integer'
"""

_RESTORE = "Restore it from a backup, or use another data folder."


def open_for_writing(path: Path) -> sqlite3.Connection:
    if not path.exists():
        _create(path)
    return _connect(path, "mode=rw")


def open_for_reading(path: Path) -> sqlite3.Connection:
    if not path.exists():
        raise StoreError(
            f"There is no metadata store at {path}. "
            "Pass the --data-dir that holds metadata.db, or --zookeeper if the broker uses one."
        )
    # Even a read-only connection creates a write-ahead log where there is none.
    return _connect(path, "mode=ro" if _beside(path, "-wal").exists() else "immutable=1")


@contextmanager
def explaining_failures(path: Path) -> Iterator[None]:
    """Turns what SQLite and the file system raise into a StoreError of one line."""
    try:
        yield
    except OSError as error:
        raise StoreError(f"Cannot use the metadata store {path}: {error}.") from error
    except sqlite3.Error as error:
        raise _explain(path, error) from error
    except UnicodeDecodeError as error:  # SQLite's own message quotes the damaged bytes.
        raise _damaged(path, "it holds text that is not UTF-8") from error


def _explain(path: Path, error: sqlite3.Error) -> StoreError:
    match getattr(error, "sqlite_errorcode", 0) & 0xFF:
        case sqlite3.SQLITE_NOTADB:
            return _foreign(path)
        case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_ERROR:
            return _damaged(path, str(error))
        case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_PROTOCOL:
            return StoreUnavailableError(
                f"Another process keeps the metadata store {path} locked. Resume it or end it."
            )
        case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
            return StoreUnavailableError(
                f"The metadata store {path} failed: {error}. Check the disk and its free space."
            )
        case _:
            return StoreError(f"Cannot use the metadata store {path}: {error}.")


def _foreign(path: Path) -> StoreError:
    return StoreError(f"{path} is not an ottla metadata store, or is damaged. {_RESTORE}")


def _damaged(path: Path, detail: str) -> StoreError:
    return StoreError(f"The metadata store {path} is damaged ({detail}). {_RESTORE}")


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def _create(path: Path) -> None:
    """Builds the file under another name, so that nobody ever finds half a store."""
    sessions = _beside(path, "-sessions")
    sessions.mkdir(parents=True, exist_ok=True)
    turn = os.open(sessions, os.O_RDONLY)
    try:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if path.exists():
            return
        draft = _beside(path, "-new")
        # SQLite would replay the log of a deleted store into the new one.
        for leftover in (draft, _beside(path, "-wal"), _beside(path, "-shm")):
            leftover.unlink(missing_ok=True)
        draft.touch(0o600)  # It will hold the keys by which passwords are checked.
        with closing(sqlite3.connect(draft, isolation_level=None)) as connection:
            connection.executescript(_SCHEMA)
        with draft.open("rb") as file:
            os.fsync(file)
        # SQLite syncs the folder, and so this name, when it first syncs its log.
        draft.rename(path)
    finally:
        os.close(turn)


def _connect(path: Path, options: str) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?{options}"
    connection = sqlite3.connect(uri, uri=True, isolation_level=None)
    try:
        _verify(path, connection)
    except BaseException:
        connection.close()
        raise
    return connection


def _verify(path: Path, connection: sqlite3.Connection) -> None:
    if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise _foreign(path)
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise StoreError(
            f"The metadata store {path} has format version {version}, and this ottla reads "
            f"up to version {FORMAT_VERSION}. Upgrade ottla."
        )
    if version < 1:
        raise _damaged(path, "it has no format version")
    (verdict,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
    if verdict != "ok":
        raise _damaged(path, verdict.splitlines()[-1])
    if connection.execute(_MISTYPED).fetchone():
        raise _damaged(path, "a node has a value of the wrong type")
