"""A Kafka Streams application counts exactly, whichever of its instances or the brokers is killed.

OTTLA_FAULT_ROUNDS=N repeats the kills N times.
"""

import os
import shutil
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from compat_tests.cluster.applications import PATIENCE_S, Application, Watcher, feed, read_all
from compat_tests.cluster.logs import wait_for_leader
from compat_tests.cluster.test_exactly_once import PARTITIONS, SETTINGS
from compat_tests.cluster.workload import ROUNDS
from harness.groups.streams import as_set
from harness.jars import KAFKA_VERSION, resolve
from harness.java import classpath, compiled, java_command
from harness.waiting import wait_until
from ottla.protocol.messages.describe_groups import DescribeGroupsRequest
from ottla.protocol.messages.streams_group_describe import StreamsGroupDescribeRequest

pytestmark = [pytest.mark.java, pytest.mark.timeout(400 + 300 * ROUNDS)]

GROUP, CHANGELOG = "word-count", "word-count-counts-changelog"
STREAMS_GROUPS = {
    "group.streams.num.standby.replicas": 1,
    "group.streams.initial.rebalance.delay.ms": 0,
    "group.streams.session.timeout.ms": 6000,
    "group.streams.min.session.timeout.ms": 6000,
    "group.streams.heartbeat.interval.ms": 500,
    "group.streams.min.heartbeat.interval.ms": 500,
}


class WordCount:
    def __init__(self, cluster, watcher, folder):
        self.cluster, self.watcher, self.folder = cluster, watcher, folder
        self.expected = Counter()

    def instance(self, name, protocol):
        streams = resolve(f"org.apache.kafka:kafka-streams:{KAFKA_VERSION}")
        jars = os.pathsep.join([classpath(), streams])
        classes = compiled(Path(__file__).with_name("WordCount.java"), jars)
        arguments = self.cluster.bootstrap_servers, self.folder / name, protocol
        command = java_command("WordCount", *arguments, extra_classpath=[classes], jars=jars)
        return Application(command, self.folder / f"{name}-{protocol}.log")

    def add_work(self):
        lines = [f"all w{n % 7} x{n % 11}" for n in range(200)]
        self.expected.update(" ".join(lines).split())
        feed(self.cluster, "input", [{"value": line} for line in lines])

    def get_busy(self, *instances):
        self.add_work()
        self.watcher.wait_for_more(1, instances)
        self.add_work()

    def catch_up(self, *instances):
        self.add_work()
        self.watcher.wait_for(self.expected.total(), instances)

    def kill_broker(self, node_id, *instances):
        victim = self.cluster.brokers[node_id]
        self.get_busy(*instances)
        victim.kill()
        self.catch_up(*instances)
        victim.start()
        self.cluster.wait_in_sync()

    def ask_coordinator(self, request):
        return self.cluster.call(request, via=self.cluster.coordinator_id(GROUP)).groups[0]

    def wait_until_stopped(self):
        def is_empty():
            return (
                self.ask_coordinator(DescribeGroupsRequest(groups=[GROUP])).group_state == "Empty"
            )

        wait_until(is_empty, "the classic members' sessions to end", PATIENCE_S)

    def wait_for_standbys(self, *instances):
        def has_standbys():
            for instance in instances:
                instance.keep_running()
            group = self.ask_coordinator(StreamsGroupDescribeRequest(group_ids=[GROUP]))
            standbys = [as_set(member.assignment.standby_tasks) for member in group.members]
            return group.group_state == "Stable" and sum(map(len, standbys)) == PARTITIONS

        wait_until(has_standbys, "a standby of each store", PATIENCE_S)

    def check_counts(self):
        exact = {word: list(range(1, total + 1)) for word, total in self.expected.items()}
        for messages in (self.watcher.messages, read_all(self.cluster, "output")):
            counts = defaultdict(list)
            for message in messages:
                counts[message.key().decode()].append(int.from_bytes(message.value()))
            assert counts == exact


def restore_from_a_compacted_changelog(count):
    def is_compacted():
        count.catch_up(only)
        kept = read_all(count.cluster, CHANGELOG, "read_uncommitted")
        return len(kept) < count.expected.total() / 2

    with count.instance("first", "classic") as only:
        for turn in range(ROUNDS):
            count.get_busy(only)
            count.kill_broker(wait_for_leader(count.cluster, CHANGELOG, turn % PARTITIONS), only)
            wait_until(is_compacted, "the changelog to be compacted", PATIENCE_S)
            count.get_busy(only)
            only.kill()
            shutil.rmtree(count.folder / "first")
            only.start()
        count.catch_up(only)
    assert "Restored" in only.output()


def fail_over_to_a_standby(count):
    with count.instance("first", "streams") as first, count.instance("second", "streams") as second:
        for turn in range(ROUNDS):
            count.wait_for_standbys(first, second)
            count.kill_broker(count.cluster.coordinator_id(GROUP), first, second)
            count.wait_for_standbys(first, second)
            count.get_busy(first, second)
            first.kill()
            count.catch_up(second)
            if turn + 1 < ROUNDS:
                first.start()
                first, second = second, first


def test_kafka_streams_counts_exactly_on_the_classic_protocol_and_then_on_its_own(
    start_cluster, tmp_path
):
    cluster = start_cluster(3, SETTINGS | STREAMS_GROUPS)
    for topic in ("input", "output"):
        cluster.create_topic(topic, PARTITIONS)
    with Watcher(cluster, "output") as watcher:
        count = WordCount(cluster, watcher, tmp_path)
        restore_from_a_compacted_changelog(count)
        count.check_counts()
        count.wait_until_stopped()
        fail_over_to_a_standby(count)
        count.check_counts()
