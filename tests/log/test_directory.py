"""Many logs in one folder: whose they are, how they go, and what they cost."""

import errno
import gc
import resource
import shutil
import tracemalloc

import psutil
import pytest

from harness.requests.batches import Record, build, values_in
from ottla.broker.log.files import SCRATCH_BYTES, DamagedLogError
from ottla.broker.log.folders.identity import read_identity
from tests.log.rig import NAME, TOPIC_ID, append_to, fail_with


async def test_empty_partition_has_nothing_on_disk(rig):
    await rig.durability.checkpoint()
    assert list(rig.path.glob("[!.]*")) == []


async def test_new_topic_of_the_same_name_starts_empty_and_deletes_nothing(rig):
    rig.fill(20)
    before = rig.snapshot()
    log, _ = rig.logs.open(NAME, b"another topic id", rig.settings)
    assert append_to(log, build()) == 0
    await rig.empty_trash()
    [stray] = rig.path.glob("orders-0.*-stray")
    assert {path.name: path.read_bytes() for path in stray.iterdir()} == before


async def test_trash_of_a_deleted_topic_takes_nothing_from_its_successor(rig):
    rig.fill(20)
    assert rig.retain(1 << 50)
    rig.logs.delete(NAME)
    log, _ = rig.logs.open(NAME, b"another topic id", rig.settings)
    append_to(log, build())
    before = rig.snapshot()
    await rig.empty_trash()
    assert rig.snapshot() == before


@pytest.mark.parametrize("topic", ["t", "t" * 249, "t-delete"], ids=["short", "long", "odd"])
async def test_deletion_is_finished_after_a_crash(rig, topic):
    append_to(rig.logs.open((topic, 0), TOPIC_ID, rig.settings)[0], build())
    rig.reopen()
    rig.logs.delete((topic, 0))
    rig.reopen()
    await rig.empty_trash()
    assert list(rig.path.glob("[!.]*")) == []


async def test_what_ottla_did_not_make_is_left_alone(rig):
    for name in ("do-not-delete", "notes"):
        (rig.path / name).mkdir()
    rig.reopen()
    await rig.empty_trash()
    assert sorted(path.name for path in rig.path.iterdir()) == ["do-not-delete", "notes"]


def test_half_made_folder_is_set_aside(rig, caplog):
    rig.append()
    (rig.folder / "partition.metadata").write_bytes(b"")
    shutil.rmtree(rig.path / ".partitions")
    rig.reopen()
    [stray] = rig.path.glob("*-stray")
    assert (stray / f"{0:020}.log").read_bytes() == rig.stored[0].data
    assert stray.name in caplog.text


async def test_checkpointed_folder_that_names_no_topic_is_refused(rig):
    rig.append()
    await rig.durability.checkpoint()
    (rig.folder / "partition.metadata").unlink()
    shutil.rmtree(rig.path / ".partitions")
    with pytest.raises(DamagedLogError, match="topic is unknown"):
        rig.reopen()


def test_no_flipped_bit_in_a_folders_identity_costs_a_record(rig):
    rig.fill(3)
    file = rig.folder / "partition.metadata"
    sound = file.read_bytes()
    for position in range(len(sound)):
        damaged = bytearray(sound)
        damaged[position] ^= 1 << position % 8
        file.write_bytes(damaged)
        rig.reopen()
        rig.check()
        assert read_identity(rig.log.folder.disk, rig.folder) == (TOPIC_ID, NAME)


def test_folders_that_changed_places_are_refused(rig):
    rig.append()
    append_to(rig.logs.open(("orders", 1), TOPIC_ID, rig.settings)[0], build())
    rig.folder.rename(rig.path / "spare")
    (rig.path / "orders-1").rename(rig.folder)
    (rig.path / "spare").rename(rig.path / "orders-1")
    with pytest.raises(DamagedLogError, match="is that of orders-1"):
        rig.reopen()


@pytest.mark.parametrize("topic", ["orders", "o" * 249], ids=["short", "long"])
def test_names_that_differ_only_by_case_never_share_a_folder(rig, topic):
    ids = {topic: TOPIC_ID, topic.upper(): b"U" * 16, topic.title(): b"T" * 16}
    for name, topic_id in ids.items():
        append_to(rig.logs.open((name, 7), topic_id, rig.settings)[0], build(name.encode()))
    assert len({path.name.lower() for path in rig.path.glob("*-7")}) == 3
    assert (rig.path / f"{topic}-7").is_dir()
    rig.reopen()
    for name, topic_id in ids.items():
        log, _ = rig.logs.open((name, 7), topic_id, rig.settings)
        assert values_in(log.read(0, 1, 1, True, True)[0].read()) == [name.encode()]


async def test_open_files_are_bounded(new_rig, monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (20, 20))
    rig = new_rig()
    logs = [rig.logs.open(("many", index), TOPIC_ID, rig.settings) for index in range(40)]
    for _ in range(3):
        for index, (log, _) in enumerate(logs):
            append_to(log, build(b"%1500d" % index))
    for index, (log, durability) in enumerate(logs):
        await durability.checkpoint()
        assert values_in(log.read(1, 3, 1, True, True)[0].read()) == [b"%1500d" % index]
    own = [file for file in psutil.Process().open_files() if file.path.startswith(str(rig.path))]
    assert 0 < len(own) <= 10


@pytest.mark.long
def test_memory_does_not_grow_with_the_backlog(new_rig, monkeypatch):
    # These two tables are bounded, but by more than this test has the time to write.
    monkeypatch.setattr("ottla.broker.log.segments.recent._MAX_BATCHES_PER_PERIOD", 50)
    monkeypatch.setattr("ottla.broker.log.log._SPARE_READING_PLACES", 20)
    rig = new_rig({"internal.segment.bytes": 1 << 30, "index.interval.bytes": 0})

    def retained_bytes():
        gc.collect()
        own = [tracemalloc.Filter(True, "*/broker/log/*"), tracemalloc.Filter(True, "*/records/*")]
        return sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces(own).traces)

    tracemalloc.start()
    try:
        for number in range(10_000):
            record = Record(timestamp=number)
            append_to(rig.log, build(record, producer_id=1, producer_epoch=0, base_sequence=number))
            rig.log.high_watermark = rig.log.end_offset
            if number % 10 == 0:
                rig.read(number // 2, 200)
        written = retained_bytes()
        rig.reopen()
        recovered = retained_bytes()
    finally:
        tracemalloc.stop()
    # The two indexes alone come to 200 KB.
    assert 0 < written < 20_000 + SCRATCH_BYTES  # One buffer serves all of a broker's logs.
    assert 0 < recovered < 20_000 + SCRATCH_BYTES


async def test_a_folder_that_cannot_be_renamed_loses_its_records_durably_before_its_identity(
    rig, monkeypatch
):
    rig.fill(20)
    await rig.durability.checkpoint()
    folder, synced = rig.log.folder, []
    path = folder.path
    monkeypatch.setattr(folder.disk, "rename", fail_with(errno.ENOSPC))
    monkeypatch.setattr(
        folder.disk, "sync_paths", lambda at: synced.append([p.name for p in at.iterdir()])
    )
    rig.logs.delete(NAME)
    assert synced == [["partition.metadata"]]
    assert not path.exists()
