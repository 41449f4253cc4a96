"""Places in a partition, and times, as people write them."""

import contextlib
import re
import time
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from ottla.protocol.records.batch import NO_TIMESTAMP

EARLIEST, LATEST = -2, -1
PLACES = "beginning, end, an offset, a time such as 2026-01-31T12:00, or an age such as 15m"


class Place(NamedTuple):
    """A place in any partition: a time, or else an offset, EARLIEST or LATEST."""

    offset: int = LATEST
    time_ms: int | None = None


BEGINNING, END = Place(EARLIEST), Place(LATEST)

_WORDS = {"beginning": BEGINNING, "earliest": BEGINNING, "end": END, "latest": END}
_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_EPOCH = datetime.fromtimestamp(0, UTC)
_MILLISECOND = timedelta(milliseconds=1)


def parse_place(text: str) -> Place:
    """A time without a zone is in UTC. Raises ValueError."""
    text = text.strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if re.fullmatch("[0-9]{1,18}", text):
        return Place(int(text))
    if age := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhd])", text):
        return Place(time_ms=int((time.time() - float(age[1]) * _UNIT_S[age[2]]) * 1000))
    try:
        return Place(time_ms=parse_time(text))
    except ValueError:
        raise ValueError(f"{text!r} is not {PLACES}") from None


def is_reversed(start: Place, until: Place) -> bool:
    if start.time_ms is not None and until.time_ms is not None:
        return start.time_ms > until.time_ms
    return start.offset > until.offset >= 0


def reads_as_time(offset: int) -> bool:
    """Like 20260131, or like the seconds or milliseconds from 1970 to this century."""
    return bool(re.fullmatch("20[0-9]{2}[01][0-9][0-3][0-9]|[1-3][0-9]{9}([0-9]{3})?", str(offset)))


def parse_time(text: str) -> int:
    moment = datetime.fromisoformat(text)
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _MILLISECOND


def format_time(timestamp_ms: int) -> str:
    """The number itself if it is no date."""
    with contextlib.suppress(OverflowError):
        if timestamp_ms != NO_TIMESTAMP:
            moment = _EPOCH + timestamp_ms * _MILLISECOND
            return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return str(timestamp_ms)
