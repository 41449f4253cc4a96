"""The arguments of the `kafka_faults` mark."""

import threading
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

from ottla.testing._faults import require_known
from ottla.testing._journal import Request
from ottla.testing._sweep.cases import KINDS, Case, Kind, plan


class Options(NamedTuple):
    skip: Collection[str] = ()
    client: str | None = None
    limit: int = 40
    timeout_s: float | None = None
    fixture: str | None = None

    @classmethod
    def of_mark(cls, arguments: Sequence[object], keywords: Mapping[str, Any]) -> Self:
        if arguments:
            raise ValueError(f"Its arguments go by name: {', '.join(cls._fields)}.")
        for name in keywords:
            require_known(name, cls._fields, "argument")
        given = cls(**keywords)
        skip = [given.skip] if isinstance(given.skip, str) else list(given.skip)
        for name in skip:
            require_known(name, [*KINDS, *Kind], "kind of fault or API")
        if not isinstance(given.limit, int) or given.limit < 1:
            raise ValueError(f"The limit is a number of faults, 1 or more, not {given.limit!r}.")
        if given.timeout_s is not None and not 0 < given.timeout_s <= threading.TIMEOUT_MAX:
            raise ValueError(f"timeout_s is a number of seconds above 0, not {given.timeout_s}.")
        return given._replace(skip=skip)

    def time_limit_s(self, clean_s: float) -> float:
        """By default, longer than the session timeouts that a client may have to sit out."""
        return self.timeout_s or 120 + 10 * clean_s

    def cases(self, requests: Sequence[Request]) -> list[Case]:
        """Also those beyond the limit."""
        possible = plan([each for each in requests if self.client in (None, each.client)])
        return [case for case in possible if not {case.api, case.kind}.intersection(self.skip)]
