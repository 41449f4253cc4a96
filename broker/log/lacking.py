"""The file that lists the damaged records which every other replica has said that it lacks too.

`ottla repair` gives up no others, since those might still be had.
"""

import contextlib
from pathlib import Path

from ottla.broker.log.files import Folder, LogFile
from ottla.broker.log.mending import Wanted

_FILE_NAME = "no-copy"


def note_lacking(folder: Folder, lacking: list[Wanted]) -> None:
    file = LogFile(folder, _FILE_NAME)
    with contextlib.suppress(OSError):
        if lacking:
            file.create()
            file.write(0, b"".join(map(_line, lacking)))
        else:
            file.path.unlink()
    file.close()


def are_all_lacking(folder: Path, wanted: list[Wanted]) -> bool:
    try:
        lines = (folder / _FILE_NAME).read_bytes().splitlines(keepends=True)
    except FileNotFoundError:
        lines = []
    return set(map(_line, wanted)) <= set(lines)


def _line(wanted: Wanted) -> bytes:
    return b"%d %d %d\n" % wanted
