"""What jobs do with a folder, and how they do it on this machine."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from ottla.pipeline import files
from ottla.pipeline.errors import PipelineError


class Folder(ABC):
    """Names are relative to it, and may have slashes."""

    location: str
    """As Hadoop takes it."""

    @abstractmethod
    def names(self, within: str = "") -> list[str]:
        """Empty if there is no such folder."""

    @abstractmethod
    def read(self, name: str) -> str | None: ...

    @abstractmethod
    def replace(self, name: str, text: str) -> None:
        """In one step."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """With all that is in it."""

    @abstractmethod
    def locked(self) -> AbstractContextManager[None]:
        """Creates the folder, and keeps other jobs out of it."""

    @abstractmethod
    def require_lock(self) -> None:
        """Raises if another job has taken the folder over, as after a long pause of this one."""

    def path_to(self, other: "Folder") -> str | None:
        """None unless the other is this folder, or inside it."""
        if not f"{other.location}/".startswith(f"{self.location}/"):
            return None
        return other.location[len(self.location) + 1 :]


class LocalFolder(Folder):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.location = files.for_writing(path)

    def __str__(self) -> str:
        return str(self.path)

    def names(self, within: str = "") -> list[str]:
        return sorted(os.listdir(self.path / within)) if (self.path / within).is_dir() else []

    def read(self, name: str) -> str | None:
        try:
            return (self.path / name).read_text(errors="replace")
        except (FileNotFoundError, NotADirectoryError):
            return None

    def replace(self, name: str, text: str) -> None:
        files.replace(self.path / name, text)

    def remove(self, name: str) -> None:
        shutil.rmtree(self.path / name, ignore_errors=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        if self.path.exists() and not self.path.is_dir():
            raise PipelineError(f"{self.path} is not a folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        with files.locked(self.path):
            yield

    def require_lock(self) -> None:
        """The system's lock lasts as long as its process."""
