"""A share partition whose leader changes."""

import contextlib
from types import SimpleNamespace

import pytest

from compat_tests.cluster import admin
from compat_tests.cluster.logs import append, identify
from harness.groups import shares
from harness.groups.client import Group
from harness.groups.shares import ACCEPT, RELEASE, Worker, answers_in, batch
from harness.requests.client import new_name
from ottla.protocol.errors import ErrorCode

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def cluster(running_cluster):
    with running_cluster(
        2, admin.STEADY | shares.PROMPT | {"offsets.topic.num.partitions": 1}
    ) as running:
        yield running


@pytest.fixture
def queue(cluster):
    """Four records, which broker 1 leads, and a worker at each broker."""
    name = cluster.create_topic(new_name(), assignment=[[1, 2]])
    append(cluster, name, b"a", b"b", b"c", b"d")
    with contextlib.ExitStack() as stack:
        group = Group(cluster.brokers[cluster.coordinator_id(name)], name)
        stack.callback(group.close)
        shares.configure(group, shares.FROM_EARLIEST)
        topic = identify(cluster, name)
        workers = [Worker(group, topic, address=cluster.brokers[i].address) for i in (1, 2)]
        for worker in workers:
            stack.callback(worker.close)
        workers[0].join()
        yield SimpleNamespace(name=name, workers=workers)


def test_the_next_leader_goes_on_from_what_was_confirmed(cluster, queue):
    old, new = queue.workers
    assert len(old.take()) == 4
    assert old.acknowledge(batch(0, 2, ACCEPT, RELEASE, ACCEPT)) == ErrorCode.NONE
    admin.reassign(cluster, queue.name, [2, 1])
    admin.wait_for_state(cluster, queue.name, [2, 1], 1)
    admin.elect(cluster, {queue.name: [0]})
    admin.wait_for_state(cluster, queue.name, [2, 1], 2)

    assert old.acknowledge(batch(3, 3, ACCEPT)) == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
    response = old.fetch()
    answer = answers_in(response)[0]
    assert answer.error_code == ErrorCode.NOT_LEADER_OR_FOLLOWER
    assert answer.current_leader.leader_id == 2
    assert [(e.host, e.port) for e in response.node_endpoints] == [cluster.brokers[2].address]
    assert [(each.offset, each.count) for each in new.take()] == [(1, 2), (3, 1)]


def test_locks_hold_while_the_leader_stays(cluster, queue):
    worker = queue.workers[0]
    taken = worker.take()
    admin.reassign(cluster, queue.name, [1])
    admin.wait_for_state(cluster, queue.name, [1], 1)
    assert shares.deliveries_in(worker.fetch()) == []
    worker.settle(taken)
