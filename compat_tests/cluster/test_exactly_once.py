"""Transactional programs give each result once, whichever of them or of the brokers is killed.

OTTLA_FAULT_ROUNDS=N repeats the kills N times.
"""

import contextlib
import functools
import itertools
import sys
from collections import Counter

import pytest

from compat_tests.cluster import copier
from compat_tests.cluster.applications import Application, Watcher, feed, read_all
from compat_tests.cluster.logs import assert_replicas_identical, wait_for_leader
from compat_tests.cluster.workload import ROUNDS
from harness.java import java_command

pytestmark = pytest.mark.timeout(400 + 200 * ROUNDS)

SETTINGS = {
    "min.insync.replicas": 2,
    "transaction.state.log.num.partitions": 3,
    "log.cleaner.backoff.ms": 500,
    # A JVM's start takes both cores of a small machine, which must not pass for a fault.
    "zookeeper.session.timeout.ms": 6000,
    "replica.lag.time.max.ms": 6000,
}
PARTITIONS = 3
GROUP = "copiers"


def kill_again_and_again(cluster, workers, watcher, add_work):
    """Each kill falls while the workers are in the middle of new input."""

    def progress():
        add_work()
        watcher.wait_for_more(10, workers.values())

    for turn in range(ROUNDS):
        # These concern all workers, so the workers share them out.
        common = [
            functools.partial(cluster.coordinator_id, GROUP),
            functools.partial(wait_for_leader, cluster, "output", turn % PARTITIONS),
        ]
        for number, (transactional_id, worker) in enumerate(workers.items()):
            progress()
            worker.kill()
            worker.start()
            own = functools.partial(cluster.coordinator_id, transactional_id, is_transactional=True)
            for find_victim in [own, *common[number :: len(workers)]]:
                victim = cluster.brokers[find_victim()]
                progress()
                victim.kill()
                progress()
                victim.start()
                cluster.wait_in_sync()


def check_outcome(cluster, watcher, expected):
    """`expected` counts pairs of partition and value. Returns the committed messages."""
    cluster.wait_in_sync()
    committed = read_all(cluster, "output")
    for messages in (watcher.messages, committed):
        assert Counter((m.partition(), m.value()) for m in messages) == expected
    assert len(read_all(cluster, "output", "read_uncommitted")) > len(committed)
    for topic in ("output", "__transaction_state", "__consumer_offsets"):
        assert_replicas_identical(cluster, topic)
    return committed


@pytest.mark.long
def test_a_read_process_write_loop_outputs_each_input_once(start_cluster, store, tmp_path):
    cluster, numbers, expected = start_cluster(3, SETTINGS, store), itertools.count(), Counter()
    for topic in ("input", "output"):
        cluster.create_topic(topic, PARTITIONS)

    def add_work():
        records = []
        for number in itertools.islice(numbers, 24):
            words = [b"%d/%d" % (number, partition) for partition in range(PARTITIONS)]
            expected.update(enumerate(words))
            records.append({"partition": number % PARTITIONS, "value": b" ".join(words)})
        feed(cluster, "input", records)

    command = [sys.executable, copier.__file__, cluster.bootstrap_servers, "input", "output", GROUP]
    with contextlib.ExitStack() as stack:
        workers = {
            name: stack.enter_context(Application([*command, name], tmp_path / name))
            for name in ("first", "second")
        }
        watcher = stack.enter_context(Watcher(cluster, "output"))
        kill_again_and_again(cluster, workers, watcher, add_work)
        watcher.wait_for(expected.total(), workers.values())
    check_outcome(cluster, watcher, expected)


@pytest.mark.java
def test_kafkas_transactional_message_copier_copies_each_record_once(start_cluster, tmp_path):
    cluster, numbers, expected = start_cluster(3, SETTINGS), itertools.count(), Counter()
    for topic in ("input", "output"):
        cluster.create_topic(topic, PARTITIONS)

    def add_work():
        records = [
            {"partition": number % PARTITIONS, "value": b"%d" % number}
            for number in itertools.islice(numbers, 300)
        ]
        expected.update((record["partition"], record["value"]) for record in records)
        feed(cluster, "input", records)

    command = java_command(
        "org.apache.kafka.tools.TransactionalMessageCopier",
        *("--broker-list", cluster.bootstrap_servers, "--consumer-group", GROUP),
        *("--input-topic", "input", "--input-partition", -1, "--output-topic", "output"),
        *("--transactional-id", "copier", "--transaction-size", 6, "--enable-random-aborts"),
        *("--group-mode", "--use-group-metadata"),
    )
    add_work()
    with Application(command, tmp_path / "copier") as worker, Watcher(cluster, "output") as watcher:
        kill_again_and_again(cluster, {"copier": worker}, watcher, add_work)
        watcher.wait_for(expected.total(), [worker])
    committed = check_outcome(cluster, watcher, expected)
    for partition in range(PARTITIONS):
        values = [int(m.value()) for m in committed if m.partition() == partition]
        assert values == sorted(values)
