"""Turns samples into a Markdown table."""

import os
import platform
import re
import statistics
from dataclasses import dataclass, field
from pathlib import Path

import confluent_kafka
import psutil

import ottla
from compat_tests.harness.jars import KAFKA_VERSION
from compat_tests.harness.processes import run


@dataclass
class Row:
    """One quantity, with each broker's samples and perhaps a bound on ottla's over Kafka's."""

    title: str
    unit: str
    decimals: int = 2
    min_ratio: float | None = None
    max_ratio: float | None = None
    # Bounds on ottla's own figure.
    min_value: float | None = None
    max_value: float | None = None
    samples: dict = field(default_factory=lambda: {"ottla": [], "kafka": []})

    def cells(self):
        if self.min_value is not None or self.max_value is not None:
            median = statistics.median(self.samples["ottla"])
            is_met = (self.min_value or 0) <= median <= (self.max_value or median)
            bound = f"at most {self.max_value}" if self.max_value else f"at least {self.min_value}"
            unit = self.unit if self.unit == "x" else f" {self.unit}"
            verdict = f"{bound}{unit}: {'met' if is_met else 'MISSED'}"
            theirs = self._figure("kafka") if self.samples["kafka"] else ""
            return [self.title, self.unit, self._figure("ottla"), theirs, "", verdict]
        ours, theirs = (statistics.median(self.samples[name]) for name in ("ottla", "kafka"))
        # A tiny run can take less CPU time than one tick of the clock that counts it.
        ratio = ours / theirs if theirs else None
        figures = [self._figure("ottla"), self._figure("kafka")]
        shown_ratio = "n/a" if ratio is None else f"{ratio:.2f}x"
        return [self.title, self.unit, *figures, shown_ratio, self._verdict(ratio)]

    def _figure(self, name):
        samples = self.samples[name]
        figures = statistics.median(samples), min(samples), max(samples)
        median, low, high = (f"{figure:,.{self.decimals}f}" for figure in figures)
        return f"{median} ({low} to {high})" if len(samples) > 1 else median

    def _verdict(self, ratio):
        if self.min_ratio is not None:
            return f"at least {self.min_ratio}x: {'met' if ratio >= self.min_ratio else 'MISSED'}"
        if self.max_ratio is not None:
            return f"at most {self.max_ratio}x: {'met' if ratio <= self.max_ratio else 'MISSED'}"
        return ""


def table(rows):
    lines = [["Measure", "Unit", "ottla", "Apache Kafka", "ottla / Kafka", "Target"]]
    lines += [row.cells() for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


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
