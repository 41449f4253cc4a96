"""A file system in memory that knows what was synced, and can fill up, fail and lose power.

Changes to names reach the disk in order, as under a journal, and a folder's sync commits them up
to its own last one. A file's unsynced bytes may each be old, new or zero after a power cut.
"""

import errno
import os

SECTOR_BYTES = 48


def error(code, path=None):
    return OSError(code, os.strerror(code), path)


class File:
    __slots__ = ("clean_bytes", "data", "modified_s", "stored")

    def __init__(self):
        self.data, self.stored = bytearray(), b""
        self.clean_bytes = 0
        """The cache takes this much of `data` to be on the disk."""
        self.modified_s = 0

    def if_synced(self):
        clean = self.clean_bytes
        return self.stored[:clean].ljust(clean, b"\0") + self.data[clean:]


class Folder(dict):
    """Maps names to files and folders."""


class Disk:
    def __init__(self, random):
        self._random = random
        self.root = Folder()
        self._journal = []
        """For each change that is not committed, how to undo it: (folder, name, old entry)s."""
        self.room_bytes = None
        self.has_room_for_names = True
        self.fails_next_sync = False
        self.has_dropped_writes = False
        self.before_change = lambda: None

    def find(self, names, start=None):
        entry = self.root if start is None else start
        for name in names:
            if type(entry) is not Folder:
                raise error(errno.ENOTDIR, name)
            if (entry := entry.get(name)) is None:
                raise error(errno.ENOENT, "/".join(names))
        return entry

    def link(self, *changes):
        """Sets each (folder, name, entry) at once. None removes the name."""
        self.before_change()
        is_growing = any(new is not None and name not in at for at, name, new in changes)
        if is_growing and not self.has_room_for_names:
            raise error(errno.ENOSPC)
        self._journal.append([(folder, name, folder.get(name)) for folder, name, _ in changes])
        _set_entries(changes)

    def write(self, file, position, data):
        self.before_change()
        if self.room_bytes is not None:
            data = data[: max(len(file.data) - position, 0) + self.room_bytes]
            if not data:
                raise error(errno.ENOSPC)
            self.room_bytes -= max(position + len(data) - len(file.data), 0)
        file.clean_bytes = min(file.clean_bytes, position)
        file.data += bytes(max(position - len(file.data), 0))
        file.data[position : position + len(data)] = data
        return len(data)

    def truncate(self, file, size):
        self.before_change()
        file.clean_bytes = min(file.clean_bytes, size)
        file.data = file.data[:size].ljust(size, b"\0")

    def sync(self, entry):
        self.before_change()
        has_failed, self.fails_next_sync = self.fails_next_sync, False
        if type(entry) is File:
            # As on Linux, bytes that could not be written count as clean from then on.
            entry.stored = entry.stored if has_failed else entry.if_synced()
            entry.clean_bytes = len(entry.data)
        elif not has_failed:
            for count in range(len(self._journal), 0, -1):
                if any(folder is entry for folder, _, _ in self._journal[count - 1]):
                    del self._journal[:count]
                    break
        if has_failed:
            raise error(errno.EIO)

    def commit_names(self):
        self._journal.clear()

    def drop_cache(self, file):
        self.has_dropped_writes |= file.data != file.if_synced()
        file.data = bytearray(file.if_synced())

    def lose_power(self):
        choose = self._random
        kept = choose.choice([0, len(self._journal), choose.randint(0, len(self._journal))])
        while len(self._journal) > kept:
            _set_entries(reversed(self._journal.pop()))
        self._journal.clear()
        for file in _files_in(self.root):
            file.stored = _torn(file.stored, file.if_synced(), choose)
            file.data, file.clean_bytes = bytearray(file.stored), len(file.stored)

    def wipe(self):
        self.root, self._journal = Folder(), []


def _set_entries(changes):
    for folder, name, entry in changes:
        if entry is None:
            folder.pop(name, None)
        else:
            folder[name] = entry


def _files_in(folder):
    for entry in folder.values():
        yield from [entry] if type(entry) is File else _files_in(entry)


def _torn(old, new, choose):
    if old == new or (luck := choose.random()) < 0.4:
        return old
    size = choose.choice([len(new), choose.randint(*sorted([len(old), len(new)]))])
    old, new = old.ljust(size, b"\0"), new.ljust(size, b"\0")
    if luck < 0.75:
        return new[:size]
    sectors = range(0, size, SECTOR_BYTES)
    return b"".join(choose.choice([old, new])[at : at + SECTOR_BYTES] for at in sectors)[:size]
