"""The arguments of the `kafka_faults` mark."""

import threading
from collections.abc import Iterable, Sequence

from ottla.testing._faults import require_known
from ottla.testing._journal import Request
from ottla.testing._sweep.cases import KINDS, Case, Kind, plan


class Options:
    def __init__(
        self,
        *,
        skip: Iterable[str] = (),
        client: str | None = None,
        limit: int = 40,
        timeout_s: float | None = None,
        fixture: str | None = None,
    ) -> None:
        self.skip = {skip} if isinstance(skip, str) else set(skip)
        for name in self.skip:
            require_known(name, [*KINDS, *Kind], "kind of fault or API")
        if not isinstance(limit, int) or limit < 1:
            raise ValueError(f"The limit is a number of faults, 1 or more, not {limit!r}.")
        if timeout_s is not None and not 0 < timeout_s <= threading.TIMEOUT_MAX:
            raise ValueError(f"timeout_s is a number of seconds above 0, not {timeout_s!r}.")
        self.client, self.limit, self.fixture = client, limit, fixture
        self._timeout_s = timeout_s

    def timeout_s(self, clean_s: float) -> float:
        """By default, longer than the session timeouts that a client may have to sit out."""
        return self._timeout_s or 120 + 10 * clean_s

    def cases(self, requests: Sequence[Request]) -> list[Case]:
        """Also those beyond the limit."""
        possible = plan([each for each in requests if self.client in (None, each.client)])
        return [case for case in possible if self.skip.isdisjoint((case.api, case.kind))]
