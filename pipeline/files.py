"""Durable steps on a file system, and its paths as Spark wants them."""

import ctypes
import fcntl
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ottla import _disk
from ottla.pipeline.errors import PipelineError

FORMAT_VERSION = 2
"""Version 1 differs only in what it lacks."""
LOCK_FILE = "_lock"
PathLike = str | os.PathLike[str]
_GLOB = re.compile(r"[][{}*?\\]")
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # macOS gives its RENAME_SWAP the same value.


def is_url(location: PathLike) -> bool:
    """Of a file system other than this machine's. Raises for one that messages could not show."""
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]*://[^/:@]*:[^@]*@", os.fspath(location)):
        raise PipelineError(
            "A URL must not hold a password. Give credentials in the environment, or in the "
            "spark.hadoop.fs.* settings."
        )
    return bool(re.match(r"(?!file:)[A-Za-z][A-Za-z0-9+.-]*://", os.fspath(location)))


def local_path(path: PathLike) -> Path:
    text = re.sub(r"^file:(//)?(?=/)|^file://", "", os.fspath(path))
    if is_url(text):
        raise PipelineError(f"{text} is not a folder on this machine.")
    resolved = Path(text).resolve()
    if ":" in str(resolved) and _GLOB.search(str(resolved)):
        raise PipelineError(
            f"Spark cannot read {resolved}: it has both a colon and one of []{{}}*?\\."
        )
    return resolved


def for_writing(path: Path) -> str:
    return f"file:{path}"


def for_reading(path: Path) -> str:
    """Spark would take these characters for a glob."""
    return _GLOB.sub(r"\\\g<0>", for_writing(path))


def sync(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        _disk.sync(handle)
    finally:
        os.close(handle)


def sync_new(paths: Sequence[Path]) -> None:
    """With their folders, which may be new too."""
    for each in {*paths, *(folder for path in paths for folder in path.parents[:2])}:
        sync(each)


def parse_state(text: str | bytes, origin: object) -> dict[str, Any]:
    try:
        state = json.loads(text)
        version = state.pop("version")
    except (ValueError, KeyError, TypeError, AttributeError):
        raise PipelineError(f"{origin} is damaged. Restore it from a copy.") from None
    if version not in range(1, FORMAT_VERSION + 1):
        raise PipelineError(f"{origin} has version {version}, which needs a newer ottla.")
    return dict(state)


def state_text(state: Mapping[str, Any], indent: int | None = None) -> str:
    return json.dumps({"version": FORMAT_VERSION, **state}, indent=indent)


def read_state(path: Path) -> dict[str, Any] | None:
    try:
        return parse_state(path.read_bytes(), path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def write_state(path: Path, state: Mapping[str, Any]) -> None:
    replace(path, state_text(state, indent=1))


def replace(path: Path, text: str) -> None:
    draft = path.with_name(f"{path.name}.tmp")
    draft.write_text(text)
    sync(draft)
    draft.replace(path)
    sync(path.parent)


def in_use(what: object) -> PipelineError:
    return PipelineError(f"Another job is using {what}. Stop that one first.")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    with open(folder / LOCK_FILE, "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise in_use(folder) from None
        yield


def exchange(first: Path, second: Path) -> bool:
    """Swaps two folders in one step. False if the system or the file system cannot."""
    libc, one, other = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    if hasattr(libc, "renameat2"):
        return not libc.renameat2(_AT_FDCWD, one, _AT_FDCWD, other, _RENAME_EXCHANGE)
    return hasattr(libc, "renamex_np") and not libc.renamex_np(one, other, _RENAME_EXCHANGE)
