"""What a fault did to the records, found by comparing a run's topics with the clean run's."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ottla.testing._cluster import Cluster
from ottla.testing._errors import ClusterError
from ottla.testing._journal import Request
from ottla.testing._records import Record
from ottla.testing._sweep.cases import COMMITS, FETCHES, Case

Topics = dict[str, list[Record] | None]
"""None for one that could not be read."""

_READ_S = 10


class Difference(NamedTuple):
    topic: str
    faulty_count: int
    clean_count: int
    lost: list[Record]
    """Empty also where values differ from run to run, so that none can be named."""
    doubled: list[Record]
    is_reordered: bool

    @property
    def has_loss(self) -> bool:
        return bool(self.lost) or self.faulty_count - len(self.doubled) < self.clean_count


class Incident(NamedTuple):
    """A run in which the fault struck."""

    case: Case
    requests: list[Request]
    struck: int
    """The index of that request."""
    is_unreplicated: bool
    """It was a write that counted as done, and that died with its leader."""
    changes: Sequence[Difference] = ()
    covered: Topics | None = None
    """The records that it was to commit."""
    reused_topics: Sequence[str] = ()
    """Those that an earlier run used too, on the same cluster."""

    @property
    def request(self) -> Request:
        return self.requests[self.struck]

    @property
    def has_loss(self) -> bool:
        return any(change.has_loss for change in self.changes)

    @property
    def has_doubles(self) -> bool:
        return any(change.doubled for change in self.changes)


def topics_used(requests: Iterable[Request]) -> set[str]:
    return {name for each in requests if each.api in ("Produce", *FETCHES) for name in each.topics}


def added(records: list[Record] | None, before: list[Record] | None) -> list[Record] | None:
    if records is None or before is None:
        return None
    old = {(each.partition, each.offset) for each in before}
    return [each for each in records if (each.partition, each.offset) not in old]


def written_last(
    records: list[Record] | None, topic: str, requests: Iterable[Request]
) -> list[Record] | None:
    """Of each partition, as many of the last records as these requests sent to it."""
    if records is None:
        return None
    left = Counter[int | None]()
    for request in (each for each in requests if each.api == "Produce"):
        for name, data in zip(request.topics, request.fields["topic_data"], strict=False):
            for each in data["partition_data"] if name == topic else ():
                left[each["index"]] += sum(batch["record_count"] for batch in each["records"])
    kept = []
    for record in reversed(records):
        left[record.partition] -= 1
        if left[record.partition] >= 0:
            kept.append(record)
    return kept[::-1]


def written_topics(cluster: Cluster, requests: Iterable[Request]) -> Topics:
    """In the order of their first writes."""
    names = (name for each in requests if each.api == "Produce" for name in each.topics)
    return {name: read(cluster, name) for name in dict.fromkeys(names)}


def read(cluster: Cluster, topic: str) -> list[Record] | None:
    with contextlib.suppress(ClusterError, TimeoutError):  # The test may have left brokers down.
        return cluster.wait_for_records(topic, 0, _READ_S)
    return None


def differences(clean: Topics, faulty: Topics) -> list[Difference]:
    pairs = [(name, name) for name in clean if name in faulty]
    # Names that are new in each run are matched by their order.
    old, new = [n for n in clean if n not in faulty], [n for n in faulty if n not in clean]
    if len(old) == len(new):
        pairs += zip(old, new, strict=True)
    elif not new:
        pairs += [(name, name) for name in old]
    found = (
        _compare(name, before, after)
        for clean_name, name in pairs
        if (before := clean[clean_name]) is not None and (after := faulty.get(name, [])) is not None
    )
    return [each for each in found if each.has_loss or each.doubled or each.is_reordered]


def _compare(topic: str, clean: list[Record], faulty: list[Record]) -> Difference:
    before, after = Counter(map(_content, clean)), Counter(map(_content, faulty))
    is_repeatable = after.keys() <= before.keys()
    lost = _beyond(clean, after) if is_repeatable else []
    doubled = _beyond(faulty, before | Counter(after.keys()))
    # Records without a key may go to other partitions in each run.
    is_reordered = _layout(clean) != _layout(faulty) and (
        sorted(_layout(clean), key=repr) == sorted(_layout(faulty), key=repr)
    )
    return Difference(topic, len(faulty), len(clean), lost, doubled, is_reordered)


def _content(record: Record) -> object:
    return record.key, record.value


def _layout(records: list[Record]) -> list[object]:
    return [(record.partition, _content(record)) for record in records]


def _beyond(records: list[Record], allowed: Counter[object]) -> list[Record]:
    seen, extra = Counter[object](), []
    for record in records:
        seen[_content(record)] += 1
        if seen[_content(record)] > allowed[_content(record)]:
            extra.append(record)
    return extra


def offsets_in(commit: Request) -> Iterator[tuple[str, int, int]]:
    """Each topic, partition and offset."""
    # Newer versions have an id in place of the name, which `topics` gives in the same order.
    for name, topic in itertools.zip_longest(commit.topics, commit.fields["topics"]):
        for each in topic["partitions"]:
            yield topic.get("name", name), each["partition_index"], each["committed_offset"]


def covered_by(cluster: Cluster, commit: Request, earlier: Sequence[Request]) -> Topics:
    """The records between the group's previous commit and this one."""
    previous = {
        (topic, index): offset
        for each in earlier
        if each.api in COMMITS and each.fields["group_id"] == commit.fields["group_id"]
        for topic, index, offset in offsets_in(each)
    }
    ends = {(topic, index): offset for topic, index, offset in offsets_in(commit)}

    def is_covered(topic: str, record: Record) -> bool:
        where = topic, record.partition or 0
        return previous.get(where, 0) <= (record.offset or 0) < ends.get(where, 0)

    return {
        topic: [each for each in read(cluster, topic) or () if is_covered(topic, each)]
        for topic in commit.topics
    }
