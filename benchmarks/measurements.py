"""Takes one measurement of one broker."""

import re
import shutil
import time
import uuid
from pathlib import Path

import psutil
from kafka.record.default_records import DefaultRecordBatchBuilder

from compat_tests.harness.brokers import TEST_SETTINGS, KafkaBroker, OttlaBroker
from compat_tests.harness.topics import create_topic, end_offsets
from compat_tests.harness.waiting import wait_until
from compat_tests.harness.wire import Connection
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.delete_topics import DeleteTopicsRequest
from ottla.protocol.messages.produce import PartitionProduceData, ProduceRequest, TopicProduceData

# What Kafka's own start script passes.
KAFKA_JVM = (
    "-Xms1G",
    "-Xmx1G",
    "-server",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
    "-Djava.awt.headless=true",
)
SETTINGS = {
    **dict.fromkeys(TEST_SETTINGS),  # Each broker's own defaults, but for these:
    "offsets.topic.replication.factor": 1,
    "group.initial.rebalance.delay.ms": 0,
    # Remove a deleted topic's files soon, or the disk writes them out during the next run.
    "log.initial.task.delay.ms": 0,
    "log.segment.delete.delay.ms": 200,
}


def new_broker(name, folder):
    if name == "kafka":
        return KafkaBroker(folder, SETTINGS, KAFKA_JVM)
    return OttlaBroker(folder, SETTINGS)


def start_time_s(name, folder):
    """From starting the process on a new folder to the first acknowledged record."""
    broker = new_broker(name, folder)
    broker.prepare()  # Kafka's format step is not counted.
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 1024)
    builder.append(0, int(time.time() * 1000), None, b"first", [])
    partition = PartitionProduceData(index=0, records=bytes(builder.build()))
    topic = TopicProduceData(name="first", partition_data=[partition])
    request = ProduceRequest(acks=-1, timeout_ms=30_000, topic_data=[topic])

    started = time.perf_counter()
    with broker, Connection(broker.address) as connection:
        create_topic(broker, topic.name)
        [answer] = connection.call(request, version=11).responses[0].partition_responses
        seconds = time.perf_counter() - started
    if answer.error_code:
        raise RuntimeError(f"{name} refused the first record: {ErrorCode(answer.error_code).name}")
    shutil.rmtree(folder)
    return seconds


def run_workload(broker, client, workload, records):
    """Fills a topic, reads it and deletes it.

    Returns, for "produce" and "consume", the records per second and the broker's CPU seconds for
    each GB of record values.
    """
    topic = create_topic(broker, f"{workload.name}-{uuid.uuid4().hex[:8]}", workload.partitions)
    gigabytes = records * workload.record_bytes / 1e9

    def timed(action):
        cpu_before_s = _cpu_s(broker)
        records_per_s = action(broker, topic, workload, records)
        return records_per_s, (_cpu_s(broker) - cpu_before_s) / gigabytes

    produced = timed(client.produce)
    stored = sum(end_offsets(broker, topic, workload.partitions))
    if stored != records:
        raise RuntimeError(f"{records} records were sent to {topic}, but it holds {stored}.")
    consumed = timed(client.consume)
    _delete_topic(broker, topic)
    return {"produce": produced, "consume": consumed}


def peak_memory_bytes(broker):
    """The most resident memory that the broker's processes have held, as Linux recorded it."""
    statuses = [Path(f"/proc/{process.pid}/status").read_text() for process in _processes(broker)]
    return sum(int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024 for status in statuses)


def _processes(broker):
    process = psutil.Process(broker.pid)
    return [process, *process.children(recursive=True)]


def _cpu_s(broker):
    times = [process.cpu_times() for process in _processes(broker)]
    return sum(t.user + t.system + t.children_user + t.children_system for t in times)


def _delete_topic(broker, topic):
    with Connection(broker.address) as connection:
        request = DeleteTopicsRequest(topic_names=[topic], timeout_ms=30_000)
        [answer] = connection.call(request, version=5).responses
    if answer.error_code:
        raise RuntimeError(f"Could not delete {topic}: {ErrorCode(answer.error_code).name}")
    wait_until(lambda: not any(broker.data_dir.glob(f"{topic}-*")), f"{topic}'s files to go", 120)
