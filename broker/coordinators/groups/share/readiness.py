"""The partitions in which a share group is known to have a state.

It is not stored. Initializing leaves an existing state alone, so a new coordinator asks again.
"""

from collections.abc import Callable, Collection, Iterable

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

    def ask(self, group_id: str, wanted: Collection[Partition], initialize: Initialize) -> None:
        """Forgets those that are not wanted, and has the missing ones initialized."""
        self.ready.intersection_update(wanted)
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

    def when_answered(self, outcome: Outcome) -> None:
        if self.is_asking:
            self._waiters.append(outcome)
        else:
            outcome(self.error)
