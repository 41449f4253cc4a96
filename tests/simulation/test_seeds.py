"""`make simulate` in brief. `make simulate ARGS="--replay SEED"` tells a failing seed's story."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from ottla.broker.log.state.producers import Producers
from ottla.broker.log.syncing.durability import Durability
from ottla.broker.replication.followers import Followers
from tests.simulation.__main__ import try_seed

SEEDS = range(80)
USUAL = {
    *("election", "new controller epoch", "ISR shrink", "ISR expansion", "truncation"),
    *("power cut", "full disk", "committed transaction", "rebalance", "compaction"),
    *("rolled back store", "repair", "topic deleted and created again", "only folder lost"),
    *("store outage", "cut off from the store", "service without the store"),
    *("confirmed accept", "confirmed release", "confirmed reject", "confirmed renew"),
    *("refused answer", "silent death of a worker", "unseen election"),
}


@pytest.mark.long
def test_the_first_seeds_pass_and_reach_what_matters():
    results = list(map(try_seed, SEEDS))
    assert {result["seed"]: result["failure"] for result in results if result["failure"]} == {}
    assert {what for result in results for what in result["reached"]} >= USUAL


@pytest.mark.long
def test_a_seed_replays_exactly_in_any_process(tmp_path):
    seeds = range(8)
    # In reverse, so that nothing may carry over from one run to the next either.
    expected = {seed: try_seed(seed)["digest"] for seed in reversed(seeds)}
    assert len(set(expected.values()) - {None}) == len(seeds)
    for hash_seed in ("1", "2"):
        path = tmp_path / hash_seed
        subprocess.run(
            [sys.executable, "-m", "tests.simulation", f"--seeds={len(seeds)}", "--results", path],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            cwd=Path(__file__).parents[2],
            check=True,
        )
        results = map(json.loads, path.read_text().splitlines())
        assert {result["seed"]: result["digest"] for result in results} == expected


async def sync_nothing(*_):
    pass


@pytest.mark.long
@pytest.mark.parametrize(
    ("owner", "name", "bug", "symptom"),
    [
        (Followers, "replicated_offset", lambda _, own_end, *others: own_end, "lacks offset"),
        (Followers, "propose", lambda *_: False, "Gave up waiting|never finished"),
        (Producers, "check", lambda *_: None, "moved|duplicated"),
        (Durability, "_sync_in_thread", sync_nothing, "has not synced"),
    ],
    ids=["at each step", "recovery", "the history", "power cuts"],
)
def test_a_planted_bug_fails_some_seed(monkeypatch, owner, name, bug, symptom):
    monkeypatch.setattr(owner, name, bug)
    assert any(re.search(symptom, try_seed(seed)["failure"] or "") for seed in range(300))
