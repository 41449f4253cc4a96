"""What the record browser asks for: a page of a search, what is new since, and one record."""

from typing import Any

from ottla._client import reading
from ottla._client.client import Client, TopicPartition
from ottla._client.errors import NotFoundError
from ottla._client.offsets import EARLIEST, LATEST, offsets_at
from ottla._client.places import BEGINNING, END
from ottla.console.scanning import Page, find_page
from ottla.console.searches import Query, Ranges, Search, cursor, read_cursor
from ottla.protocol.records.record import Record

_PAGE = 50
_TAIL_PAGE = 500
# Far more than a page can list or a person read, so a tail that is further behind jumps ahead.
_MAX_TAIL_BACKLOG = 10_000
# For a partition that is away. Each request cuts a range to what the log has by then.
_PAST_ANY_END = 10**18 - 1
_UNAVAILABLE = "Its leader does not answer, or it has none."


def page(client: Client, search: Search, query: Query) -> dict[str, Any]:
    """`left` goes on with the search, `stuck` tries again where it failed, `seen` starts a tail."""
    available = search.ranges(client)
    ends = dict.fromkeys(search.partitions, _PAST_ANY_END)
    ends |= {each: offsets.stop for each, offsets in available.items()}
    asked = {each: range(end) for each, end in ends.items()}
    if "left" in query:
        if query.get("id", search.topic_id) != search.topic_id:
            raise NotFoundError(f"{search.topic} was deleted and made anew. Search again.")
        asked = read_cursor(search.topic, query["left"])
    ranges = {each: _overlap(available[each], asked[each]) for each in asked if each in available}
    found = find_page(client, search, ranges, _PAGE)
    left = {each: own for each, own in found.left.items() if each not in found.problems}
    return {
        "id": search.topic_id,
        "records": found.records,
        "searched": _count(ranges) - _count(found.left),
        "remaining": _count(left),
        "left": cursor(left),
        "stuck": cursor(
            {each: own for each, own in asked.items() if each not in ranges}
            | {each: own for each, own in found.left.items() if each in found.problems}
        ),
        "seen": cursor({each: range(end, end) for each, end in ends.items()}),
        "problems": _problems(list(asked), ranges, found),
    }


def tail(client: Client, search: Search, query: Query) -> dict[str, Any]:
    """What has arrived after `seen`, oldest first."""
    is_anew = query.get("id", search.topic_id) != search.topic_id
    seen = {} if is_anew else read_cursor(search.topic, query.get("seen", ""))
    # `seen` has where the end was when the tail began.
    ranges = (search._replace(start=BEGINNING) if search.start == END else search).ranges(client)
    for each, offsets in ranges.items():
        start = max(seen[each].stop, offsets.start) if each in seen else offsets.start
        ranges[each] = range(min(start, offsets.stop), offsets.stop)
    backlog = _count(ranges)
    if backlog > _MAX_TAIL_BACKLOG and not search.wanted:
        share = max(_TAIL_PAGE // sum(map(bool, ranges.values())), 1)
        ranges = {each: offsets[-share:] for each, offsets in ranges.items()}
    found = find_page(client, search._replace(is_backward=False), ranges, _TAIL_PAGE)
    for each, offsets in ranges.items():
        reached = found.left[each].start if each in found.left else offsets.stop
        seen[each] = range(reached, reached)
    return {
        "id": search.topic_id,
        "is_anew": is_anew,
        "records": found.records,
        "skipped": backlog - _count(ranges),
        "remaining": _count({p: own for p, own in found.left.items() if p not in found.problems}),
        "seen": cursor(seen),
        "problems": _problems(search.partitions, ranges, found),
    }


def record_at(client: Client, partition: TopicPartition, offset: int, committed: bool) -> Record:
    client.partitions(partition.topic, [partition.partition])
    start = offsets_at(client, [partition], EARLIEST)[partition]
    end = offsets_at(client, [partition], LATEST, committed=committed)[partition]
    if start <= offset < end:
        found = reading.read(client, {partition: offset}, {partition: offset + 1}, committed)
        for _, records, _ in found:
            if records:
                return records[0]
    raise NotFoundError(
        f"{partition} has no {'committed ' * committed}record at offset {offset}. "
        f"Its log starts at {start} and ends before {end}."
    )


def _overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def _count(ranges: Ranges) -> int:
    return sum(map(len, ranges.values()))


def _problems(partitions: list[TopicPartition], ranges: Ranges, found: Page) -> dict[int, str]:
    away = {each: _UNAVAILABLE for each in partitions if each not in ranges}
    return {each.partition: text for each, text in (away | found.problems).items()}
