"""Reading a backlog that is not in the page cache, while a producer writes to another topic."""

import contextlib
import os

from benchmarks import systems
from benchmarks.latency import Pacer
from benchmarks.prebuilt import Prebuilt
from benchmarks.report import Row
from benchmarks.workloads import Workload

BACKLOG_BYTES = 10_000_000_000
MIN_READ_RATIO = 1.0
MAX_LATENCY_RATIO = 1.0

_WORKLOAD = Workload("backlog", "", "prebuilt", record_bytes=1000)


def measure(run):
    def measure_once(name):
        broker = brokers[name]
        _evict(broker)
        cpu_s = systems.cpu_s(broker)
        _, p99_ms, records_per_s = pacer.time_during(
            broker,
            lambda: Prebuilt().consume(broker, "backlog", _WORKLOAD, records),
            "acknowledged",
        )
        cpu_s = systems.cpu_s(broker) - cpu_s
        return records_per_s * _WORKLOAD.record_bytes / 1e6, p99_ms, cpu_s / size * 1e9

    size = run.scaled(BACKLOG_BYTES)
    records, title = size // _WORKLOAD.record_bytes, f"Cold backlog of {size / 1e9:g} GB"
    rows = [
        Row(f"{title}: reading", "MB/s", 0, min_ratio=MIN_READ_RATIO),
        Row(f"{title}: the producer's p99 meanwhile", "ms", max_ratio=MAX_LATENCY_RATIO),
        Row(f"{title}: reading and producing", "broker CPU s/GB"),
    ]
    with contextlib.ExitStack() as stack:
        pacer = stack.enter_context(Pacer())
        brokers = systems.start_both(stack, systems.new_broker, run.folder)
        for broker in brokers.values():
            systems.create_topic(broker, "backlog", _WORKLOAD.partitions)
            Prebuilt().produce(broker, "backlog", _WORKLOAD, records)
            _evict(broker)
        pacer.warm_up(run, brokers, "acknowledged")
        for broker in brokers.values():
            Prebuilt().consume(broker, "backlog", _WORKLOAD, records // 5)
        return run.compare(rows, measure_once, warms_up=False)


def _evict(broker):
    os.sync()  # Only clean pages can be dropped.
    for path in broker.data_dir.glob("backlog-*/*.log"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
