"""Share consumers of Java, librdkafka and franz-go, alone and in one group."""

import itertools

import pytest
from confluent_kafka import Producer

from compat_tests.clients.members import GROUP_TIMEOUT_S
from compat_tests.clients.segments import CODECS
from compat_tests.clients.share.workers import CONFLUENT, FRANZ_GO, JAVA
from harness.drivers.confluent import Confluent
from harness.drivers.interface import Record
from harness.waiting import wait_until

pytestmark = pytest.mark.long

DELIVERY_LIMIT = 3
DELIVERIES = {"plain": 1, "retry": 2, "poison": DELIVERY_LIMIT, "reject": 1, "slow": 1}


def write(broker, topic, keys, codec="none"):
    """Returns the offsets. A record's value is its key, made long enough to be compressed."""
    records = [Record(key.encode(), key.encode() * 30, (), 0) for key in keys]
    return Confluent().produce(broker, topic, records, codec)


def write_transaction(broker, topic, value, is_committed):
    settings = {"bootstrap.servers": broker.bootstrap_servers, "transactional.id": topic}
    with Producer(settings) as producer:
        producer.list_topics(topic, GROUP_TIMEOUT_S)
        producer.init_transactions(GROUP_TIMEOUT_S)
        producer.begin_transaction()
        producer.produce(topic, value)
        producer.flush(GROUP_TIMEOUT_S)
        (producer.commit_transaction if is_committed else producer.abort_transaction)()


def settled_by(*workers):
    for worker in workers:
        worker.owned()  # Fails with its output, if it has ended.
    return sorted(item for worker in workers for item in worker.items("settled"))


def wait_for_settled(count, *workers):
    wait_until(lambda: len(settled_by(*workers)) >= count, f"{count} deliveries", GROUP_TIMEOUT_S)


@pytest.mark.parametrize(
    "library",
    [
        pytest.param(CONFLUENT, id="confluent-kafka"),
        pytest.param(FRANZ_GO, id="franz-go", marks=pytest.mark.go),
        pytest.param(JAVA, id="java", marks=pytest.mark.java),
    ],
)
def test_a_worker_accepts_releases_rejects_and_renews(broker, new_topic, set_group, join, library):
    topic, expected = new_topic(), []
    set_group(
        {"share.delivery.count.limit": DELIVERY_LIMIT, "share.isolation.level": "read_committed"}
    )
    worker = join(library, topic=topic)

    for codec in CODECS:
        for offset, key in zip(write(broker, topic, DELIVERIES, codec), DELIVERIES, strict=True):
            expected += [(0, offset, count + 1, key * 30) for count in range(DELIVERIES[key])]
    write_transaction(broker, topic, "aborted", is_committed=False)
    write_transaction(broker, topic, "committed", is_committed=True)
    expected.append((0, offset + 3, 1, "committed"))
    wait_for_settled(len(expected), worker)
    # Whatever was wrongly left to deliver would come no later than this.
    [last] = write(broker, topic, ["plain"])
    expected.append((0, last, 1, "plain" * 30))
    wait_for_settled(len(expected), worker)

    assert settled_by(worker) == expected
    worker.leave()


@pytest.mark.go
@pytest.mark.java
def test_three_libraries_share_a_partition_and_take_over_from_a_dead_worker(
    broker, new_topic, set_group, join
):
    topic, written = new_topic(), []
    workers = [join(library, topic=topic) for library in (CONFLUENT, FRANZ_GO, JAVA)]

    def all_have_worked():
        written.extend(write(broker, topic, itertools.repeat("plain", 5)))
        wait_for_settled(len(written), *workers)
        return all(map(settled_by, workers))

    wait_until(all_have_worked, "each worker to get a record", GROUP_TIMEOUT_S)
    [fatal] = write(broker, topic, ["hang"])
    [hung] = wait_until(lambda: [each for each in workers if each.items("hung")], "one to hang")
    before = settled_by(*workers)
    hung.kill()
    workers.remove(hung)

    assert before == [(0, offset, 1, "plain" * 30) for offset in written]
    again = (0, fatal, 2, "hang" * 30)
    wait_until(lambda: again in settled_by(*workers), "another delivery", GROUP_TIMEOUT_S)
    for worker in workers:
        worker.leave()
