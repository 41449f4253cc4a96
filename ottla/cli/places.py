"""Places in a partition, as people write them."""

import argparse
import contextlib
import re
import time
from datetime import UTC, datetime, timedelta

from ottla._client.offsets import EARLIEST, LATEST, Place

PLACES = "beginning, end, an offset, a time such as 2026-01-31T12:00, or an age such as 15m"
BEGINNING, END = Place(EARLIEST), Place(LATEST)

_WORDS = {"beginning": BEGINNING, "earliest": BEGINNING, "end": END, "latest": END}
_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_EPOCH = datetime.fromtimestamp(0, UTC)
_MILLISECOND = timedelta(milliseconds=1)


def place(text: str) -> Place:
    """A time without a zone is in UTC."""
    text = text.strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if re.fullmatch("[0-9]{1,18}", text):
        return Place(offset=int(text))
    if age := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhd])", text):
        return Place(max(int((time.time() - float(age[1]) * _UNIT_S[age[2]]) * 1000), 0))
    try:
        return Place(max(parse_time(text), 0))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not {PLACES}") from None


def parse_time(text: str) -> int:
    moment = datetime.fromisoformat(text)
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _MILLISECOND


def format_time(timestamp_ms: int) -> str:
    """The number itself if it is no date."""
    with contextlib.suppress(OverflowError):
        if timestamp_ms >= 0:
            moment = _EPOCH + timestamp_ms * _MILLISECOND
            return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return str(timestamp_ms)
