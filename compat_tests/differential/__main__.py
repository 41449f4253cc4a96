"""A long run. It prints each kind of difference that the compatibility page does not list."""

import argparse
import itertools
import math
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from compat_tests.differences import explanation_of
from compat_tests.differential.episodes import SETTINGS, episodes
from compat_tests.differential.kinds import KINDS
from harness.brokers import KafkaBroker, OttlaBroker


def main():
    parser = argparse.ArgumentParser("python -m compat_tests.differential", description=__doc__)
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0, help="the first episode's")
    parser.add_argument("--trace", type=int, nargs="+", metavar="SEED", help="print these episodes")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after that long")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS), help="of episode")
    options = parser.parse_args()
    seeds = options.trace or itertools.count(options.seed)
    runs = ((KINDS[name], seed) for seed in seeds for name in options.kinds)
    deadline = time.monotonic() + options.seconds
    sent, known, unknown = Counter(), Counter(), defaultdict(list)
    with (
        tempfile.TemporaryDirectory(prefix="ottla-differential-") as folder,
        OttlaBroker(Path(folder, "ottla"), SETTINGS) as ottla,
        KafkaBroker(Path(folder, "kafka"), SETTINGS) as kafka,
    ):
        for episode in episodes([ottla, kafka], runs):
            sent.update((request.API_KEY, version) for request, version in episode.sent)
            if options.trace:
                print(*episode.transcript, sep="\n")
            for each in episode.mismatches:
                if difference := explanation_of(each):
                    known[difference.case] += 1
                else:
                    values = (each.ours, each.theirs) if each.path.endswith("code") else ()
                    unknown[each.api, each.path, *values].append(each)
            if sent.total() >= options.requests or time.monotonic() > deadline:
                break
        if "Traceback" in ottla.output():
            sys.exit(f"ottla had an internal error:\n{ottla.output()[-5000:]}")
    for kind, found in sorted(unknown.items(), key=repr):
        first = min(found, key=lambda each: len(repr(each.request)))
        print(f"{len(found)} x {kind}, as with seed {first.seed}, version {first.version}:")
        for label, value in [
            ("sent", first.request),
            ("ottla", first.ours),
            ("Kafka", first.theirs),
        ]:
            print(f"  {label}: {value!r}"[:900])
    print(
        f"{sent.total():,} requests, in {len(sent)} versions of {len({k for k, _ in sent})} APIs."
    )
    others = sum(map(len, unknown.values()))
    print(f"{known.total():,} differences of {len(known)} listed kinds, and {others:,} others.")
    sys.exit(bool(unknown))


if __name__ == "__main__":
    main()
