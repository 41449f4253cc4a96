"""Runs the benchmark. The table goes to standard output, and progress to standard error."""

import argparse
import contextlib
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import measurements, report
from benchmarks.clients import CLIENTS
from benchmarks.report import Row
from benchmarks.workloads import (
    MAX_MEMORY_RATIO,
    MAX_START_TIME_RATIO,
    MIN_THROUGHPUT_RATIO,
    WORKLOADS,
)

BROKERS = ("ottla", "kafka")
ACTIONS = ("produce", "consume")


def main():
    options = parse_options()
    if sys.platform != "linux":
        sys.exit("The benchmark reads peak memory from /proc, so it needs Linux.")
    workloads = [workload for workload in WORKLOADS if workload.name in options.only]
    load_before = os.getloadavg()[0]
    rows = []
    with tempfile.TemporaryDirectory(prefix="ottla-benchmark-") as folder:
        if workloads:
            rows += measure_workloads(Path(folder), workloads, options)
        if "start" in options.only:
            rows.append(measure_start(Path(folder), options))
    print(report.table(rows))
    print(f"\n- Figures are the median (lowest to highest) of {options.rounds} round(s).")
    for workload in workloads:
        count = records_for(workload, options)
        print(f"- {workload.title}: {count:,} records of {workload.record_bytes} bytes a round.")
    print(f"- Hardware: {report.hardware()}. Load average beforehand: {load_before:.1f}.")
    print(f"- Versions: {report.versions()}.")
    if options.quick:
        print("- This was a quick run without a warm-up. Do not quote its figures.")


def parse_options():
    def positive(text):
        if int(text) < 1:
            raise argparse.ArgumentTypeError("must be 1 or more")
        return int(text)

    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description="Measures ottla against Apache Kafka. Data goes under $TMPDIR.",
    )
    names = [workload.name for workload in WORKLOADS] + ["start"]
    parser.add_argument("--rounds", type=positive, help="measured rounds (default: 5)")
    parser.add_argument("--records", type=positive, help="records in a run (default: 5000000)")
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="what to measure")
    parser.add_argument("--quick", action="store_true", help="one small round, to see that it runs")
    options = parser.parse_args()
    options.rounds = options.rounds or (1 if options.quick else 5)
    options.records = options.records or (200_000 if options.quick else 5_000_000)
    return options


def rounds(options):
    """Yields each round's name, whether it counts, and the brokers in that round's order."""
    if not options.quick:
        yield "warm-up", False, BROKERS[::-1]
    for index in range(options.rounds):
        yield f"round {index + 1}", True, BROKERS[::-1] if index % 2 else BROKERS


def records_for(workload, options):
    return max(1, round(options.records * workload.share_of_records))


def measure_workloads(folder, workloads, options):
    speed, cpu = {}, {}
    for workload in workloads:
        target = MIN_THROUGHPUT_RATIO if workload.has_target else None
        for action in ACTIONS:
            title = f"{action.capitalize()}: {workload.title}"
            speed[workload, action] = Row(title, "1,000 records/s", 0, min_ratio=target)
            cpu[workload, action] = Row(title, "broker CPU s/GB")
    memory = Row("Peak resident memory", "MiB", 0, max_ratio=MAX_MEMORY_RATIO)

    with contextlib.ExitStack() as stack:
        brokers = {n: stack.enter_context(measurements.new_broker(n, folder / n)) for n in BROKERS}
        clients = {
            n: stack.enter_context(contextlib.closing(c(folder))) for n, c in CLIENTS.items()
        }
        for label, counts, order in rounds(options):
            for workload, name in [(workload, name) for workload in workloads for name in order]:
                with showing_output_on_failure(brokers[name]):
                    results = measurements.run_workload(
                        brokers[name],
                        clients[workload.client],
                        workload,
                        records_for(workload, options),
                    )
                for action, (records_per_s, cpu_s_per_gb) in results.items():
                    progress(f"{label}, {workload.name}, {name}: {action} {records_per_s:,.0f}/s")
                    if counts:
                        speed[workload, action].samples[name].append(records_per_s / 1000)
                        cpu[workload, action].samples[name].append(cpu_s_per_gb)
        for name, broker in brokers.items():
            memory.samples[name].append(measurements.peak_memory_bytes(broker) / 2**20)
    return [*speed.values(), *cpu.values(), memory]


def measure_start(folder, options):
    row = Row("Start to first acknowledged record", "s", max_ratio=MAX_START_TIME_RATIO)
    for label, counts, order in rounds(options):
        for name in order:
            seconds = measurements.start_time_s(name, folder / "start")
            progress(f"{label}, start, {name}: {seconds:.2f} s")
            if counts:
                row.samples[name].append(seconds)
    return row


@contextlib.contextmanager
def showing_output_on_failure(broker):
    try:
        yield
    except Exception:
        progress(f"The broker's last output:\n{broker.output()[-3000:]}")
        raise


def progress(message):
    print(message, file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
