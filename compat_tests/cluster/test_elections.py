"""Which replica may lead, and when a leader may acknowledge."""

import os
import re

import pytest

from compat_tests.clients.segments import segment_files
from compat_tests.cluster.logs import (
    append,
    assert_replicas_identical,
    identify,
    produce,
    read_values,
    wait_for_isr,
    wait_for_leader,
)
from harness.requests import batches
from harness.requests.client import Client, creatable
from harness.waiting import wait_until
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.create_topics import CreateTopicsRequest

VALUES = [b"record %d" % n for n in range(20)]
NO_LEADER = -1
TAKES_THE_MAJORITY_DOWN = pytest.mark.differs("KRaft's controllers need two of the three nodes")


def test_below_min_insync_replicas_nothing_is_acknowledged_or_shown(start_cluster):
    cluster = start_cluster()
    topic = cluster.create_topic("t", assignment=[[1, 2]], config={"min.insync.replicas": 2})
    append(cluster, topic, b"by both")
    cluster.brokers[2].stop()
    wait_for_isr(cluster, topic, {1})

    assert produce(cluster, topic, b"refused").error_code == ErrorCode.NOT_ENOUGH_REPLICAS
    assert produce(cluster, topic, b"acks=1", acks=1).base_offset == 1
    assert read_values(cluster, topic) == [b"by both"]

    cluster.brokers[2].start()
    cluster.wait_in_sync()
    append(cluster, topic, b"by both again")
    assert read_values(cluster, topic) == [b"by both", b"acks=1", b"by both again"]


@pytest.mark.long
def test_a_waiting_write_fails_if_the_isr_falls_below_the_minimum(start_cluster):
    cluster = start_cluster()
    follower = cluster.controller_id() % 3 + 1
    assignment = [[follower % 3 + 1, follower]]
    topic = cluster.create_topic("t", assignment=assignment, config={"min.insync.replicas": 2})
    append(cluster, topic, b"by both")
    cluster.brokers[follower].pause()
    answer = produce(cluster, topic, b"by one", timeout_ms=8000)
    # The high watermark stands still, so Kafka lets the request time out.
    allowed = (ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND, ErrorCode.REQUEST_TIMED_OUT)
    assert answer.error_code in allowed
    wait_for_isr(cluster, topic, {assignment[0][0]})  # Other brokers hear of it a moment later.
    assert read_values(cluster, topic) == [b"by both"]


@pytest.mark.long
@TAKES_THE_MAJORITY_DOWN
def test_a_stale_replica_leads_only_where_unclean_election_is_on(start_cluster, store):
    cluster = start_cluster(2, zookeeper=store)
    unclean = {"unclean.leader.election.enable": "true"}
    cluster.create_topic("careful", assignment=[[1, 2]])
    cluster.create_topic("reckless", assignment=[[1, 2]], config=unclean)
    for topic in ("careful", "reckless"):
        append(cluster, topic, b"on both")
    cluster.brokers[2].stop()
    for topic in ("careful", "reckless"):
        wait_for_isr(cluster, topic, {1})
        append(cluster, topic, b"on 1 alone")
    cluster.brokers[1].stop()

    cluster.brokers[2].start()
    assert wait_for_leader(cluster, "reckless") == 2
    assert cluster.leader("careful") == NO_LEADER
    append(cluster, "reckless", b"on 2 at the same offset")

    cluster.brokers[1].start()
    cluster.wait_in_sync()
    assert read_values(cluster, "careful") == [b"on both", b"on 1 alone"]
    assert read_values(cluster, "reckless") == [b"on both", b"on 2 at the same offset"]
    for topic in ("careful", "reckless"):
        assert_replicas_identical(cluster, topic)


def wipe(broker, topic):
    broker.wipe()


