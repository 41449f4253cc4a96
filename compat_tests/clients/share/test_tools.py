"""Apache Kafka's tools for share groups, and through them the Java admin client."""

import pytest

from compat_tests.clients.members import GROUP_TIMEOUT_S
from compat_tests.clients.samples import fill_partitions
from compat_tests.clients.share.workers import CONFLUENT
from compat_tests.clients.test_java_tools import rows
from harness.waiting import wait_until

pytestmark = [pytest.mark.java, pytest.mark.long]

GROUPS = "consumer.group.ShareGroupCommand"
CONSOLE = "consumer.ConsoleShareConsumer"


@pytest.fixture
def wait_for_offsets(broker, tool, group):
    """Waits for rows of a topic, a partition, a start offset and a lag."""

    def comparable(table):
        # Kafka's start offset trails until its next write.
        columns = (0, 1, 3) if broker.is_kafka else range(4)
        return sorted([str(row[index]) for index in columns] for row in table)

    def described():
        return [row[1:] for row in rows(tool(GROUPS, f"--describe --group {group}"), group)]

    def wait(*expected):
        wait_until(lambda: comparable(described()) == comparable(expected), f"offsets {expected}")

    return wait


@pytest.fixture
def worked_topic(broker, new_topic, set_group, join):
    """A topic of 2 partitions with 10 records each, and a live worker that has accepted them."""
    topic = new_topic(2)
    worker = join(CONFLUENT, topic=topic)
    fill_partitions(broker, topic, 2, 10)
    wait_until(lambda: len(worker.items("settled")) == 20, "20 records", GROUP_TIMEOUT_S)
    return topic, worker


def test_console_share_consumer_releases_and_accepts(
    broker, tool, new_topic, group, wait_for_offsets
):
    def deliveries(options=""):
        options += " --formatter-property print.delivery=true --max-messages 3 --timeout-ms 60000"
        output = tool(CONSOLE, f"--topic {topic} --group {group} {options}")
        return [line for line in output.splitlines() if line.startswith("Delivery:")]

    topic = new_topic()
    fill_partitions(broker, topic, 1, 3)
    tool("ConfigCommand", f"--alter --group {group} --add-config share.auto.offset.reset=earliest")
    shown = f"--describe --group {group}"
    wait_until(lambda: "offset.reset=earliest" in tool("ConfigCommand", shown), "the setting")

    assert deliveries("--release") == [f"Delivery:1\t{value}" for value in range(3)]
    assert [line.split("\t")[1] for line in deliveries()] == list("012")
    wait_for_offsets([topic, 0, 3, 0])


def test_share_group_command_describes_a_live_group_and_will_not_change_it(
    broker, tool, group, worked_topic, wait_for_offsets
):
    topic, _ = worked_topic

    assert rows(tool(GROUPS, "--list --state"), group) == [[group, "Stable"]]
    assert rows(tool("GroupsCommand", "--list --share"), group) == [[group, "Share", "share"]]
    assert group not in tool("consumer.group.ConsumerGroupCommand", "--list").split()
    wait_for_offsets([topic, 0, 10, 0], [topic, 1, 10, 0])
    [state] = rows(tool(GROUPS, f"--describe --group {group} --state"), group)
    assert state[1:] == [broker.bootstrap_servers, "(1)", "Stable", "1"]
    [member] = rows(tool(GROUPS, f"--describe --group {group} --members"), group)
    assert member[2:] == ["/127.0.0.1", "rdkafka", "2", f"{topic}:0,1"]
    assert "not empty" in tool(GROUPS, f"--delete --group {group}").lower()
    wait_for_offsets([topic, 0, 10, 0], [topic, 1, 10, 0])


def test_share_group_command_resets_and_deletes_an_empty_group(
    tool, group, join, worked_topic, wait_for_offsets
):
    topic, worker = worked_topic
    worker.leave()
    wait_until(lambda: [group, "Empty"] in rows(tool(GROUPS, "--list --state"), group), "no member")

    tool(GROUPS, f"--reset-offsets --group {group} --topic {topic}:1 --to-earliest --execute")
    wait_for_offsets([topic, 0, 10, 0], [topic, 1, 0, 10])
    worker = join(CONFLUENT, topic=topic)
    wait_until(lambda: len(worker.items("settled")) >= 10, "10 records", GROUP_TIMEOUT_S)
    worker.leave()
    assert sorted(worker.items("settled")) == [(1, offset, 1, str(offset)) for offset in range(10)]

    deleted = tool(GROUPS, f"--delete-offsets --group {group} --topic {topic}")
    assert rows(deleted, topic) == [[topic, "Successful"]]
    wait_for_offsets()

    assert "was successful" in tool(GROUPS, f"--delete --group {group}")
    assert group not in tool(GROUPS, "--list").split()


def test_share_consumer_performance_reads_every_record(
    broker, tool, new_topic, group, set_group, wait_for_offsets
):
    topic = new_topic()
    fill_partitions(broker, topic, 1, 1000)

    options = f"--topic {topic} --group {group} --num-records 1000 --timeout 60000"
    summary = tool("ShareConsumerPerformance", options).splitlines()[-1]

    assert "1000" in summary.split(", ")
    wait_for_offsets([topic, 0, 1000, 0])


def test_feature_command_shows_that_share_groups_are_on(broker, tool):
    [feature] = [
        row
        for row in rows(tool("FeatureCommand", "describe"), "Feature:")
        if "share.version" in row
    ]

    assert int(feature[feature.index("FinalizedVersionLevel:") + 1]) >= 1
