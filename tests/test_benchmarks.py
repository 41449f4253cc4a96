"""The benchmark's arithmetic and chart, and that it runs."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import chart, report
from benchmarks.report import Row

ROOT = Path(__file__).parents[1]


def row(ours, theirs, **bound):
    return Row("Work", "s", samples={"ottla": ours, "kafka": theirs}, **bound)


@pytest.mark.parametrize(
    ("bound", "ratio", "verdict"),
    [
        ({"min_ratio": 0.5}, "0.50x", "at least 0.5x: met"),
        ({"min_ratio": 0.6}, "0.50x", "at least 0.6x: MISSED"),
        ({"max_ratio": 0.4}, "0.50x", "at most 0.4x: MISSED"),
        ({"min_ratio": 0.6, "client_share": 0.8}, "0.50x", "none: the client is the limit"),
        ({"max_value": 1}, "", "at most 1 s: MISSED"),
        ({"min_value": 1, "max_value": 3}, "", "1 to 3 s: met"),
    ],
)
def test_a_row_compares_medians(bound, ratio, verdict):
    cells = row([9, 1, 2], [4, 4, 5], **bound).cells()
    assert cells[2:] == ["2.00 (1.00 to 9.00)", "4.00 (4.00 to 5.00)", ratio, verdict]


def test_a_row_stands_under_the_names_of_what_it_compares():
    other = Row("Other", "s", contenders=("ottla", "loop"), samples={"ottla": [1], "loop": [2]})
    first, second = report.table([row([1], [4]), other]).split("\n\n")
    assert "| ottla | Apache Kafka |" in first
    assert "| ottla | The loop |" in second
    assert "| Other |" in second


def test_the_chart_draws_less_time_and_more_speed_on_the_same_side():
    page = report.table([row([1], [4], max_ratio=0.5), row([1], [4], min_ratio=1), row([1], [4])])
    assert list(chart.bars(page)) == [("Work", 4, 2, True), ("Work", 0.25, 1, False)]


def test_the_chart_shows_the_figures_of_its_page():
    drawn = chart.draw((ROOT / "docs/performance.md").read_text())
    assert drawn == (ROOT / "docs/performance.svg").read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="It reads Linux's CPU clocks.")
@pytest.mark.java
def test_a_section_runs():
    command = [sys.executable, "-m", "benchmarks", "--quick", "--only", "floor"]
    output = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "| A GB in and out | CPU s |" in output
