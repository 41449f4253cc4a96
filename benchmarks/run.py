"""What every section is given: a folder, the sizes, and the order of its rounds."""

import random
import sys
from dataclasses import dataclass
from pathlib import Path

BROKERS = ("ottla", "kafka")


@dataclass
class Run:
    folder: Path
    round_count: int
    records: int
    is_quick: bool
    workloads: list
    order: random.Random

    def rounds(self, contenders=BROKERS, warms_up=True):
        """Yields each round's name, whether it counts, and the contenders in that round's order."""
        if warms_up and not self.is_quick:
            yield "warm-up", False, self.shuffled(contenders)
        for index in range(self.round_count):
            yield f"round {index + 1}", True, self.shuffled(contenders)

    def compare(self, rows, measure_once, contenders=BROKERS, warms_up=True):
        """`measure_once(contender)` returns a figure for each row."""
        for label, counts, order in self.rounds(contenders, warms_up):
            for name in order:
                for row, figure in zip(rows, measure_once(name), strict=True):
                    progress(f"{label}, {name}, {row.title}: {figure:,.3f} {row.unit}")
                    if counts:
                        row.samples[name].append(figure)
        return rows

    def shuffled(self, items):
        return self.order.sample(list(items), len(items))

    def scaled(self, size):
        return max(size // 20, 1) if self.is_quick else size


def progress(message):
    print(message, file=sys.stderr, flush=True)
