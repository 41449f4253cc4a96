"""Draws the ratios to Apache Kafka that a page's tables hold, so that the two cannot disagree.

python -m benchmarks.chart docs/performance.md docs/performance.svg
"""

import math
import re
import sys
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import escape

_TARGET = re.compile(r"at (least|most) ([\d.]+)x: (met|MISSED)")
_LABEL_WIDTH, _DOUBLING, _ROW, _TOP = 520, 58, 17, 64
_LEAST, _MOST = -1, 6  # As powers of two.
_COLOURS = {True: "#2a7ab0", False: "#d1603d"}


class Bar(NamedTuple):
    label: str
    advantage: float
    """Above 1 where ottla is the better."""
    target: float
    is_met: bool


def bars(page):
    is_beside_kafka = False
    for line in page.splitlines():
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        if cells[0] == "Measure":
            is_beside_kafka = "Apache Kafka" in cells
        elif is_beside_kafka and len(cells) > 5 and (target := _TARGET.fullmatch(cells[5])):
            if not cells[4]:  # The bound is on ottla's own figure.
                continue
            power = 1 if target[1] == "least" else -1
            ratio, label = float(cells[4].removesuffix("x")), cells[0].replace("`", "")
            label += ", CPU" * ("CPU" in cells[1])
            yield Bar(label, ratio**power, float(target[2]) ** power, target[3] == "met")


def draw(page):
    found = list(bars(page))
    width, bottom = round(_x(2**_MOST)) + 50, _TOP + _ROW * len(found)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 10}" '
        'font-family="sans-serif" font-size="11">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        _text(10, 20, "How many times better ottla is than Apache Kafka", 'font-size="15"'),
        _text(10, 37, "A black mark is the target. Blue meets it, and orange misses it."),
    ]
    for power in range(_LEAST, _MOST + 1):
        x, colour = _x(2**power), "#ddd" if power else "#555"
        parts.append(f'<path d="M{x:.0f} {_TOP - 4}V{bottom}" stroke="{colour}"/>')
        parts.append(_text(x, _TOP - 9, f"{2**power:g}x", 'text-anchor="middle"'))
    for number, bar in enumerate(found):
        y, (left, right) = _TOP + _ROW * number, sorted([_x(1), _x(bar.advantage)])
        parts += [
            _text(_LABEL_WIDTH - 8, y + 11, bar.label, 'text-anchor="end"'),
            f'<rect x="{left:.0f}" y="{y + 2}" width="{max(right - left, 2):.0f}" height="11" '
            f'fill="{_COLOURS[bar.is_met]}"/>',
            f'<path d="M{_x(bar.target):.0f} {y}v15" stroke="#000" stroke-width="2"/>',
            _text(max(right, _x(bar.target)) + 6, y + 11, f"{bar.advantage:.3g}x"),
        ]
    return "\n".join([*parts, "</svg>", ""])


def _x(advantage):
    return _LABEL_WIDTH + _DOUBLING * (min(max(math.log2(advantage), _LEAST), _MOST) - _LEAST)


def _text(x, y, words, more=""):
    return f'<text x="{x:.0f}" y="{y}" {more}>{escape(words)}</text>'


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    Path(sys.argv[2]).write_text(draw(Path(sys.argv[1]).read_text()))
