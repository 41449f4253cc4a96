"""A partition forgets its idlest producers to make room, and still stores no retry twice."""

import itertools

import pytest

from harness.cluster import OttlaCluster
from harness.requests.batches import Record, build, now_ms
from harness.requests.client import Client, Topic
from harness.requests.transactions import Producer, committed_values
from harness.waiting import wait_until
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.describe_producers import DescribeProducersRequest, TopicRequest

LIMIT = 10


def batch_of(producer_id, sequence=0, timestamp=None):
    record = Record(timestamp=timestamp)
    return build(record, producer_id=producer_id, producer_epoch=0, base_sequence=sequence)


def remembered(client, topic, partition=0):
    asked = TopicRequest(name=topic.name, partition_indexes=[partition])
    [answer] = client.call(DescribeProducersRequest(topics=[asked])).topics[0].partitions
    assert not answer.error_code
    return {each.producer_id for each in answer.active_producers}


def crowd_out(client, topic, ids):
    """Every one of them is accepted."""
    for producer_id in ids:
        client.append(topic, batch_of(producer_id))


@pytest.mark.long
@pytest.mark.parametrize("timestamp_type", ["CreateTime", "LogAppendTime"])
def test_room_is_made_and_no_retry_is_stored_twice(besiege, timestamp_type):
    siege = besiege(max_producer_ids_per_partition=LIMIT)
    client, topic = siege.normal, siege.normal.new_topic({"message.timestamp.type": timestamp_type})
    open_transaction = Producer(client).start()
    open_transaction.write(topic, b"open")
    idle, first = 1000, batch_of(1000)
    client.append(topic, first)
    crowd_out(client, topic, range(2000, 2050))
    sequences, latest = itertools.count(), {}

    def is_room_made():
        latest["batch"] = batch_of(1001, next(sequences), now_ms() + 60_000)
        latest["offset"] = client.append(topic, latest["batch"])
        return len(remembered(client, topic)) <= LIMIT

    wait_until(is_room_made, "room to be made")
    assert open_transaction.id in remembered(client, topic)
    open_transaction.finish(is_commit=True)
    assert committed_values(client, topic)[0] == b"open"
    end_offset = client.end_offset(topic)
    for stop in (None, siege.broker.stop, siege.broker.kill):
        if stop:
            stop()
            siege.broker.start()
            client = siege.normal = siege.connect()
            client.wait_for_leaders(topic)
        assert client.produce(topic, first).error_code == ErrorCode.POLICY_VIOLATION
        assert client.append(topic, latest["batch"]) == latest["offset"]
        assert client.end_offset(topic) == end_offset
    assert client.append(topic, batch_of(idle, 1)) == end_offset
    assert client.append(topic, batch_of(3000, timestamp=1)) == end_offset + 1


@pytest.mark.long
@pytest.mark.parametrize("compression", ["producer", "gzip"])
def test_no_retry_is_stored_twice_when_clocks_run_ahead_of_log_append_time(besiege, compression):
    client = besiege(max_producer_ids_per_partition=LIMIT).normal
    settings = {"message.timestamp.type": "LogAppendTime", "compression.type": compression}
    topic, ahead_ms = client.new_topic(settings), now_ms() + 600_000
    batches = [batch_of(number, timestamp=ahead_ms + number) for number in range(50)]
    for batch in batches:
        client.append(topic, batch)
    wait_until(lambda: len(remembered(client, topic)) <= LIMIT, "room to be made")
    assert client.produce(topic, batches[0]).error_code == ErrorCode.POLICY_VIOLATION
    assert client.append(topic, batch_of(0, 1, ahead_ms + 1000)) == 50


@pytest.mark.long
def test_a_producer_whose_clock_is_ahead_expires_by_the_brokers(besiege):
    siege = besiege(producer_id_expiration_ms=200, producer_id_expiration_check_interval_ms=50)
    client = siege.normal
    topic = client.new_topic({"message.timestamp.type": "LogAppendTime"})
    client.append(topic, batch_of(1, timestamp=now_ms() + 600_000))
    wait_until(lambda: not remembered(client, topic), "the producer to expire")
    assert client.append(topic, batch_of(1, 7)) == 1


@pytest.mark.long
def test_the_brokers_limit_takes_from_the_partition_that_has_most(besiege):
    siege = besiege(max_producer_ids=LIMIT)
    client, quiet = siege.normal, siege.normal.new_topic()
    crowd_out(client, quiet, [1, 2])
    crowd_out(client, siege.topic, range(3, 50))
    wait_until(lambda: len(remembered(client, siege.topic)) <= LIMIT - 2, "room to be made")
    assert remembered(client, quiet) == {1, 2}


@pytest.mark.long
def test_a_follower_makes_room_too_and_stores_no_retry_once_it_leads(tmp_path):
    with OttlaCluster(tmp_path, 2, settings={"max.producer.ids.per.partition": LIMIT}) as cluster:
        topic = Topic(cluster.create_topic("orders", assignment=[[1, 2]]), bytes(16))
        batches = [batch_of(producer_id) for producer_id in range(50)]
        with Client(cluster.brokers[1].address) as leader:
            for batch in batches:
                leader.append(topic, batch)
        cluster.brokers[1].kill()
        wait_until(lambda: cluster.leader("orders", via=2) == 2, "the follower to lead")
        with Client(cluster.brokers[2].address) as heir:
            wait_until(lambda: len(remembered(heir, topic)) <= LIMIT, "room to be made")
            answers = [heir.produce(topic, batch, acks=1) for batch in batches]
            assert answers[0].error_code == ErrorCode.POLICY_VIOLATION
            assert (answers[-1].error_code, answers[-1].base_offset) == (0, 49)
            assert heir.produce(topic, batch_of(50), acks=1).base_offset == 50
