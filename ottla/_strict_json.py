"""Hooks for Python's JSON decoder, which by itself takes NaN, and a field that is given twice."""

import json
from collections import Counter
from typing import Any

_SHOWN_CHARACTERS = 60


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        shown = name if len(name) <= _SHOWN_CHARACTERS else f"{name[:_SHOWN_CHARACTERS]}..."
        raise ValueError(f"it has the field {json.dumps(shown)} twice")
    return members


def refuse_constant(name: str) -> None:
    raise ValueError(f"JSON has no {name}")
