"""The broker's end of the line to the web process."""

import json

import trio
import trio.testing

from ottla.console.port import HttpPort


class StuckStore(HttpPort):
    def __init__(self):
        pass

    async def _answer(self, question, argument):
        if question == "znode":
            await trio.sleep_forever()


async def test_health_is_told_while_the_store_hangs(autojump_clock):
    ours, theirs = trio.testing.memory_stream_pair()
    with trio.fail_after(1):
        async with trio.open_nursery() as nursery, theirs:
            nursery.start_soon(StuckStore()._attend, ours)
            await theirs.send_all(b'[0, "znode", "/"]\n[1, "unreadiness", ""]\n')
            assert json.loads(await theirs.receive_some()) == [1, None, None]
