"""What the workers of one share group did and saw, and what must hold of it.

A lock is live for as long as its holder could use it. It ends when the holder answers or loses
its session, when its time is up, and when the partition gets a new leader, which knows of no lock.
So two deliveries clash if one leader made the second during the first one's lock. Whoever made
them, they also clash if the first holder's answer was confirmed after the second.

Times are a client's: the broker acted between `asked_at` and the time of the event. Where that
leaves a doubt, the broker has the benefit. Being deposed without knowing it is no excuse.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import combinations, permutations
from math import inf
from typing import NamedTuple

from harness.histories.history import name_of

ACCEPT, RELEASE, REJECT, RENEW = "accept", "release", "reject", "renew"
_ROUNDING_S = 0.002
"""Brokers count in milliseconds."""


class Queue(NamedTuple):
    """The group's settings. It reads with `read_committed`, and by the end has no lag."""

    partitions: list
    delivery_limit: int
    lock_s: float
    dead_letters: str | None = None
    """The topic."""
    retry_delay_s: float = 0
    hides_missed_fetches: bool = False
    """A real client tells of no `Missed`. Then a dead letter's own delivery count is believed."""


class Due(NamedTuple):
    """No worker may get this record sooner."""

    name: str
    not_before: float


class Delivered(NamedTuple):
    worker: str
    partition: str
    offset: int
    name: str
    count: int
    asked_at: float
    term: str | None = None
    """Names one stretch of one broker's leadership, if the client can tell."""


class Steady(NamedTuple):
    """A time in which no leader changed and no fault was under way. It counts as one term."""

    since: float
    until: float


class Answering(NamedTuple):
    """About the worker's last delivery of it. The outcome is open until `Answered`."""

    worker: str
    partition: str
    offset: int
    verdict: str


class Answered(NamedTuple):
    worker: str
    partition: str
    offset: int
    is_confirmed: bool
    """If not, it was refused for certain."""


class Disconnected(NamedTuple):
    """The worker's locks may have ended at any time from `since` until now."""

    worker: str
    since: float


class Missed(NamedTuple):
    """A fetch reached a leader and its answer was lost. It may have used up a delivery."""

    partition: str
    may_yet_arrive: bool = False


@dataclass
class _Answer:
    verdict: str
    sent_at: float
    confirmed_at: float = inf
    is_refused: bool = False


@dataclass
class _Lock:
    delivery: Delivered
    at: float
    term: object
    expires_at: float
    given_up_at: float = inf
    answers: list = field(default_factory=list)

    @property
    def lasts_until(self):
        return min(self.expires_at, self.given_up_at)

    def may_have(self, *verdicts, before=inf):
        return any(
            each.verdict in verdicts and not each.is_refused and each.sent_at < before
            for each in self.answers
        )

    def __str__(self):
        return f"{self.delivery.worker} at {self.at:.3f} s"


def violations(history, contents, compacted):
    """Yields pairs of a kind and a detail. `contents` has one replica's `Contents` by partition."""
    for queue in history.of(Queue):
        yield from _Checker(history, queue, contents, compacted).violations()


