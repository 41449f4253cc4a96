"""What clients have used of their quotas.

Using an amount takes `amount / rate` seconds to pay off. A client may owe `burst_s` of that for
free, and has to wait for the rest. So one time says all there is to know about an allowance.
"""

from collections import OrderedDict

from ottla.broker.quotas.limits import Kind, Limit, Limits

MAX_ALLOWANCES = 20_000


class _Allowance:
    __slots__ = ("charged_at", "limit", "paid_off_at")

    def __init__(self, limit: Limit, now: float) -> None:
        self.limit = limit
        self.charged_at = self.paid_off_at = now


class Usage:
    def __init__(self, window_count: int, window_s: float) -> None:
        self._window_s = window_s
        self._burst_s = (window_count - 1) * window_s
        self._allowances: OrderedDict[object, _Allowance] = OrderedDict()
        """The one that was charged longest ago comes first."""

    def __len__(self) -> int:
        return len(self._allowances)

    def charge(self, limit: Limit, amount: float, now: float) -> None:
        key = limit.kind, limit.sharers
        allowance, owed_s = self._allowances.get(key), self._owed_s(limit, now)
        if allowance and now - allowance.charged_at > self._burst_s + self._window_s:
            # Kafka's windows have moved on by now. Whoever ran up the rest is still being held.
            owed_s = min(owed_s, self._burst_s)
        owed_s += amount / limit.rate
        if limit.kind is Kind.REQUEST:
            # Its waits are cut short, so the debt could otherwise grow for ever.
            owed_s = min(owed_s, 2 * (self._burst_s + self._window_s))
        if allowance is None:
            self._make_room(now)
            allowance = self._allowances[key] = _Allowance(limit, now)
        allowance.limit, allowance.paid_off_at = limit, now + owed_s
        allowance.charged_at = now
        self._allowances.move_to_end(key)

    def delay_s(self, limit: Limit, now: float) -> float:
        delay_s = max(self._owed_s(limit, now) - self._burst_s, 0)
        # One slow request must not cost a consumer its place in its group.
        return min(delay_s, self._window_s) if limit.kind is Kind.REQUEST else delay_s

    def portion(self, limit: Limit, now: float) -> float:
        """How much to hand out at once: what is left of the burst, or else one window's worth."""
        return limit.rate * max(self._burst_s - self._owed_s(limit, now), self._window_s)

    def forget_removed(self, limits: Limits) -> None:
        for key, allowance in list(self._allowances.items()):
            if allowance.limit.kind not in limits.by_entity.get(allowance.limit.source, ()):
                del self._allowances[key]

    def _owed_s(self, limit: Limit, now: float) -> float:
        allowance = self._allowances.get((limit.kind, limit.sharers))
        if allowance is None:
            return 0
        owed_s = max(allowance.paid_off_at - now, 0)
        if limit.rate > allowance.limit.rate:
            # A raised quota pays off sooner. A lowered one does not punish what was allowed.
            owed_s *= allowance.limit.rate / limit.rate
            allowance.limit, allowance.paid_off_at = limit, now + owed_s
        return owed_s

    def _make_room(self, now: float) -> None:
        allowances = self._allowances
        while allowances and (
            len(allowances) >= MAX_ALLOWANCES or next(iter(allowances.values())).paid_off_at <= now
        ):
            allowances.popitem(last=False)
