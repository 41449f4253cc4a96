"""How often a table may be written anew for a wider schema.

It has five rewrites in hand, and earns one back each time that it doubles, and each day. So the
rewrites of one day together cost at most seven times the table, however its values drift.
"""

_IN_HAND = 5
_DAY_S = 24 * 3600


class Allowance:
    def __init__(self, stored: dict[str, int], rows: int, now_s: float) -> None:
        self._rows, self._now_s = max(rows, 1), int(now_s)
        self._books = stored or {"left": _IN_HAND, "rows": self._rows, "at_s": self._now_s}

    @property
    def left(self) -> int:
        return min(self._books["left"] + self._doublings + self._days, _IN_HAND)

    def spend(self) -> dict[str, int]:
        """Returns what to store."""
        return {
            "left": self.left - 1,
            "rows": self._books["rows"] << self._doublings,
            "at_s": self._books["at_s"] + self._days * _DAY_S,
        }

    @property
    def _doublings(self) -> int:
        return max((self._rows // self._books["rows"]).bit_length() - 1, 0)

    @property
    def _days(self) -> int:
        return max((self._now_s - self._books["at_s"]) // _DAY_S, 0)
