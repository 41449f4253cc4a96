"""Apache Kafka's own command-line tools, and through them the Java admin client."""

import json
import re

import pytest

from compat_tests.clients.samples import fill_partitions, sample_records
from compat_tests.clients.segments import CODECS, segment_files
from harness.topics import committed_offsets, end_offsets
from harness.waiting import wait_until

pytestmark = pytest.mark.java

GROUPS = "consumer.group.ConsumerGroupCommand"


@pytest.fixture
def dump(clients):
    def run(paths, *options):
        files = ",".join(map(str, paths))
        status, output = clients["java"].tool("DumpLogSegments", "--files", files, *options)
        assert status == 0, output
        return output

    return run


def rows(output, first_column):
    return [row for row in map(str.split, output.splitlines()) if row[:1] == [first_column]]


def test_topic_command_creates_describes_grows_and_deletes(broker, tool, unique_name):
    topic = unique_name()

    tool("TopicCommand", f"--create --topic {topic} --partitions 2 --config retention.ms=86400000")
    end_offsets(broker, topic, 2)
    assert "already exists" in tool("TopicCommand", f"--create --topic {topic}", status=1)
    assert topic in tool("TopicCommand", "--list").split()
    tool("TopicCommand", f"--alter --topic {topic} --partitions 3")
    end_offsets(broker, topic, 3)

    described = tool("TopicCommand", f"--describe --topic {topic}")
    assert re.search(r"TopicId: [\w-]{22}\tPartitionCount: 3\tReplicationFactor: 1", described)
    assert "retention.ms=86400000" in described
    assert re.findall(r"Partition: (\d)\tLeader: 1\tReplicas: 1\tIsr: 1", described) == list("012")

    tool("TopicCommand", f"--delete --topic {topic}")
    wait_until(lambda: topic not in tool("TopicCommand", "--list").split(), "the topic to go")


def test_config_command_changes_a_topics_settings(tool, new_topic):
    def overrides():
        described = tool("ConfigCommand", f"--describe --topic {topic}")
        return re.findall(r"^  (\S+) sensitive=false synonyms=.DYNAMIC_TOPIC", described, re.M)

    topic = new_topic(segment_ms=3_600_000)

    tool("ConfigCommand", f"--alter --topic {topic} --add-config retention.ms=86400000")
    tool("ConfigCommand", f"--alter --topic {topic} --delete-config segment.ms")

    wait_until(lambda: overrides() == ["retention.ms=86400000"], "the new settings")
    refusal = tool("ConfigCommand", f"--alter --topic {topic} --add-config unknown=1", status=1)
    assert "InvalidConfigurationException" in refusal


def test_config_command_lists_defaults_for_topics_and_brokers(broker, tool, new_topic):
    of_topic = tool("ConfigCommand", f"--describe --all --topic {new_topic()}")
    of_broker = tool("ConfigCommand", f"--describe --all --broker {broker.node_id}")

    policy = "cleanup.policy=delete sensitive=false synonyms={DEFAULT_CONFIG:log.cleanup.policy="
    assert policy in of_topic
    assert (
        "num.partitions=1 sensitive=false synonyms={DEFAULT_CONFIG:num.partitions=1}" in of_broker
    )
    assert "synonyms={STATIC_BROKER_CONFIG:group.min.session.timeout.ms=100, " in of_broker


def test_consumer_group_command_describes_a_live_group(broker, tool, group, consumed_topic):
    topic, _ = consumed_topic

    assert group in tool(GROUPS, "--list").split()
    offsets = rows(tool(GROUPS, f"--describe --group {group}"), group)
    assert sorted(row[1:6] for row in offsets) == [[topic, p, "10", "10", "0"] for p in "01"]
    [state] = rows(tool(GROUPS, f"--describe --group {group} --state"), group)
    assert state[1:] == [broker.bootstrap_servers, "(1)", "range", "Stable", "1"]
    [member] = rows(tool(GROUPS, f"--describe --group {group} --members --verbose"), group)
    assert f"{topic}:0,1" in member
    assert "GroupNotEmptyException" in tool(GROUPS, f"--delete --group {group}")


def test_consumer_group_command_resets_and_deletes_an_empty_group(
    broker, tool, group, consumed_topic
):
    topic, member = consumed_topic
    member.leave()

    tool(GROUPS, f"--reset-offsets --group {group} --topic {topic} --shift-by -3 --execute")
    offsets = rows(tool(GROUPS, f"--describe --group {group}"), group)
    assert sorted(row[1:6] for row in offsets) == [[topic, p, "7", "10", "3"] for p in "01"]

    tool(GROUPS, f"--delete-offsets --group {group} --topic {topic}:0")
    assert committed_offsets(broker, group) == {(topic, 1): 7}

    assert "was successful" in tool(GROUPS, f"--delete --group {group}")
    assert group not in tool(GROUPS, "--list").split()


