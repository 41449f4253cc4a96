"""Runs the benchmark. The tables go to standard output, and progress to standard error."""

import argparse
import compileall
import os
import random
import sys
import tempfile
from pathlib import Path

import ottla
from benchmarks import (
    backlog,
    backup,
    checking,
    cli,
    compaction,
    console,
    failover,
    floor,
    kit,
    latency,
    pipeline,
    quotas,
    registry,
    report,
    scaling,
    shares,
    small_requests,
    start,
    syncing,
    throughput,
    topics,
    wide,
)
from benchmarks.run import Run
from benchmarks.workloads import WORKLOADS

SECTIONS = {
    "throughput": throughput.measure,
    "small-requests": small_requests.measure,
    "shares": shares.measure,
    "syncing": syncing.measure,
    "checking": checking.measure,
    "latency": latency.measure,
    "backlog": backlog.measure,
    "backup": backup.measure,
    "wide": wide.measure,
    "topics": topics.measure,
    "start": start.measure,
    "floor": floor.measure,
    "scaling": scaling.measure,
    "failover": failover.measure,
    "quotas": quotas.measure,
    "registry": registry.measure,
    "compaction": compaction.measure,
    "kit": kit.measure,
    "cli": cli.measure,
    "console": console.measure,
    "search": console.measure_search,
    "pipeline": pipeline.measure,
    "avro": pipeline.measure_avro,
}


def main():
    options = parse_options()
    if sys.platform != "linux":
        sys.exit("The benchmark reads memory and CPU time as Linux reports them.")
    # As pip does when it installs. Otherwise each start might compile the source again.
    for folder in Path(ottla.__file__).parent.iterdir():
        if folder.is_dir():
            compileall.compile_dir(folder, quiet=2)
    load_before, order = os.getloadavg()[0], random.Random(options.seed)
    workloads = [w for w in WORKLOADS if {"throughput", w.name} & set(options.only)]
    for name, measure in SECTIONS.items():
        if name in options.only or (name == "throughput" and workloads):
            with tempfile.TemporaryDirectory(prefix="ottla-benchmark-") as folder:
                sizes = options.rounds, options.records, options.quick
                rows = measure(Run(Path(folder), *sizes, workloads, order))
            print(f"## {name}\n\n{report.table(rows)}\n", flush=True)
            os.sync()
    print(f"- Figures are the median (lowest to highest) of {options.rounds} round(s).")
    print(f"- The order was shuffled with --seed {options.seed}.")
    print(f"- Hardware: {report.hardware()}. Load average beforehand: {load_before:.1f}.")
    print(f"- Versions: {report.versions()}.")
    if options.quick:
        print("- This was a quick run without a warm-up. Do not quote its figures.")


def parse_options():
    def positive(text):
        if int(text) < 1:
            raise argparse.ArgumentTypeError("must be 1 or more")
        return int(text)

    rows = [workload.name for workload in WORKLOADS]
    names = [*SECTIONS, *rows]
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description="Measures ottla against Apache Kafka. Up to 25 GB of data go under $TMPDIR.",
    )
    parser.add_argument("--rounds", type=positive, help="measured rounds (default: 5)")
    parser.add_argument(
        "--records", type=positive, help="100-byte records in a run (default: 4000000)"
    )
    parser.add_argument(
        "--only",
        nargs="+",
        choices=names,
        default=names,
        metavar="NAME",
        help=f"sections ({', '.join(SECTIONS)}), or single rows of throughput ({', '.join(rows)})",
    )
    parser.add_argument("--seed", type=int, default=random.randrange(1000), help="for the order")
    parser.add_argument("--quick", action="store_true", help="one small round, to see that it runs")
    options = parser.parse_args()
    options.rounds = options.rounds or (1 if options.quick else 5)
    options.records = options.records or (200_000 if options.quick else 4_000_000)
    return options


if __name__ == "__main__":
    main()