def cut_the_tail(broker, topic):
    [segment] = segment_files(broker, topic)
    os.truncate(segment, segment.stat().st_size // 2)


def lose_power(broker, topic):
    """What was not synced is gone, and the machine has started anew."""
    cut_the_tail(broker, topic)
    meta = broker.data_dir / "meta.properties"
    text, count = re.subn(r"running\.on=.*", "running.on=an-earlier-boot", meta.read_text())
    assert count == 1
    meta.write_text(text)


def leave_one_in_sync(cluster, min_insync_replicas):
    """All three acknowledge VALUES. Then 3 and 2 stop, and 1, the last in sync, is killed."""
    # Without caching, a crash takes no tail: a short file is damage, and is healed.
    config = {"min.insync.replicas": min_insync_replicas, "write.caching": "true"}
    topic = cluster.create_topic("t", assignment=[[1, 2, 3]], config=config)
    append(cluster, topic, *VALUES)
    for node_id, isr in [(3, {1, 2}), (2, {1})]:
        cluster.brokers[node_id].stop()
        wait_for_isr(cluster, topic, isr)
    cluster.brokers[1].kill()
    return topic


@pytest.mark.long
@TAKES_THE_MAJORITY_DOWN
@pytest.mark.parametrize("damage", [wipe, cut_the_tail, lose_power])
@pytest.mark.parametrize("minimum", [1, 2])
def test_the_last_in_sync_replica_is_not_trusted_after_a_crash(start_cluster, damage, minimum):
    cluster = start_cluster()
    topic = leave_one_in_sync(cluster, minimum)
    damage(cluster.brokers[1], topic)

    cluster.brokers[1].start()
    # Once a later topic works, the controller has heard all that the broker has to say.
    append(cluster, cluster.create_topic("later", assignment=[[1]]), b"x")
    assert cluster.leader(topic) == NO_LEADER
    cluster.start()
    cluster.wait_in_sync()
    append(cluster, topic, b"later")
    assert read_values(cluster, topic) == [*VALUES, b"later"]
    assert_replicas_identical(cluster, topic)


@pytest.mark.long
@TAKES_THE_MAJORITY_DOWN
def test_the_last_in_sync_replica_keeps_what_it_alone_acknowledged(start_cluster):
    cluster = start_cluster(2)
    topic = cluster.create_topic("t", assignment=[[2, 1]])
    cluster.brokers[2].stop()
    wait_for_isr(cluster, topic, {1})
    append(cluster, topic, *VALUES)
    cluster.brokers[1].kill()

    cluster.start()
    cluster.wait_in_sync()
    assert read_values(cluster, topic) == VALUES
    assert_replicas_identical(cluster, topic)


@pytest.mark.java
@pytest.mark.differs("Kafka 4 has no ZooKeeper")
def test_a_broker_cut_off_from_zookeeper_is_neither_leader_nor_controller(start_cluster, chroot):
    cluster = start_cluster(zookeeper=chroot, proxied=True)
    old = cluster.controller_id()
    name = cluster.create_topic("t", assignment=[[old, *cluster.brokers.keys() - {old}]])
    topic = identify(cluster, name)
    append(cluster, name, b"before")

    cluster.cut_off(old, from_brokers=False)
    with Client(cluster.brokers[old].address) as client:
        # It must have stepped down by the moment that anybody else has stepped up.
        wait_until(lambda: cluster.leader(name) not in (old, NO_LEADER), "a new leader")
        stale = client.produce(topic, batches.build(b"to the old leader"), acks=1)
        assert stale.error_code == ErrorCode.NOT_LEADER_OR_FOLLOWER
        assert client.fetch(topic).error_code == ErrorCode.NOT_LEADER_OR_FOLLOWER
        assert cluster.controller_id() != old
        assert cluster.metadata(via=old).controller_id != old
        assert cluster.leader(name, via=old) != old

        # It has nobody to pass this on to, and must not decide it alone.
        client.send(CreateTopicsRequest(topics=[creatable("asked-of-the-old")]))
        append(cluster, name, b"after")
        assert client.is_silent()
        assert cluster.partitions("asked-of-the-old", via=old) == []
        cluster.heal()
        assert client.receive().topics[0].error_code == 0

    cluster.wait_for_brokers()
    cluster.wait_in_sync()
    assert read_values(cluster, name) == [b"before", b"after"]
    assert_replicas_identical(cluster, name)
