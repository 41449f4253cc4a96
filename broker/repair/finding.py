"""One thing that is wrong, and what would be done about it."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

_MOST_NAMES = 20


class Finding(NamedTuple):
    description: str
    """Whole sentences: what is wrong, and then what `action` would do."""
    action: Callable[[], Awaitable[None] | None]
    """It deletes no record, and can be run again if it was cut short."""

    async def fix(self) -> None:
        if (pending := self.action()) is not None:
            await pending


def listed(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {rest} more" if rest > 0 else "")
