"""One row of the pages of differences."""

from collections.abc import Callable
from typing import NamedTuple


class Difference(NamedTuple):
    case: str
    ottla: str
    kafka: str
    why: str
    """Why ottla differs or, in `unseen`, why no client can tell."""
    covers: Callable | None = None
    """Whether a mismatch of the differential test is this difference."""
