"""However often a client asks, commits and compaction get their time."""

import math
from unittest.mock import AsyncMock, MagicMock

import pytest
import trio

from ottla.broker.cleaning import pause
from ottla.broker.coordinators.transactions.coordinator import TransactionCoordinator
from ottla.protocol.errors import KafkaError


@pytest.mark.parametrize("held_s", [0.5, 3])
async def test_commits_are_held_for_a_small_share_of_the_time(autojump_clock, held_s):
    coordinator = TransactionCoordinator(MagicMock(), None, None, None)
    coordinator.all_shards = AsyncMock(return_value=[])
    total_s = 0
    with trio.move_on_after(1000):
        while True:
            try:
                await coordinator.hold_commits("client")
            except KafkaError:
                await trio.sleep(0.5)
                continue
            await trio.sleep(held_s)
            coordinator.release_commits("client")
            total_s += held_s
    assert 40 < total_s < 60


@pytest.mark.parametrize("each_s", [math.inf, 7])
async def test_pauses_without_end_are_ignored_for_a_while(autojump_clock, monkeypatch, each_s):
    monkeypatch.setattr(pause, "LONGEST_WAIT_S", 10)
    paused, began = pause.Pause(), trio.current_time()
    for _ in range(50):
        paused.until = trio.current_time() + each_s
        await paused.wait()
    assert trio.current_time() - began == pytest.approx(10, abs=0.5)


async def test_pauses_with_time_between_them_are_all_kept(autojump_clock, monkeypatch):
    monkeypatch.setattr(pause, "LONGEST_WAIT_S", 10)
    paused = pause.Pause()
    for _ in range(5):
        paused.until = trio.current_time() + 7
        await paused.wait()
        assert trio.current_time() >= paused.until
        await trio.sleep(8)
