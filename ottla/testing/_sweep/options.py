"""The arguments of the `kafka_faults` mark."""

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
        fixture: str | None = None,
    ) -> None:
        self.skip = {skip} if isinstance(skip, str) else set(skip)
        for name in self.skip:
            require_known(name, [*KINDS, *Kind], "kind of fault or API")
        if not isinstance(limit, int) or limit < 1:
            raise ValueError(f"The limit is a number of faults, 1 or more, not {limit!r}.")
        self.client, self.limit, self.fixture = client, limit, fixture

    def cases(self, requests: Sequence[Request]) -> list[Case]:
        """Also those beyond the limit."""
        possible = plan([each for each in requests if self.client in (None, each.client)])
        return [case for case in possible if self.skip.isdisjoint((case.api, case.kind))]
