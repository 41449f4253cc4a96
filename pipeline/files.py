"""Durable steps on a file system, and its paths as Spark wants them."""

import ctypes
import fcntl
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ottla.pipeline.errors import PipelineError

FORMAT_VERSION = 1
PathLike = str | os.PathLike[str]
_GLOB = re.compile(r"[][{}*?\\]")
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # macOS gives its RENAME_SWAP the same value.


def local_path(path: PathLike) -> Path:
    text = os.fspath(path).removeprefix("file://")
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", text):
        raise PipelineError(
            f"{text} is not a folder on this machine. Jobs rely on atomic renames, so they need "
            "a local or mounted file system."
        )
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
        os.fsync(handle)
    finally:
        os.close(handle)


def read_state(path: Path) -> dict[str, Any] | None:
    try:
        state = json.loads(path.read_bytes())
        version = state.pop("version")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise PipelineError(f"{path} is damaged. Restore it from a copy.") from None
    if version != FORMAT_VERSION:
        raise PipelineError(f"{path} has version {version}, which needs a newer ottla.")
    return dict(state)


def write_state(path: Path, state: Mapping[str, Any]) -> None:
    draft = path.with_name(f"{path.name}.tmp")
    draft.write_text(json.dumps({"version": FORMAT_VERSION, **state}, indent=1))
    sync(draft)
    draft.replace(path)
    sync(path.parent)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    with open(folder / "_lock", "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise PipelineError(f"Another job is using {folder}. Stop that one first.") from None
        yield


def exchange(first: Path, second: Path) -> bool:
    """Swaps two folders in one step. False if the system or the file system cannot."""
    libc, one, other = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    if hasattr(libc, "renameat2"):
        return not libc.renameat2(_AT_FDCWD, one, _AT_FDCWD, other, _RENAME_EXCHANGE)
    return hasattr(libc, "renamex_np") and not libc.renamex_np(one, other, _RENAME_EXCHANGE)
