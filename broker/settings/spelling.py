"""Guesses at the setting that a mistyped name was meant to be."""

import re
from collections.abc import Iterable


def nearest(name: str, candidates: Iterable[str]) -> str | None:
    """A candidate with the same words, another unit, or at most two slips of the keyboard.

    Looser matching would "correct" real Kafka settings that ottla merely does not have.
    """
    words = re.split(r"[._-]+", name.lower())
    dotted = ".".join(words)
    limit = 2 if len(dotted) > 8 else 1
    best, fewest = None, limit + 1
    for candidate in candidates:
        if sorted(words) == sorted(candidate.split(".")):
            return candidate
        slips = _slips(dotted, candidate, limit)
        if words[-1] in ("seconds", "days") and candidate == ".".join([*words[:-1], "ms"]):
            slips = limit
        if slips < fewest:
            best, fewest = candidate, slips
    return best


def _slips(a: str, b: str, limit: int) -> int:
    """The edit distance, or any larger number once it is over `limit`."""
    if limit < 0 or abs(len(a) - len(b)) > limit:
        return limit + 1
    same = 0
    while same < min(len(a), len(b)) and a[same] == b[same]:
        same += 1
    a, b = a[same:], b[same:]
    if not a or not b:
        return len(a) + len(b)
    rests = ((a[1:], b[1:]), (a[1:], b), (a, b[1:]))
    return 1 + min(_slips(x, y, limit - 1) for x, y in rests)
