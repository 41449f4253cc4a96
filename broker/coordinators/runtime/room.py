"""Keeps what a coordinator holds for its clients within a number of bytes.

Only growth is refused. The last of the memory is kept for small changes to what is small and
already there, so that ordinary clients carry on when others have taken the rest.
"""

import math
from collections.abc import Callable
from sys import getsizeof

import trio

from ottla.broker.platform.limits import over_limit, warn_of_limit
from ottla.broker.settings import LiveSettings
from ottla.protocol.schema import Struct

_LARGE_GROWTH_BYTES = 64 << 10
_LARGE_HOLDER_BYTES = 1 << 20
_RECOUNT_S = 0.25
_SHARE_FOR_NEW = 0.75
# A number in a list is a partition, which becomes a tuple in a set or two.
PARTITION_BYTES = 150
_ELEMENT_BYTES = 50


def weigh(value: object) -> int:
    """About how much memory it takes. Text that is not ASCII takes up to four bytes a letter."""
    if isinstance(value, str | bytes):
        return getsizeof(value)
    if isinstance(value, Struct):
        return getsizeof(value) + sum(weigh(getattr(value, row.name)) for row in value.FIELDS)
    if not (isinstance(value, list) and value):
        return 0
    if isinstance(value[0], int):
        return PARTITION_BYTES * len(value)
    return _ELEMENT_BYTES * len(value) + sum(map(weigh, value))


class Room:
    def __init__(self, settings: LiveSettings, setting_name: str, count: Callable[[], int]) -> None:
        self._settings, self._setting_name, self.count = settings, setting_name, count
        self._used, self._counted_at = 0, -math.inf

    def also_count(self, more: Callable[[], int]) -> None:
        """For another coordinator that is under the same limit."""
        others = self.count
        self.count = lambda: others() + more()

    def is_tight(self, what: str) -> bool:
        """For growth that is held back rather than refused. If so, it logs that."""
        if trio.current_time() >= self._counted_at + _RECOUNT_S:
            self._recount()
        most = self._settings.current.value_of(self._setting_name)
        if self._used <= most * _SHARE_FOR_NEW:
            return False
        warn_of_limit(what, f"{self._setting_name} is {most}")
        return True

    def _recount(self) -> None:
        self._used, self._counted_at = self.count(), trio.current_time()

    def take(self, what: str, size: int, held: int | None) -> None:
        """`held` is the size of what is to grow, or None if it is new. Raises KafkaError."""
        if size <= 0:
            return
        if trio.current_time() >= self._counted_at + _RECOUNT_S:
            self._recount()
        is_small = held is not None and held < _LARGE_HOLDER_BYTES
        share = 0.5 if size > _LARGE_GROWTH_BYTES else 1 if is_small else _SHARE_FOR_NEW
        most = self._settings.current.value_of(self._setting_name)
        if self._used + size > most * share:
            raise over_limit(f"{what} of {size} bytes", self._setting_name, most)
        self._used += size
