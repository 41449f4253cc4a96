"""Looks over a data folder, changing nothing."""

from collections.abc import Callable, Iterable
from pathlib import Path

from ottla.broker.log.directory import partition_folders
from ottla.broker.repair.finding import Finding

LOG_CHECKS: list[Callable[[Path], Iterable[Finding]]] = []
"""Each is given every partition's folder."""


def survey(path: Path) -> list[Finding]:
    folders = partition_folders(path)
    return [finding for folder in folders for check in LOG_CHECKS for finding in check(folder)]