class _Checker:
    def __init__(self, history, queue, contents, compacted):
        self._queue, self._contents, self._compacted = queue, contents, compacted
        self._due = dict(history.of(Due))
        self._missed = defaultdict(list)
        self._dead_letters = _dead_letters(contents, queue.dead_letters)
        self._steady = history.of(Steady)
        self._locks = defaultdict(list)
        """By partition and offset."""
        self._held = defaultdict(dict)
        """By worker and then likewise, the latest."""
        for at, event in sorted(history.events, key=lambda entry: entry[0]):
            self._replay(at, event)

    def _replay(self, at, event):
        match event:
            case Delivered(worker, partition, offset):
                spans = (e for e in self._steady if e.since <= event.asked_at and at <= e.until)
                expires_at = event.asked_at + self._queue.lock_s
                lock = _Lock(event, at, event.term or next(spans, None), expires_at)
                self._held[worker][partition, offset] = lock
                self._locks[partition, offset].append(lock)
            case Answering(worker, partition, offset, verdict):
                lock = self._held[worker][partition, offset]
                lock.answers.append(_Answer(verdict, at))
                if verdict != RENEW:
                    lock.given_up_at = min(lock.given_up_at, at)
            case Answered(worker, partition, offset, is_confirmed):
                lock = self._held[worker][partition, offset]
                answer = lock.answers[-1]
                answer.is_refused = not is_confirmed
                answer.confirmed_at = at if is_confirmed else inf
                if answer.verdict == RENEW and answer.confirmed_at < lock.expires_at:
                    lock.expires_at = answer.sent_at + self._queue.lock_s
            case Disconnected(worker, since):
                for lock in self._held[worker].values():
                    lock.given_up_at = min(lock.given_up_at, since)
            case Missed(partition, may_yet_arrive):
                self._missed[partition].append(inf if may_yet_arrive else at)

    def violations(self):
        for partition in self._queue.partitions:
            contents = self._contents[partition]
            stored = {record.offset: name_of(record) for record in contents.records}
            delivered = {offset for each, offset in self._locks if each == partition}
            for offset in sorted(delivered):
                locks = self._locks[partition, offset]
                may_be_gone = self._may_be_gone(partition, offset)
                found = [
                    *self._check_deliveries(locks, stored.get(offset), may_be_gone),
                    *self._check_locks(locks, offset in stored),
                    *self._check_what_follows_answers(locks),
                ]
                for kind, detail in found:
                    yield kind, f"offset {offset} of {partition} {detail}"
            # Another replica may have been further on in its compaction.
            owed = contents.table().values() if partition in self._compacted else contents.records
            for offset in sorted(record.offset for record in owed):
                if fault := self._fault_in_end(partition, offset):
                    yield "lost", f"offset {offset} of {partition} {fault}"
        for (partition, offset), count in self._dead_letters.items():
            is_rejected = any(lock.may_have(REJECT) for lock in self._locks[partition, offset])
            is_spent = self._may_be_spent(partition, offset) and count >= self._queue.delivery_limit
            # An offset whose record was compacted away is still acquired, unseen.
            is_gone = self._may_be_gone(partition, offset) and not any(
                record.offset == offset for record in self._contents[partition].table().values()
            )
            if not (is_rejected or is_spent or is_gone):
                yield "given up", f"offset {offset} of {partition} is a dead letter for no reason"

    def _may_be_gone(self, partition, offset):
        return partition in self._compacted or offset < self._contents[partition].start_offset

    def _check_deliveries(self, locks, stored_name, may_be_gone):
        for lock in locks:
            name, count = lock.delivery.name, lock.delivery.count
            if name != stored_name and not (stored_name is None and may_be_gone):
                yield "invented", f"went to {lock} as {name}, but holds {stored_name}"
            if not 1 <= count <= self._queue.delivery_limit:
                yield "miscounted", f"went to {lock} as delivery {count}"
            if lock.at + _ROUNDING_S < self._due.get(name, -inf):
                yield "early", f"went to {lock}, before its timestamp"

    def _check_locks(self, locks, is_stored):
        for one, other in combinations(locks, 2):
            overlap_s = min(one.lasts_until - other.at, other.lasts_until - one.at)
            if one.term is not None and one.term == other.term and overlap_s > _ROUNDING_S:
                yield "locked twice", f"went to {one} and to {other}"
        for one, other in permutations(locks, 2) if is_stored else ():
            for answer in one.answers:
                is_within = one.at < other.delivery.asked_at and other.at < answer.sent_at
                if is_within and self._proves_lock(answer, one, locks):
                    yield "locked twice", f"went to {other}, and {one} could still {answer.verdict}"

    def _proves_lock(self, answer, lock, locks):
        """Kafka confirms any answer about a record that the group's start offset has passed."""
        others = [each for each in locks if each is not lock]
        return (
            answer.confirmed_at < inf
            and not any(e.may_have(ACCEPT, REJECT, before=answer.confirmed_at) for e in others)
            and not self._may_be_spent(lock.delivery.partition, lock.delivery.offset)
        )

    def _check_what_follows_answers(self, locks):
        for one, later in permutations(locks, 2):
            for answer in one.answers:
                if answer.confirmed_at >= later.delivery.asked_at:
                    continue
                what = f"went to {later}, after the {answer.verdict} of {one} was confirmed"
                if answer.verdict in (ACCEPT, REJECT):
                    yield "came again", what
                elif answer.verdict == RELEASE:
                    if later.delivery.count <= one.delivery.count:
                        yield "miscounted", what
                    if later.at + _ROUNDING_S < answer.sent_at + self._queue.retry_delay_s:
                        yield "early", what

    def _fault_in_end(self, partition, offset):
        locks = self._locks[partition, offset]
        if (partition, offset) in self._dead_letters or any(e.may_have(ACCEPT) for e in locks):
            return None
        if not (any(e.may_have(REJECT) for e in locks) or self._may_be_spent(partition, offset)):
            return f"was delivered {len(locks)} times, and never accepted or rejected"
        return self._queue.dead_letters and "was given up, and is no dead letter"

    def _may_be_spent(self, partition, offset):
        """Whether it can have been delivered as often as the limit allows."""
        if self._queue.hides_missed_fetches and (partition, offset) in self._dead_letters:
            return self._dead_letters[partition, offset] >= self._queue.delivery_limit
        seen = [(e.delivery.count, e.delivery.asked_at) for e in self._locks[partition, offset]]
        return any(
            count + sum(at > since for at in self._missed[partition]) >= self._queue.delivery_limit
            for count, since in [(0, -inf), *seen]
        )


def _dead_letters(contents, dead_letter_topic):
    """The highest delivery count of each, by where it came from."""
    counts = {}
    for partition in (each for each in contents if each.rpartition("-")[0] == dead_letter_topic):
        for record in contents[partition].records:
            topic, index, offset, count = (
                dict(record.headers)[b"__dlq.errors." + name].decode()
                for name in (b"topic", b"partition", b"offset", b"delivery.count")
            )
            place = f"{topic}-{index}", int(offset)
            counts[place] = max(int(count), counts.get(place, 0))
    return counts
