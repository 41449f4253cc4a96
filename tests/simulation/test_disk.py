"""The simulated disk loses what a real one may, and nothing else."""

import random

import pytest

from tests.simulation.disk import Disk, File


def outcomes_of(work):
    """What the file named "f" holds after a power cut, over many seeds."""
    found = set()
    for seed in range(60):
        disk, file = Disk(random.Random(seed)), File()
        disk.link((disk.root, "f", file))
        disk.write(file, 0, b"a" * 100)
        work(disk, file)
        disk.lose_power()
        found.add(bytes(file.data) if "f" in disk.root else None)
    return found


def test_a_file_needs_its_own_sync_and_its_folders():
    assert outcomes_of(lambda disk, file: disk.sync(file)) == {None, b"a" * 100}
    assert outcomes_of(lambda disk, file: [*map(disk.sync, [file, disk.root])]) == {b"a" * 100}


def test_unsynced_bytes_vanish_or_tear():
    found = outcomes_of(lambda disk, file: disk.sync(disk.root))
    assert {b"", b"a" * 100} < found
    assert any(b"\0a" in content for content in found)


def test_a_second_sync_does_not_make_up_for_a_failed_one():
    def work(disk, file):
        disk.sync(disk.root)
        disk.fails_next_sync = True
        with pytest.raises(OSError, match="Input/output"):
            disk.sync(file)
        disk.sync(file)

    assert outcomes_of(work) == {bytes(100)}


def test_a_full_disk_takes_part_of_a_write_and_then_none():
    disk, file = Disk(None), File()
    disk.room_bytes = 3
    assert disk.write(file, 0, b"abcde") == 3
    with pytest.raises(OSError, match="No space"):
        disk.write(file, 3, b"de")
