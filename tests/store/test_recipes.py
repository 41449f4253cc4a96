import pytest
import trio

from ottla.controller.store.interface import (
    BadVersionError,
    Check,
    Create,
    InvalidPathError,
    NoNodeError,
    Set,
)
from ottla.controller.store.recipes import chunked, delete_tree, ensure_paths, walk
from ottla.controller.store.validation import validate_multi


async def paths_in(store, root="/"):
    return [path for path, _ in await walk(store, root)]


@pytest.mark.parametrize(("size", "count"), [(0, 3), (100_000, 200)])
def test_chunks_keep_the_order_and_leave_room_for_checks(size, count):
    operations = [Set(f"/{number}", bytes(size)) for number in range(1000)]
    chunks = chunked(operations, reserve=2)
    assert [operation for chunk in chunks for operation in chunk] == operations
    assert len(chunks) == count
    for chunk in chunks:
        validate_multi([Check("/controller_epoch", 1)] * 2 + chunk)


def test_no_operations_make_no_chunks():
    assert chunked([]) == []


async def test_ensure_paths_creates_what_is_missing_in_one_multi(store):
    await store.multi([Create("/a", b"kept")])
    await ensure_paths(store, ["/a/b/c", "/a-b", "/a/b", "/a", "/"])
    nodes = dict(await walk(store, "/"))
    assert list(nodes) == ["/", "/a", "/a/b", "/a/b/c", "/a-b"]
    assert nodes["/a"].data == b"kept"
    assert nodes["/a/b/c"].created_zxid == nodes["/a-b"].created_zxid


async def test_ensure_paths_refuses_a_relative_path(store):
    with pytest.raises(InvalidPathError):
        await ensure_paths(store, ["a/b"])


async def test_racing_sessions_both_ensure_and_both_delete(store, other):
    paths = [f"/t/{number}/state" for number in range(400)]
    async with trio.open_nursery() as nursery:
        nursery.start_soon(ensure_paths, store, paths)
        nursery.start_soon(ensure_paths, other, paths[::2])
    assert len(await paths_in(store, "/t")) == 801
    async with trio.open_nursery() as nursery:
        nursery.start_soon(delete_tree, store, "/t")
        nursery.start_soon(delete_tree, other, "/t")
    assert await paths_in(store) == ["/"]


@pytest.mark.parametrize(
    ("guard", "refusal"), [(Check("/epoch", 5), BadVersionError), (Check("/gone", 0), NoNodeError)]
)
async def test_a_failed_guard_stops_delete_tree(store, guard, refusal):
    await ensure_paths(store, ["/epoch", "/t/a", "/tt"])
    with pytest.raises(refusal):
        await delete_tree(store, "/t", [guard])
    assert await paths_in(store, "/t") == ["/t", "/t/a"]
    await delete_tree(store, "/t", [Check("/epoch", 0)])
    assert await paths_in(store) == ["/", "/epoch", "/tt"]


async def test_a_missing_tree_is_empty_and_deleting_it_is_no_error(store):
    await delete_tree(store, "/missing")
    assert await walk(store, "/missing") == []