def test_log_dirs_command_gives_each_partitions_size(broker, tool, new_topic):
    topic = new_topic(2)
    fill_partitions(broker, topic, 1, 10)

    output = tool("LogDirsCommand", f"--describe --topic-list {topic}")

    [log_dir] = json.loads(output.splitlines()[-1])["brokers"][0]["logDirs"]
    assert (log_dir["logDir"], log_dir["error"]) == (str(broker.data_dir), None)
    sizes = {partition["partition"]: partition["size"] for partition in log_dir["partitions"]}
    assert sizes == {f"{topic}-0": segment_files(broker, topic)[0].stat().st_size, f"{topic}-1": 0}


def test_get_offset_shell_sees_what_delete_records_did(broker, clients, tool, new_topic, tmp_path):
    def offset(time):
        return tool("GetOffsetShell", f"--topic {topic} --time {time}").split()

    topic = new_topic()
    records = sample_records(20)
    clients["java"].produce(broker, topic, records)
    plan = tmp_path / "plan.json"
    plan.write_text(json.dumps({"partitions": [{"topic": topic, "partition": 0, "offset": 7}]}))

    assert "low_watermark: 7" in tool("DeleteRecordsCommand", f"--offset-json-file {plan}")

    assert offset("earliest") == [f"{topic}:0:7"]
    assert offset("latest") == [f"{topic}:0:20"]
    assert offset("max-timestamp") == [f"{topic}:0:19"]
    assert offset(records[9].timestamp_ms) == [f"{topic}:0:9"]


def test_api_versions_command_finds_the_broker_and_usable_versions(broker, tool):
    output = tool("BrokerApiVersionsCommand")

    assert f"{broker.bootstrap_servers} (id: {broker.node_id} " in output
    assert re.search(r"Produce\(0\): 0 to \d+ \[usable: \d+\]", output)


def test_dump_log_segments_reads_batches_in_every_codec(broker, clients, dump, new_topic):
    topic = new_topic()
    for codec in CODECS:
        clients["java"].produce(broker, topic, sample_records(5, codec), codec, idempotent=True)

    output = dump(segment_files(broker, topic), "--print-data-log")

    batches = re.findall(r"magic: 2 compresscodec: (\w+) crc: \d+ isvalid: (\w+)", output)
    assert list(dict.fromkeys(batches)) == [(codec, "true") for codec in CODECS]
    records = re.findall(r"^\| offset: (\d+) .* payload: (\w+) (\d+) ", output, re.M)
    assert records == [(str(i), CODECS[i // 5], str(i % 5)) for i in range(25)]


def test_dump_log_segments_finds_the_indexes_of_a_closed_segment_true(
    broker, clients, dump, new_topic
):
    topic = new_topic(segment_bytes=1 << 20)
    records = [record._replace(value=b"x" * 5000) for record in sample_records(300)]
    clients["confluent-kafka"].produce(broker, topic, records)
    assert len(segment_files(broker, topic)) == 2

    for suffix, entry in (".index", r"offset: \d+ position"), (".timeindex", r"timestamp: \d+ off"):
        path = segment_files(broker, topic, suffix=suffix)[0]
        # The tool names the file, then lists the entries, then complains if any is wrong.
        _, *lines = dump([path]).splitlines()
        assert len(lines) > 10
        assert [line for line in lines if not re.match(entry, line)] == []


def test_dump_log_segments_decodes_group_state_and_commits(broker, dump, group, consumed_topic):
    topic, _ = consumed_topic
    paths = sorted(broker.data_dir.glob("__consumer_offsets-*/*.log"))

    output = dump([p for p in paths if group.encode() in p.read_bytes()], "--offsets-decoder")

    stored = [
        (json.loads(key)["data"], json.loads(value)["data"])
        for key, value in re.findall(r"key: (\{.*?\}) payload: (\{.*\})$", output, re.M)
        if group in key
    ]
    offsets = {(k["topic"], k["partition"]): v["offset"] for k, v in stored if "topic" in k}
    assert offsets == {(topic, 0): 10, (topic, 1): 10}
    state = [value for key, value in stored if "topic" not in key][-1]
    assert (state["protocolType"], state["protocol"]) == ("consumer", "range")
    assert [member["subscription"]["topics"] for member in state["members"]] == [[topic]]
