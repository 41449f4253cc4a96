"""The stored state of a share partition, and how a change is merged into it."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import NamedTuple

from ottla.protocol.errors import ErrorCode

# Kafka's numbers. That a record is acquired (1) is never stored.
AVAILABLE, ACKNOWLEDGED, ARCHIVING, ARCHIVED = 0, 2, 3, 4
NO_OFFSET = -1

_PROGRESS = {AVAILABLE: 0, ARCHIVING: 1, ARCHIVED: 2, ACKNOWLEDGED: 3}
_first_offset, _last_offset = itemgetter(0), itemgetter(1)


class ShareKey(NamedTuple):
    group_id: str
    topic_id: bytes
    partition: int


class StateRange(NamedTuple):
    first_offset: int
    last_offset: int
    """Inclusive."""
    state: int
    delivery_count: int
    not_before_ms: int = 0
    """On the wall clock: when a released range may be delivered again."""


Range = tuple[int, int, int, int, int]
"""A `StateRange`, or a plain tuple of the same, which is quicker to make."""


class ShareState(NamedTuple):
    error: ErrorCode
    state_epoch: int = -1
    start_offset: int = NO_OFFSET
    """All before it is done with. `NO_OFFSET` leaves the choice to `share.auto.offset.reset`."""
    ranges: Sequence[StateRange] = ()
    """In order, and disjoint. An offset that is in none has not been delivered."""


def merged(ranges: Sequence[Range], changes: Iterable[Range], start_offset: int) -> list[Range]:
    """Each offset from `start_offset` on gets the furthest state that either gives it."""
    result = list(ranges[bisect_left(ranges, start_offset, key=_last_offset) :])
    for change in changes:
        if change[1] >= start_offset:
            # With its neighbours, which it may join.
            low = bisect_left(result, change[0] - 1, key=_last_offset)
            high = bisect_right(result, change[1] + 1, key=_first_offset)
            result[low:high] = _overlay(result[low:high], change) if low < high else (change,)
    del result[: bisect_left(result, start_offset, key=_last_offset)]
    if result and result[0][0] < start_offset:
        result[0] = (start_offset, *result[0][1:])
    return result


def finished_count(ranges: Iterable[Range]) -> int:
    """As in Kafka, a record whose dead letter is yet to be written still counts as lag."""
    unfinished = AVAILABLE, ARCHIVING
    return sum(last - first + 1 for first, last, state, _, _ in ranges if state not in unfinished)


def _overlay(ranges: list[Range], change: Range) -> list[Range]:
    pieces: list[Range] = []

    def add(first: int, last: int, like: Range) -> None:
        if first <= last:
            if pieces and pieces[-1][1] == first - 1 and pieces[-1][2:] == like[2:]:
                first = pieces.pop()[0]
            pieces.append((first, last, like[2], like[3], like[4]))

    position, end = change[0], change[1]
    for old in ranges:
        add(old[0], min(old[1], change[0] - 1), old)
        add(position, min(old[0] - 1, end), change)
        add(max(old[0], change[0]), min(old[1], end), max(old, change, key=_progress))
        add(max(old[0], end + 1), old[1], old)
        position = old[1] + 1
    add(position, end, change)
    return pieces


def _progress(of: Range) -> tuple[int, int, int]:
    return _PROGRESS[of[2]], of[3], of[4]
