"""Turns samples into a Markdown table."""

import os
import platform
import re
import statistics
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import confluent_kafka
import psutil

import ottla
from benchmarks.run import BROKERS
from harness.jars import KAFKA_VERSION
from harness.processes import run

CLIENT_IS_THE_LIMIT = 0.7
"""From this share of the busy time on, no broker could be much faster."""

HEADINGS = {
    "kafka": "Apache Kafka",
    "checked": "Checked",
    "recent": "Just written",
    "loop": "The loop",
    "tenfold": "At ten times",
    "backup": "Backup",
    "without": "For comparison",
    "base": "At that size",
}


@dataclass
class Row:
    """One quantity, with the samples of two contenders and perhaps a bound."""

    title: str
    unit: str
    decimals: int = 2
    # Bounds on the first contender's median over the second's.
    min_ratio: float | None = None
    max_ratio: float | None = None
    # Bounds on the first's own median.
    min_value: float | None = None
    max_value: float | None = None
    contenders: tuple = BROKERS
    client_share: float | None = None
    samples: dict = field(default_factory=lambda: defaultdict(list))

    def cells(self):
        ours, theirs = (self.samples[name] for name in self.contenders)
        cells = [self.title, self.unit, self._figure(ours), self._figure(theirs)]
        value, ratio = statistics.median(ours), None
        if theirs and statistics.median(theirs):
            ratio = value / statistics.median(theirs)
        if self.min_value is not None or self.max_value is not None:
            unit = self.unit if self.unit == "x" else f" {self.unit.split()[0]}".replace(" %", "%")
            return [*cells, "", _verdict(value, self.min_value, self.max_value, unit)]
        if ratio is None:
            return [*cells, "", ""]
        shown = f"{ratio:.{3 if ratio < 0.2 else 2}f}x"
        if (self.client_share or 0) >= CLIENT_IS_THE_LIMIT:
            return [*cells, shown, "none: the client is the limit"]
        return [*cells, shown, _verdict(ratio, self.min_ratio, self.max_ratio, "x")]

    def _figure(self, samples):
        if not samples:
            return ""
        figures = statistics.median(samples), min(samples), max(samples)
        median, low, high = (f"{figure:,.{self.decimals}f}" for figure in figures)
        return f"{median} ({low} to {high})" if len(samples) > 1 else median


def _verdict(figure, lowest, highest, unit):
    if lowest is None and highest is None:
        return ""
    if highest is None:
        target, is_met = f"at least {lowest:g}", figure >= lowest
    elif lowest is None:
        target, is_met = f"at most {highest:g}", figure <= highest
    else:
        target, is_met = f"{lowest:g} to {highest:g}", lowest <= figure <= highest
    return f"{target}{unit}: {'met' if is_met else 'MISSED'}"


def table(rows):
    """Rows that compare something else start a table with their own headings."""
    return "\n\n".join(_table(list(run)) for _, run in groupby(rows, lambda row: row.contenders))


def _table(rows):
    contenders = [HEADINGS.get(name, name) for name in rows[0].contenders]
    lines = [["Measure", "Unit", *contenders, "Ratio", "Target"], *(row.cells() for row in rows)]
    if any(row.client_share is not None for row in rows):
        shares = ["" if row.client_share is None else f"{row.client_share:.0%}" for row in rows]
        for line, cell in zip(lines, ["Client's CPU share", *shares], strict=True):
            line.append(cell)
    lines.insert(1, ["---"] * len(lines[0]))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def hardware():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{len(os.sched_getaffinity(0))} CPUs ({model[1] if model else platform.machine()}), "
        f"shared by the brokers and the clients; "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB of memory; Linux {platform.release()}"
    )


def versions():
    java = run(["java", "--version"]).splitlines()[0]
    return (
        f"ottla {ottla.__version__} on {platform.python_implementation()} "
        f"{platform.python_version()}; Apache Kafka {KAFKA_VERSION} on {java} with a 1 GB heap; "
        f"confluent-kafka {confluent_kafka.__version__}"
    )
