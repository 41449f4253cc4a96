"""`make soak` in brief: each kind of fault once, two at a time."""

from xml.etree import ElementTree

import pytest

from compat_tests.soak import faults, timeline
from compat_tests.soak.soak import Soak

ROUNDS = [
    ([("ZooKeeper outage", 1)], 3.5),
    ([("kill", 2), ("lost ZooKeeper replies", 1)], 1),
    ([("full disk", 1), ("deaf", 3), ("lost ZooKeeper host", 1)], 1),
    ([("wipe", 3), ("unreachable", 2)], 1),
    ([("freeze", 1), ("deaf to ZooKeeper", 2)], 3.5),
    ([("stop", 2), ("new authority", 1), ("broken certificate", 3)], 0),
    ([], 2),
]


@pytest.mark.java
@pytest.mark.linux_x86
@pytest.mark.timeout(600)
@pytest.mark.differs("Kafka 4 has no ZooKeeper")
def test_a_short_soak_breaks_no_guarantee(tmp_path):
    soak = Soak(tmp_path, seed=1, walks_away=False)
    assert soak.run(ROUNDS) == []
    assert {fault.kind for fault in soak.faults} == {*faults.ENDING, *faults.PASSING}
    assert soak.killed_worker_count
    picture = ElementTree.fromstring(timeline.draw(soak.history, soak.faults, soak.memory))
    assert len(picture.findall("{*}rect[@x]")) == len(soak.faults)
