import argparse
import json
from pathlib import Path

import pytest
import trio

from ottla.cli import tree
from ottla.controller.store.interface import Create, StoreError
from ottla.controller.store.recipes import ensure_paths
from tests.store.sessions import open_at


def run_tree(*arguments):
    parser = argparse.ArgumentParser()
    tree.add_arguments(parser)
    return tree.run(parser.parse_args(arguments))


@pytest.fixture
def show(location, capsys):
    embedded = isinstance(location, Path)
    source = ["--data-dir", str(location.parent)] if embedded else ["--zookeeper", location]

    async def output_of(*arguments):
        assert await trio.to_thread.run_sync(run_tree, *source, *arguments) == 0
        return capsys.readouterr().out

    return output_of


async def test_the_tree_shows_values_and_marks_ephemerals(store, show):
    await ensure_paths(store, ["/brokers/ids", "/brokers/topics"])
    await store.multi([Create("/brokers/ids/1", b'{"port":1}', True), Create("/epoch", b"7")])
    assert (await show()).splitlines() == [
        "/",
        "  brokers",
        "    ids",
        '      1 (ephemeral) = {"port":1}',
        "    topics",
        "  epoch = 7",
    ]
    assert await show("brokers/ids/") == '/brokers/ids\n  1 (ephemeral) = {"port":1}\n'


async def test_control_characters_stay_inert(store, show):
    await store.multi([Create("/é\u202e", "\x1b[2J\r\n\x9b\x7f".encode() + b"\xff")])
    assert await show() == "/\n  é\\u202e = \\x1b[2J\\r\\n\\x9b\\x7f\\xff\n"


async def test_json_keeps_text_and_binary_values_exactly(store, show):
    await store.multi([Create("/binary", b"\xff"), Create("/text", "\x1b\x7f\x9b".encode(), True)])
    output = await show("--json")
    assert output.replace("\n", "").isprintable()
    _, binary, text = json.loads(output)
    assert (binary["path"], binary["data_base64"], binary["ephemeral"]) == (
        "/binary",
        "/w==",
        False,
    )
    assert (text["data"], text["version"], text["ephemeral"]) == ("\x1b\x7f\x9b", 0, True)


async def test_a_missing_node_is_an_error(store, show):
    with pytest.raises(StoreError, match="There is no node /missing"):
        await show("/missing")


def test_a_missing_store_is_an_error_and_is_not_created(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StoreError, match=r"no metadata store at ottla-data/metadata\.db"):
        run_tree()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.java
async def test_a_missing_chroot_is_an_error_and_is_not_created(zookeeper, chroot):
    with pytest.raises(StoreError, match="There is no node / in"):
        await trio.to_thread.run_sync(run_tree, "--zookeeper", zookeeper.address + chroot)
    async with open_at(zookeeper.address) as store:
        assert await store.get(chroot) is None
