"""Pulling cold records into the page cache."""

import os

from ottla.broker.log.files import Folder, LogFile, OpenFiles, Region, warm_up

MIB = 1 << 20


async def test_every_region_is_read_with_a_bounded_part_of_what_follows(tmp_path, monkeypatch):
    open_files, reads = OpenFiles(4), {}
    file = LogFile(Folder(tmp_path, open_files), "log")
    file.create()
    monkeypatch.setattr(os, "preadv", lambda _, parts, at: reads.update({at: sum(map(len, parts))}))
    await warm_up(Region(file, 7, MIB))
    assert reads == {7: 5 * MIB}
    reads.clear()
    await warm_up(*(Region(file, number * 10 * MIB, MIB) for number in range(32)))
    assert reads == {number * 10 * MIB: 3 * MIB // 2 for number in range(32)}
    open_files.close_all()


async def test_a_file_that_is_gone_is_left_to_the_read_that_follows(tmp_path, monkeypatch):
    open_files, reads = OpenFiles(4), []
    gone, present = (LogFile(Folder(tmp_path, open_files), name) for name in ("gone", "present"))
    present.create()
    monkeypatch.setattr(os, "preadv", lambda _, parts, at: reads.append(at))
    await warm_up(Region(gone, 1, 100), Region(present, 2, 100))
    assert reads == [2]
    open_files.close_all()
