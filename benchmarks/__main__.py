"""Runs the benchmark. The table goes to standard output, and progress to standard error."""

import argparse
import contextlib
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import (
    cli,
    compaction,
    console,
    failover,
    kit,
    measurements,
    pipeline,
    quotas,
    report,
)
from benchmarks.clients import CLIENTS
from benchmarks.report import Row
from benchmarks.workloads import (
    COMPACTED_RECORDS,
    FAILOVER_PARTITIONS,
    MAX_MEMORY_RATIO,
    MAX_PAUSE_AFTER_DEATH_S,
    MAX_PAUSE_AFTER_SHUTDOWN_S,
    MAX_START_TIME_RATIO,
    SUNK_RECORDS,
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
        for kind in sorted({(workload.brokers, workload.has_tls) for workload in workloads}):
            alike = [each for each in workloads if (each.brokers, each.has_tls) == kind]
            rows += measure_workloads(Path(folder), alike, options)
        if "start" in options.only:
            rows.append(measure_start(Path(folder), options))
        if "failover" in options.only:
            rows += measure_failover(Path(folder), options)
        if "quotas" in options.only:
            rows += measure_quotas(Path(folder), options)
        if "compaction" in options.only:
            records = COMPACTED_RECORDS // 20 if options.quick else COMPACTED_RECORDS
            rows += compaction.measure(
                Path(folder, "compaction"), records, rounds(options), progress
            )
        if "kit" in options.only:
            rows += kit.measure(Path(folder, "kit"), rounds(options), progress)
        if "cli" in options.only:
            rows += cli.measure(Path(folder, "cli"), rounds(options), progress)
        if "console" in options.only:
            rows += console.measure(
                Path(folder, "console"), options.records, rounds(options), progress
            )
        if "pipeline" in options.only:
            records = SUNK_RECORDS // 20 if options.quick else SUNK_RECORDS
            rows += pipeline.measure(Path(folder, "pipeline"), records, rounds(options), progress)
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
    names = [workload.name for workload in WORKLOADS]
    names += ["start", "failover", "quotas", "compaction", "kit", "cli", "console", "pipeline"]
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
        for action in ACTIONS:
            title = f"{action.capitalize()}: {workload.title}"
            speed[workload, action] = Row(title, "1,000 records/s", 0, min_ratio=workload.min_ratio)
            cpu[workload, action] = Row(title, "broker CPU s/GB")
    if workloads[0].has_tls:
        new_system, folder = measurements.new_tls_broker, folder / "tls"
        memory = Row("Peak resident memory with TLS", "MiB", 0)
    elif workloads[0].brokers == 1:
        new_system = measurements.new_broker
        memory = Row("Peak resident memory", "MiB", 0, max_ratio=MAX_MEMORY_RATIO)
    else:
        new_system, folder = measurements.new_cluster, folder / "three"
        memory = Row("Peak resident memory of three brokers", "MiB", 0)

    with contextlib.ExitStack() as stack:
        brokers = {n: stack.enter_context(new_system(n, folder / n)) for n in BROKERS}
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


def measure_failover(folder, options):
    rows = []
    partitions = FAILOVER_PARTITIONS // 10 if options.quick else FAILOVER_PARTITIONS
    for store in ("ZooKeeper", "embedded store"):
        title = f"Writes resume, {partitions:,} partitions, {store}"
        death = Row(f"{title}: after a session ends", "s", max_value=MAX_PAUSE_AFTER_DEATH_S)
        shutdown = Row(f"{title}: after SIGTERM", "s", max_value=MAX_PAUSE_AFTER_SHUTDOWN_S)
        with (
            failover.wide_cluster(folder / store[:3], store == "ZooKeeper", partitions) as cluster,
            showing_output_on_failure(cluster),
        ):
            for label, counts, _ in rounds(options):
                for row in (death, shutdown):
                    seconds = failover.pause_s(cluster, is_controlled=row is shutdown)
                    progress(f"{label}, {row.title}: {seconds:.2f} s")
                    if counts:
                        row.samples["ottla"].append(seconds)
        rows += [death, shutdown]
    return rows


def measure_quotas(folder, options):
    rows, workload = quotas.new_rows(), WORKLOADS[0]
    seconds = 2 if options.quick else quotas.MIN_THROTTLED_S
    with (
        measurements.new_broker("ottla", folder / "quotas") as broker,
        showing_output_on_failure(broker),
        contextlib.closing(CLIENTS[workload.client](folder)) as client,
    ):
        quotas.prepare(broker)
        records = records_for(workload, options)
        for index, (label, counts, _) in enumerate(rounds(options)):
            shares = quotas.shares(broker, client, workload, records, index % 2 == 0, seconds)
            for key, share in shares.items():
                progress(f"{label}, {rows[key].title}: {share:.1f}%")
                if counts:
                    rows[key].samples["ottla"].append(share)
    return list(rows.values())


@contextlib.contextmanager
def showing_output_on_failure(system):
    try:
        yield
    except Exception:
        for broker in measurements.brokers_of(system):
            progress(f"The last output of broker {broker.node_id}:\n{broker.output()[-3000:]}")
        raise


def progress(message):
    print(message, file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
