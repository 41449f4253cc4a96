"""The partitions in which a share group is known to have a state.

It is not stored. Initializing leaves an existing state alone, so a new coordinator asks again.
"""

from collections.abc import Callable, Iterable

from ottla.broker.coordinators.groups.consumer.progress import Partition
from ottla.broker.coordinators.runtime.journal import Outcome
from ottla.protocol.errors import ErrorCode

Initialize = Callable[[str, Iterable[Partition], Outcome], None]
"""Gives a group a state in those partitions, and reports later."""


class Readiness:
    def __init__(self) -> None:
        self.ready: set[Partition] = set()
        self.is_asking = False
        self.error = ErrorCode.NONE
        """That of the last attempt."""
        self.has_news = False
        """Whether the next heartbeat has to look at the group's partitions again."""
        self._waiters: list[Outcome] = []

    def ask(self, group_id: str, wanted: Iterable[Partition], initialize: Initialize) -> None:
        """Has those that are not ready initialized, unless an earlier call is under way."""
        if self.is_asking:
            return
        missing = [partition for partition in wanted if partition not in self.ready]
        if not missing:
            self.error = ErrorCode.NONE
            return

        def on_done(error: ErrorCode) -> None:
            self.is_asking, self.error, self.has_news = False, error, True
            if not error:
                self.ready.update(missing)
            while self._waiters:
                self._waiters.pop()(error)

        self.is_asking = True
        initialize(group_id, missing, on_done)

    def forget(self, is_gone: Callable[[bytes], bool]) -> None:
        """Takes a test of a topic's id."""
        self.ready = {partition for partition in self.ready if not is_gone(partition[0])}

    def when_answered(self, outcome: Outcome) -> None:
        if self.is_asking:
            self._waiters.append(outcome)
        else:
            outcome(self.error)
