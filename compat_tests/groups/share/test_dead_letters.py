"""What a share group gives up on goes to its dead-letter topic."""

import pytest

from harness.groups.shares import FROM_EARLIEST, PROMPT, REJECT, RELEASE, Worker, configure
from harness.requests.batches import Record, build, records_in
from harness.requests.client import Client, Topic, new_name
from harness.waiting import wait_until

ENABLED = {"errors.deadletterqueue.group.enable": "true"}
NAME, COPY = "errors.deadletterqueue.topic.name", "errors.deadletterqueue.copy.record.enable"
JOBS = [Record(b"value-%d" % n, b"key-%d" % n, headers=[(b"own", b"header")]) for n in range(3)]


@pytest.fixture
def client(broker):
    with Client(broker.address) as connection:
        yield connection


def letters(client, topic, count, partition=0):
    def arrived():
        found = records_in(client.fetch(topic, partition=partition).records or b"")
        return len(found) >= count and found

    return wait_until(arrived, "dead letters")


def test_a_rejected_record_leaves_a_letter_that_says_where_it_is(group, client):
    topic, dead = client.new_topic(partitions=4), client.new_topic(ENABLED, 2, f"dlq.{new_name()}")
    client.append(topic, build(*JOBS), 3)
    configure(group, FROM_EARLIEST | {NAME: dead.name})
    worker = Worker(group, topic, [3]).join()
    worker.settle(worker.take()[1:2], REJECT)
    [letter] = letters(client, dead, 1, partition=1)
    assert (letter.key, letter.value) == (None, None)
    assert [(name.decode(), value.decode()) for name, value in letter.headers] == [
        ("__dlq.errors.topic", topic.name),
        ("__dlq.errors.partition", "3"),
        ("__dlq.errors.offset", "1"),
        ("__dlq.errors.group", group.name),
        ("__dlq.errors.delivery.count", "1"),
        ("__dlq.errors.message", "Offset rejected by client."),
    ]


def test_a_record_past_its_delivery_limit_is_copied_if_the_group_asks(group, client):
    topic, dead = client.new_topic(), client.new_topic(ENABLED, name=f"dlq.{new_name()}")
    client.append(topic, build(*JOBS, codec="zstd"))
    settings = {NAME: dead.name, COPY: "true", "share.delivery.count.limit": 2}
    configure(group, FROM_EARLIEST | settings)
    worker = Worker(group, topic).join()
    first, *others = worker.take()
    worker.settle(others)
    worker.settle([first], RELEASE)
    worker.settle(worker.take(), RELEASE)
    [letter] = letters(client, dead, 1)
    assert (letter.key, letter.value) == (b"key-0", b"value-0")
    assert [value for _, value in letter.headers[4:]] == [
        b"2",
        b"Offset delivery count exceeded the threshold.",
    ]


@pytest.mark.long
def test_the_broker_creates_the_topic_if_it_may(start_broker, open_group):
    broker = start_broker(PROMPT | {"errors.deadletterqueue.auto.create.topics.enable": "true"})
    group = open_group(broker)
    with Client(broker.address) as client:
        topic = client.new_topic()
        client.append(topic, build(*JOBS))
        configure(group, FROM_EARLIEST | {NAME: "dlq.new"})
        worker = Worker(group, topic).join()
        worker.settle(worker.take(), REJECT)
        dead = Topic("dlq.new", client.wait_for_topic("dlq.new").topic_id)
        assert len(letters(client, dead, 3)) == 3


@pytest.mark.long
@pytest.mark.differs("Kafka archives the record, and its letter is lost")
def test_a_letter_waits_for_its_topic_even_through_a_kill(start_broker, open_group):
    broker = start_broker(PROMPT)
    group = open_group(broker)
    with Client(broker.address) as client:
        topic = client.new_topic()
        client.append(topic, build(*JOBS))
    configure(group, FROM_EARLIEST | {NAME: "dlq.late", COPY: "true"})
    worker = Worker(group, topic).join()
    worker.settle(worker.take()[:1], REJECT)
    broker.kill()
    broker.start()
    group.reconnect()
    with Client(broker.address) as client:
        dead = client.new_topic(ENABLED, name="dlq.late")
        assert [each.offset for each in Worker(group, topic).take()] == [1, 2]
        assert [letter.value for letter in letters(client, dead, 1)] == [b"value-0"]
