"""Consumers that name their rack read from a replica in it (KIP-392)."""

import contextlib
import json

import confluent_kafka
import pytest

from compat_tests.cluster import admin
from compat_tests.cluster.admin import BROKER, TOPIC, connect
from compat_tests.cluster.logs import append, identify, wait_for_isr
from harness.requests.batches import values_in
from harness.requests.client import fetch_request, new_name, only_partition
from harness.waiting import wait_until
from ottla.protocol.errors import ErrorCode

pytestmark = pytest.mark.long

SETTINGS = admin.STEADY | {
    "replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
    "transaction.state.log.num.partitions": 1,
    "offsets.topic.num.partitions": 1,
}
RACKS = {1: "east", 2: "east", 3: "west"}
READ_COMMITTED = 1


@pytest.fixture(scope="module")
def cluster(running_cluster):
    racks = {node_id: {"broker.rack": rack} for node_id, rack in RACKS.items()}
    with running_cluster(3, SETTINGS, broker_settings=racks) as running:
        yield running


@pytest.fixture
def name(cluster):
    """A topic with one record, which broker 1 leads and the others follow."""
    name = cluster.create_topic(new_name(), assignment=[[1, 2, 3]])
    append(cluster, name, b"a")
    wait_until(lambda: admin.fetch(cluster, 3, name).high_watermark == 1, "the follower")
    return name


def test_the_leader_refers_a_consumer_to_its_rack_at_once_and_without_records(cluster, name):
    for offset in 0, 1:
        answer = admin.fetch(
            cluster, 1, name, offset, rack_id="west", min_bytes=1, max_wait_ms=120_000
        )
        assert (answer.error_code, answer.preferred_read_replica) == (0, 3)
        assert (answer.high_watermark, answer.last_stable_offset) == (1, 1)
        assert (answer.log_start_offset, answer.aborted_transactions) == (0, None)
        assert not answer.records


def test_nobody_else_is_referred(cluster, name):
    for via, rack in (1, "east"), (1, "north"), (1, ""), (3, "west"), (3, "east"):
        answer = admin.fetch(cluster, via, name, rack_id=rack)
        assert (answer.preferred_read_replica, values_in(answer.records)) == (-1, [b"a"])
    beyond = admin.fetch(cluster, 1, name, 2, rack_id="west")
    assert (beyond.error_code, beyond.preferred_read_replica) == (ErrorCode.OFFSET_OUT_OF_RANGE, -1)


def test_a_session_repeats_the_referral(cluster, name):
    with connect(cluster, 1) as leader:
        wanted = {(identify(cluster, name), 0): 1}
        first = leader.call(fetch_request(wanted, rack_id="west", session_epoch=0))
        again = fetch_request({}, rack_id="west", session_id=first.session_id, session_epoch=1)
        assert only_partition(leader.call(again)).preferred_read_replica == 3


def test_a_follower_keeps_transactions_from_read_committed_until_they_end(cluster, name):
    def read():
        return admin.fetch(cluster, 3, name, 1, rack_id="west", isolation_level=READ_COMMITTED)

    producer = confluent_kafka.Producer(
        {"bootstrap.servers": cluster.bootstrap_servers, "transactional.id": name}
    )
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(name, b"aborted")
    assert producer.flush(60) == 0
    wait_until(lambda: read().high_watermark == 2, "the follower")
    assert (read().last_stable_offset, bytes(read().records)) == (1, b"")
    producer.abort_transaction(60)
    wait_until(lambda: read().last_stable_offset == 3, "the marker")
    assert [each.first_offset for each in read().aborted_transactions] == [1]


@pytest.mark.differs("Kafka tells a follower of commits later, and lets it serve when out of sync")
def test_a_consumer_reads_in_its_rack_until_that_replica_falls_behind(start_cluster):
    # Only being told of a commit ends the follower's fetch in time. It copies a batch at a time.
    settings = SETTINGS | {
        "replica.fetch.wait.max.ms": 300_000,
        "replica.fetch.max.bytes": 1,
        "replica.lag.time.max.ms": 2000,
        "zookeeper.session.timeout.ms": 60_000,
    }
    racks = {node_id: {"broker.rack": f"rack-{node_id}"} for node_id in (1, 2)}
    cluster = start_cluster(2, settings, broker_settings=racks)
    leader = cluster.controller_id()
    follower = 3 - leader
    name = cluster.create_topic(new_name(), assignment=[[leader, follower]])
    sources = []

    def note_source(statistics):
        partitions = json.loads(statistics)["topics"].get(name, {}).get("partitions", {})
        sources.append(partitions.get("0", {}).get("broker"))

    def take():
        return wait_until(lambda: consumer.consume(1, 0.1), "a record", 60)[0].value()

    options = {
        "bootstrap.servers": cluster.bootstrap_servers,
        "group.id": name,
        "enable.auto.commit": False,
        "client.rack": f"rack-{follower}",
        "statistics.interval.ms": 50,
        "stats_cb": note_source,
    }
    with contextlib.closing(confluent_kafka.Consumer(options)) as consumer:
        consumer.assign([confluent_kafka.TopicPartition(name, 0, 0)])
        wait_until(lambda: consumer.consume(1, 0.05) or follower in sources, "the referral", 60)
        append(cluster, name, b"a")
        assert take() == b"a"

        admin.set_config(cluster, BROKER, leader, {"leader.replication.throttled.rate": "1"})
        admin.set_config(cluster, TOPIC, name, {"leader.replication.throttled.replicas": "*"})
        cluster.brokers[follower].pause()
        values = [bytes([number]) * 1000 for number in range(4)]
        append(cluster, name, *values)
        cluster.brokers[follower].resume()
        wait_for_isr(cluster, name, {leader})
        assert [take() for _ in values] == values
