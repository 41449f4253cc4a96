"""Pulling cold records into the page cache."""

import os

import pytest
import trio.testing

from ottla.broker.log import files
from ottla.broker.log.files import ColdReadError, Folder, LogFile, Region, Volume, warm_up
from ottla.broker.platform import Platform
from ottla.broker.platform.disk import Disk

MIB = 1 << 20


class WatchedDisk(Disk):
    def __init__(self):
        self.waited_for = {}

    def cache(self, handle, position, size):
        self.waited_for[position] = size


@pytest.fixture
def file(tmp_path):
    file = LogFile(Folder(tmp_path, Volume(Platform(disk=WatchedDisk()))), "log")
    file.create()
    yield file
    file.close()


async def test_every_region_is_read_with_a_bounded_part_of_what_follows(file):
    reads = file.folder.disk.waited_for
    await warm_up(Region(file, 7, MIB))
    assert reads == {7: 5 * MIB}
    reads.clear()
    await warm_up(*(Region(file, number * 10 * MIB, MIB) for number in range(32)))
    assert reads == {number * 10 * MIB: 3 * MIB // 2 for number in range(32)}


async def test_a_file_that_is_gone_is_left_to_the_read_that_follows(file):
    await warm_up(Region(LogFile(file.folder, "gone"), 1, 100), Region(file, 2, 100))
    assert list(file.folder.disk.waited_for) == [2]


@pytest.mark.parametrize("is_recent", [True, False])
async def test_records_that_left_the_cache_are_read_once_a_thread_has_fetched_them(
    new_rig, monkeypatch, is_recent
):
    rig = new_rig({"internal.segment.bytes": 8 * MIB})
    for _ in range(3):
        rig.append(size=MIB // 4)
    if not is_recent:
        rig.reopen()
    with monkeypatch.context() as patch:
        patch.setattr(Disk, "is_cached", lambda *_: False)
        with pytest.raises(ColdReadError) as cold:
            rig.log.read(0, 6, MIB, True, may_block=False)
    await warm_up(cold.value.region)
    region, _ = rig.log.read(0, 6, MIB, True, may_block=False)
    assert region.read() == rig.stored[0].data


@pytest.mark.parametrize(("is_large", "expected"), [(True, [5, 10, 15]), (False, [])])
async def test_a_reader_of_a_backlog_gets_a_thread_again_where_the_last_one_stopped(
    new_rig, monkeypatch, is_large, expected
):
    rig = new_rig({"internal.segment.bytes": MIB})
    for _ in range(20):
        rig.append(timestamps=[1000])
    rig.reopen()
    log, size, offset, found, cold_offsets = rig.log, len(rig.stored[0].data), 0, b"", []
    monkeypatch.setattr(files, "_LARGE_READ_BYTES", size if is_large else size + 1)
    await warm_up(Region(log.segments[0].file, 0, size))
    while offset < log.end_offset:
        try:
            region, _ = log.read(offset, log.end_offset, size, True, may_block=False)
        except ColdReadError as cold:
            cold_offsets.append(offset)
            await warm_up(cold.region)
        else:
            offset, found = region.next_offset, found + region.read()
    assert found == b"".join(each.data for each in rig.stored)
    assert cold_offsets == expected


async def test_large_regions_are_read_in_turn_and_small_ones_together(file, monkeypatch):
    async def in_thread(work, handle, position, size):
        running.append(position)
        most.append(len(running))
        await trio.testing.wait_all_tasks_blocked()
        running.remove(position)

    monkeypatch.setattr(file.folder.disk, "in_thread", in_thread)
    for size, together in ((MIB, 1), (1000, 4)):
        running, most = [], []
        await warm_up(*(Region(file, number * MIB, size) for number in range(4)))
        assert (len(most), max(most)) == (4, together)


@pytest.mark.parametrize("size", [0, 10, 100_000, 100 * MIB])
def test_reading_into_the_cache_stops_at_the_end_of_the_file(file, size, monkeypatch):
    def counting(*arguments):
        counts.append(preadv(*arguments))
        return counts[-1]

    counts, preadv = [], os.preadv
    file.write(0, bytes(100_005))
    monkeypatch.setattr(os, "preadv", counting)
    Disk().cache(file.handle(), 5, size)
    assert sum(counts) == min(size, 100_000)
