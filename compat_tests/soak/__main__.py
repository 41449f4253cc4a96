"""`make soak`: runs for some minutes, and leaves the history, the timeline and the logs."""

import argparse
import functools
import itertools
import random
import signal
import statistics
import sys
from collections import Counter
from pathlib import Path

from compat_tests.soak import timeline
from compat_tests.soak.disks import SizeLimit, Tmpfs
from compat_tests.soak.soak import SURVIVOR, Soak, random_rounds, survivor_memory
from harness.histories import history as events


def main():
    parser = argparse.ArgumentParser(prog="make soak", description=__doc__)
    add = parser.add_argument
    add("--minutes", type=float, default=30)
    add("--seed", type=int, default=random.randrange(10**6), help="chooses the faults")
    add("--rate", type=float, default=20, help="the first writer's records a second")
    add("--tmpfs", action="store_true", help="give each broker a disk of its own; needs root")
    add("--to", type=Path, help="a new folder (default: build/soak/SEED)")
    options = parser.parse_args()
    folder = options.to or Path("build", "soak", str(options.seed))
    if folder.exists():
        parser.error(f"{folder} exists. Remove it, or pass another --to.")
    folder.mkdir(parents=True)
    print(f"Soaking with seed {options.seed}, in {folder}.", flush=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the disks are unmounted.

    megabytes = int(32 + options.minutes * options.rate / 10)
    new_disk = functools.partial(Tmpfs, megabytes=megabytes) if options.tmpfs else SizeLimit
    soak = Soak(folder.absolute(), options.seed, options.rate, new_disk)
    rounds = itertools.takewhile(
        lambda _: soak.history.now() < options.minutes * 60, random_rounds(options.seed)
    )
    try:
        violations = soak.run(rounds)
    finally:
        soak.history.write(folder / "history.jsonl")
        line = "{0.began:7.1f} to {0.ended:7.1f} s  broker {0.node_id}  {0.kind}\n"
        (folder / "faults.txt").write_text("".join(map(line.format, soak.faults)))
        if soak.history.events:
            picture = timeline.draw(soak.history, soak.faults, soak.memory)
            (folder / "timeline.svg").write_text(picture)
    summarise(soak)
    print(*violations[:50], f"{len(violations)} violations.", sep="\n")
    return bool(violations)


def summarise(soak):
    def counts(names):
        return ", ".join(f"{count} {name}" for name, count in Counter(names).most_common())

    history = soak.history
    print(f"Ran for {history.events[-1][0] / 60:.1f} minutes.")
    print(f"Faults: {counts(fault.kind for fault in soak.faults)}.")
    print(f"ZooKeeper's replies to {soak.lost_reply_count} writes were lost.")
    print(f"Events: {counts(type(event).__name__ for _, event in history.events)}.")
    print(f"Workers of the share group were killed {soak.killed_worker_count} times.")
    if causes := counts(event.cause for event in history.of(events.Renumbered)):
        print(f"librdkafka renumbered its records after {causes}.")
    begun = {write.transaction for write in history.of(events.Sent)} - {None}
    print(f"Transactions: {len(history.of(events.Committed))} of {len(begun)} committed.")
    for name, timings in timeline.latencies(history).items():
        seconds = [each for _, each in timings]
        median_ms = statistics.median(seconds) * 1000
        print(f"A {name} took {median_ms:.0f} ms at the median, and at most {max(seconds):.1f} s.")
    quarters = ", ".join(f"{size:.1f}" for size in survivor_memory(soak.memory))
    print(f"Broker {SURVIVOR}, never restarted, held {quarters} MiB in the four quarters.")


if __name__ == "__main__":
    sys.exit(main())
