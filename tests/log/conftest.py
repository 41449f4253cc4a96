import pytest

from tests.log.rig import SMALL, Rig


@pytest.fixture
def new_rig(tmp_path):
    """`new_rig(settings)` lays these over small segments and a dense index."""
    rigs = []

    def create(settings=None):
        rigs.append(Rig(tmp_path / f"data{len(rigs)}", SMALL | (settings or {})))
        return rigs[-1]

    yield create
    for rig in rigs:
        rig.close()


@pytest.fixture
def rig(new_rig):
    return new_rig()
