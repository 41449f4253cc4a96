"""The faults that a test has asked for. They are files, which all brokers of the cluster read."""

import difflib
import json
import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple, Self

from ottla.testing._aio import AsyncFault
from ottla.testing._errors import PATIENCE_S, wait_for

_RULES_FILE = "faults.json"


class Rule(NamedTuple):
    number: int
    api: str
    error_code: int
    delay_s: float
    drop: bool
    lose_reply: bool
    times: int | None
    topic: str | None
    client: str | None
    broker: int | None


class Rules:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self) -> list[Rule]:
        try:
            return [Rule(*row) for row in json.loads((self._folder / _RULES_FILE).read_bytes())]
        except FileNotFoundError:
            return []

    def write(self, rules: list[Rule]) -> None:
        draft = self._folder / f"{_RULES_FILE}.tmp"
        draft.write_text(json.dumps(rules))
        draft.replace(self._folder / _RULES_FILE)

    def claim(self, rule: Rule) -> bool:
        """Takes one of its turns. An append is atomic, so no two brokers get the same."""
        if self.is_spent(rule):
            return False
        with open(self._turns_path(rule), "ab", buffering=0) as turns:
            turns.write(b".")
            return rule.times is None or turns.tell() <= rule.times

    def is_spent(self, rule: Rule) -> bool:
        return self.hits(rule) == rule.times

    def hits(self, rule: Rule) -> int:
        try:
            count = os.stat(self._turns_path(rule)).st_size
        except FileNotFoundError:
            return 0
        return min(count, rule.times or count)

    def _turns_path(self, rule: Rule) -> Path:
        return self._folder / f"fault-{rule.number}"


class Fault:
    """What `Cluster.inject` returns. As a context manager, it is removed at the end."""

    def __init__(self, rules: Rules, rule: Rule) -> None:
        self._rules = rules
        self._rule = rule

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    @property
    def aio(self) -> AsyncFault:
        """Has `wait`, to be awaited."""
        return AsyncFault(self)

    @property
    def hits(self) -> int:
        """How many requests it has struck."""
        return self._rules.hits(self._rule)

    def wait(self, timeout_s: float = PATIENCE_S) -> None:
        """Waits until it has struck `times` requests, or one if it has no limit."""
        wanted = self._rule.times or 1
        wait_for(
            lambda: self.hits >= wanted or None,
            lambda: f"{wanted} {self._rule.api} request(s) to be struck; {self.hits} were",
            timeout_s,
        )

    def remove(self) -> None:
        self._rules.write([rule for rule in self._rules.read() if rule != self._rule])


def require_known(name: str, known: Collection[str], what: str) -> None:
    if name not in known:
        by_case = {each.lower(): each for each in known}
        similar = difflib.get_close_matches(str(name).lower(), by_case, 1)
        hint = f" Did you mean {by_case[similar[0]]}?" if similar else ""
        raise ValueError(f"There is no {what} {name!r}.{hint}")
