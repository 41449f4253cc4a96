import os

import pytest

pytest.register_assert_rewrite("tests.cleaning.rig")

from tests.cleaning.rig import CompactedRig  # noqa: E402


@pytest.fixture
def new_rig(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda handle: None)
    rigs = []

    def create(settings=None, seed=0):
        rigs.append(CompactedRig(tmp_path / f"data{len(rigs)}", settings, seed))
        return rigs[-1]

    yield create
    for rig in rigs:
        rig.close()


@pytest.fixture
def rig(new_rig):
    return new_rig()
