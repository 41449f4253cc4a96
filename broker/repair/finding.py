"""One thing that is wrong, and what would be done about it."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple


class Finding(NamedTuple):
    description: str
    """Whole sentences: what is wrong, and then what `action` would do."""
    action: Callable[[], Awaitable[None] | None]
    """It deletes no record, and can be run again if it was cut short."""

    async def fix(self) -> None:
        if (pending := self.action()) is not None:
            await pending
