"""Finds records for the message browser, a bounded stretch of each partition at a time."""

import heapq
import itertools
from collections import deque
from typing import Any

from ottla._client import reading
from ottla._client.client import Client, TopicPartition
from ottla._client.offsets import EARLIEST, LATEST, Offsets, Place, locate, offsets_at
from ottla.protocol.records.record import Record

_PAGE = 50
_SEARCHED_PER_PAGE = 50_000
_READ_PER_PAGE = 2_000
_BYTES_PER_PAGE = 32 << 20
_SHOWN_BYTES = 32 << 10
_SHOWN_BINARY_BYTES = 2 << 10
_SHOWN_HEADERS = 50


def older(
    client: Client, partitions: list[TopicPartition], text: str, before: Offsets | Place
) -> dict[str, Any]:
    """A page, newest first, and where to go on: back from `older`, and forward from `newer`."""
    starts = offsets_at(client, partitions, EARLIEST, partial=True)
    upper = locate(client, starts, before if isinstance(before, Place) else Place(), True)
    if not isinstance(before, Place):
        # Reading would wait for ever for offsets that the topic does not have, or has no longer.
        upper = {each: min(at, upper[each]) for each, at in before.items() if each in upper}
    step = _step(client, text, starts, upper)
    lower = {each: min(max(starts[each], at - step), at) for each, at in upper.items()}
    page, resume = _newest(client, lower, upper, text)
    return {
        "records": page,
        "searched": sum(upper[each] - at for each, at in resume.items()),
        "older": {each.partition: at for each, at in resume.items() if at > starts[each]},
        "newer": {each.partition: at for each, at in upper.items()},
        "unavailable": [each.partition for each in partitions if each not in starts],
    }


def newer(
    client: Client, partitions: list[TopicPartition], text: str, after: Offsets
) -> dict[str, Any]:
    """The newest of what has arrived since, and how many offsets that passes over."""
    ends = offsets_at(client, partitions, LATEST, committed=True, partial=True)
    seen = {each: min(after.get(each, end), end) for each, end in ends.items()}
    step = _step(client, text, seen, ends)
    lower = {each: max(seen[each], end - step) for each, end in ends.items()}
    page, resume = _newest(client, lower, ends, text)
    return {
        "records": page,
        "skipped": sum(at - seen[each] for each, at in resume.items()),
        "newer": {each.partition: at for each, at in (after | ends).items()},
    }


def _step(client: Client, text: str, floors: Offsets, ends: Offsets) -> int:
    """How many offsets to read of each partition. Fewer, if the newest records are large."""
    lasts = {each: end - 1 for each, end in ends.items() if end > floors[each]}
    sample = reading.first_few(lasts)
    chunks = reading.fetch(client, sample, False, partition_bytes=1).values() if sample else ()
    sizes = [h.size // max(h.record_count, 1) for chunk in chunks for _, h in chunk.batches]
    affordable = _BYTES_PER_PAGE // max([1, *sizes])
    share = min(_SEARCHED_PER_PAGE if text else _READ_PER_PAGE, affordable) // max(len(lasts), 1)
    return max(share if text else min(share, 4 * _PAGE), 1)


def _newest(
    client: Client, lower: Offsets, upper: Offsets, text: str
) -> tuple[list[dict[str, Any]], Offsets]:
    """Also returns the offsets below which the page leaves matches out."""
    needle, resume = text.casefold(), dict(lower)
    found = {each: deque[dict[str, Any]](maxlen=_PAGE + 1) for each in upper}
    for partition, records, _ in reading.read(client, lower, upper):
        matches = [each for each in records if _holds(each, needle)] if needle else records
        found[partition].extendleft(_shown(partition, each) for each in matches[-_PAGE - 1 :])
    merged = heapq.merge(*found.values(), key=lambda each: -each["timestamp"])
    page = list(itertools.islice(merged, _PAGE))
    for partition, matched in found.items():
        taken = sum(each["partition"] == partition.partition for each in page)
        if taken < len(matched):
            resume[partition] = matched[taken]["offset"] + 1
    return page, resume


def _holds(record: Record, needle: str) -> bool:
    parts = itertools.chain((record.value, record.key), *record.headers)
    return any(part and needle in part.decode(errors="replace").casefold() for part in parts)


def _shown(partition: TopicPartition, record: Record) -> dict[str, Any]:
    return {
        "partition": partition.partition,
        "offset": record.offset,
        "timestamp": record.timestamp,
        "key": _content(record.key),
        "value": _content(record.value),
        "headers": [[*map(_content, header)] for header in record.headers[:_SHOWN_HEADERS]],
        "header_count": len(record.headers),
    }


def _content(data: bytes | None) -> dict[str, Any] | None:
    if data is None:
        return None
    try:
        # Avro and the like often pass for UTF-8, but start with a zero.
        if "\0" not in (text := data.decode()):
            return {"size": len(data), "text": text[:_SHOWN_BYTES], "cut": len(text) > _SHOWN_BYTES}
    except UnicodeDecodeError:
        pass
    shown = data[:_SHOWN_BINARY_BYTES]
    return {"size": len(data), "hex": shown.hex(), "cut": len(shown) < len(data)}
