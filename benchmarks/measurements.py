"""Takes one measurement of one system: a broker, or a cluster of them."""

import re
import shutil
import time
import uuid
from pathlib import Path

import psutil
from kafka.record.default_records import DefaultRecordBatchBuilder

from compat_tests.harness.brokers import TEST_SETTINGS, KafkaBroker, OttlaBroker
from compat_tests.harness.cluster import Cluster, KafkaCluster, OttlaCluster
from compat_tests.harness.secured import SecuredBroker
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
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    # Remove a deleted topic's files soon, or the disk writes them out during the next run.
    "log.initial.task.delay.ms": 0,
    "log.segment.delete.delay.ms": 200,
}


def new_broker(name, folder, more_settings=None):
    settings = SETTINGS | (more_settings or {})
    return (
        KafkaBroker(folder, settings, KAFKA_JVM)
        if name == "kafka"
        else OttlaBroker(folder, settings)
    )


def new_tls_broker(name, folder):
    """The load goes to its TLS listener, and the set-up to its open one."""
    no_acls = {"authorizer.class.name": None, "super.users": None, "ssl.client.auth": "none"}
    secured = SecuredBroker(name == "kafka", folder, "SSL", (), SETTINGS | no_acls, KAFKA_JVM)
    secured.broker.tls_servers = secured.bootstrap_servers
    secured.broker.tls_settings = secured.security.client_settings("admin", "PLAIN", "java")
    return secured.broker


def new_cluster(name, folder):
    if name == "kafka":
        return KafkaCluster(folder, 3, SETTINGS, jvm_options=KAFKA_JVM)
    return OttlaCluster(folder, 3, settings=SETTINGS)


def one_record_batch():
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 1024)
    builder.append(0, int(time.time() * 1000), None, b"first", [])
    return bytes(builder.build())


def start_time_s(name, folder):
    """From starting the process on a new folder to the first acknowledged record."""
    broker = new_broker(name, folder)
    broker.prepare()  # Kafka's format step is not counted.
    partition = PartitionProduceData(index=0, records=one_record_batch())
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


def run_workload(system, client, workload, records):
    """Fills a topic, reads it and deletes it.

    Returns, for "produce" and "consume", the records per second and the brokers' CPU seconds for
    each GB of record values.
    """
    topic, is_cluster = f"{workload.name}-{uuid.uuid4().hex[:8]}", isinstance(system, Cluster)
    if is_cluster:
        system.create_topic(topic, workload.partitions, 3, {"min.insync.replicas": 2})
    else:
        create_topic(system, topic, workload.partitions)
    gigabytes = records * workload.record_bytes / 1e9

    def timed(action):
        cpu_before_s = _cpu_s(system)
        records_per_s = action(system, topic, workload, records)
        return records_per_s, (_cpu_s(system) - cpu_before_s) / gigabytes

    produced = timed(client.produce)
    if is_cluster:
        stored = sum(system.end_offsets(topic))
        if any(len(partition.isr_nodes) < 3 for partition in system.partitions(topic)):
            raise RuntimeError(f"A replica of {topic} fell out of sync, so less was copied.")
    else:
        stored = sum(end_offsets(system, topic, workload.partitions))
    # Each commit takes an offset too. The consumer still has to find exactly `records`.
    if stored < records or (stored > records and not workload.transaction_ms):
        raise RuntimeError(f"{records} records were sent to {topic}, but it holds {stored}.")
    consumed = timed(client.consume)
    delete_topic(brokers_of(system), topic)
    return {"produce": produced, "consume": consumed}


def brokers_of(system):
    return list(system.brokers.values()) if isinstance(system, Cluster) else [system]


def peak_memory_bytes(system):
    """The most resident memory that the brokers' processes have held, as Linux recorded it."""
    statuses = [Path(f"/proc/{broker.pid}/status").read_text() for broker in brokers_of(system)]
    return sum(int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024 for status in statuses)


def _cpu_s(system):
    times = [psutil.Process(broker.pid).cpu_times() for broker in brokers_of(system)]
    return sum(t.user + t.system for t in times)


def delete_topic(brokers, topic):
    with Connection(brokers[0].address) as connection:
        request = DeleteTopicsRequest(topic_names=[topic], timeout_ms=30_000)
        [answer] = connection.call(request, version=5).responses
    if answer.error_code:
        raise RuntimeError(f"Could not delete {topic}: {ErrorCode(answer.error_code).name}")
    wait_until(
        lambda: not any(any(broker.data_dir.glob(f"{topic}-*")) for broker in brokers),
        f"{topic}'s files to go",
        120,
    )
