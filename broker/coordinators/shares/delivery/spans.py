"""The unfinished records of a share partition, as ranges of offsets that share one state."""

import heapq
import itertools
from bisect import bisect_left, bisect_right, insort
from dataclasses import dataclass
from operator import attrgetter

READY, WAITING, HELD, DYING = range(4)
"""A dying record is on its way to the dead-letter topic."""

_first, _end = attrgetter("first"), attrgetter("end")


@dataclass(slots=True, eq=False)
class Span:
    first: int
    end: int
    """Exclusive."""
    batch: range
    """The offsets that came into flight with these."""
    count: int = 0
    """Of deliveries."""
    state: int = READY
    due: float = 0
    """When a lock ends, in monotonic seconds, or a wait, in milliseconds on the wall clock."""
    holder: str = ""
    is_timed: bool = False
    """Its records' timestamps have been looked at."""


class Spans:
    """An offset that is in no span is finished, or has not come into flight yet."""

    def __init__(self) -> None:
        self.ordered: list[Span] = []
        self.ready: list[Span] = []
        """In order too."""
        self.held: dict[Span, None] = {}
        self.record_counts = [0, 0, 0, 0]
        """By state."""
        self.retrying_count = 0
        """The records that are to be delivered again."""
        self._waiting: list[tuple[float, int, Span]] = []
        self._serials = itertools.count()

    def append(self, span: Span) -> None:
        self.ordered.append(span)
        self._enter(span)

    def remove(self, span: Span) -> None:
        self._leave(span)
        del self.ordered[bisect_left(self.ordered, span.first, key=_first)]

    def change(self, span: Span, state: int, due: float = 0, holder: str = "") -> None:
        """Passing into HELD counts as a delivery."""
        self._leave(span)
        span.count += state == HELD and span.state != HELD
        span.state, span.due, span.holder = state, due, holder
        self._enter(span)

    def overlapping(self, first: int, end: int) -> list[Span]:
        low = bisect_right(self.ordered, first, key=_end)
        return self.ordered[low : bisect_left(self.ordered, end, low, key=_first)]

    def within(self, first: int, end: int) -> list[Span]:
        """Splits those that reach across either bound."""
        found = self.overlapping(first, end) if first < end else []
        if found and found[0].first < first:
            found[0] = self.split(found[0], first)
        if found and found[-1].end > end:
            self.split(found[-1], end)
        return found

    def split(self, span: Span, offset: int) -> Span:
        """Returns the new span, which begins at `offset`."""
        state = span.state
        rest = Span(
            offset, span.end, span.batch, span.count, state, span.due, span.holder, span.is_timed
        )
        span.end = offset
        insort(self.ordered, rest, key=_first)
        self._index(rest)
        return rest

    def join_earlier(self, span: Span) -> None:
        """Of a waiting span that has never been delivered, if its neighbour is just the same."""
        for earlier in self.overlapping(span.first - 1, span.first):
            if (earlier.state, earlier.due, earlier.count) == (WAITING, span.due, 0):
                self.remove(span)
                earlier.end = span.end
                self.record_counts[WAITING] += span.end - span.first

    def next_waiting(self) -> Span | None:
        """The one that is due first."""
        waiting = self._waiting
        while waiting:
            due, _, span = waiting[0]
            if span.state == WAITING and span.due == due:
                return span
            heapq.heappop(waiting)
        return None

    def _enter(self, span: Span) -> None:
        size = span.end - span.first
        self.record_counts[span.state] += size
        if span.count and span.state <= WAITING:
            self.retrying_count += size
        self._index(span)

    def _index(self, span: Span) -> None:
        if span.state == HELD:
            self.held[span] = None
        elif span.state == READY:
            insort(self.ready, span, key=_first)
        elif span.state == WAITING:
            if len(self._waiting) > 2 * len(self.ordered):
                self._waiting = [each for each in self._waiting if each[2].due == each[0]]
                heapq.heapify(self._waiting)
            heapq.heappush(self._waiting, (span.due, next(self._serials), span))

    def _leave(self, span: Span) -> None:
        size = span.end - span.first
        self.record_counts[span.state] -= size
        if span.count and span.state <= WAITING:
            self.retrying_count -= size
        if span.state == HELD:
            del self.held[span]
        elif span.state == READY:
            del self.ready[bisect_left(self.ready, span.first, key=_first)]
        span.due = -1  # Which makes its entry among the waiting void.
