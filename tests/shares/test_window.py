"""A share partition's state machine, against a model that keeps each record by itself."""

import random
from dataclasses import dataclass

import pytest

from harness.groups.shares import ACCEPT, GAP, REJECT, RELEASE, RENEW, batch
from ottla.broker.coordinators.shares.delivery.rules import MOST_UNFINISHED, Rules
from ottla.broker.coordinators.shares.delivery.spans import DYING, HELD, READY, WAITING
from ottla.broker.coordinators.shares.delivery.window import Window
from ottla.broker.coordinators.shares.state.model import merged
from ottla.protocol.errors import ErrorCode, KafkaError

MEMBERS = "abc"


@dataclass
class Job:
    batch_end: int
    timestamp_ms: int = 0
    is_aborted: bool = False
    state: str = "free"
    count: int = 0
    stored_count: int = 0
    holder: str = ""
    until_ms: int = 0


class Model:
    """Also stands in for the log."""

    def __init__(self, rules):
        self.rules, self.jobs, self.now_ms = rules, [], 1
        self.window = Window(rules, 0)
        self.stored, self.stored_start, self.letters = [], 0, []
        self._found, self._sifted = range(0), None

    @property
    def limit_offset(self):
        return len(self.jobs)

    def read(self, first, end):
        self._found = range(first, self.jobs[end - 1].batch_end)
        return self._found.stop

    def sift(self, window):
        if self._sifted == (window, self._found.stop) and len(self._found) > 1000:
            return True
        has_news, self._sifted = False, (window, self._found.stop)
        for offset in self._found if self.rules.is_read_committed else ():
            has_news |= self.jobs[offset].is_aborted and window.skip(offset, offset + 1)
        for offset in self._found if self.rules.waits_for_timestamp else ():
            due_ms = self.jobs[offset].timestamp_ms
            if due_ms > self.now_ms and window.has_untimed(offset, offset + 1):
                window.defer(offset, offset + 1, due_ms)
                has_news = True
        return not has_news

    def append(self, timestamps_ms, is_aborted=False):
        end = len(self.jobs) + len(timestamps_ms)
        for at_ms in timestamps_ms:
            until_ms = at_ms if self.rules.waits_for_timestamp else 0
            self.jobs.append(Job(end, at_ms, is_aborted, until_ms=until_ms))

    def due_offsets(self):
        return [
            offset
            for offset, job in enumerate(self.jobs)
            if job.state == "free" and job.until_ms <= self.now_ms and not job.is_aborted
        ]

    def acquire(self, member, max_records, is_strict=False, batch_size=500):
        due, demand = self.due_offsets(), (member, batch_size, is_strict)
        spans = self.window.acquire(demand, max_records, self, self.now_ms / 1000)
        counts = {
            offset: span.delivery_count
            for span in spans
            for offset in range(span.first_offset, span.last_offset + 1)
        }
        assert len(counts) == sum(span.last_offset + 1 - span.first_offset for span in spans)
        for offset, count in counts.items():
            job = self.jobs[offset]
            assert (job.state, job.is_aborted, job.until_ms <= self.now_ms) == ("free", False, True)
            assert count == job.count + 1 <= self.rules.delivery_limit
            assert len(counts) == 1 or count < self.rules.delivery_limit or count == 2
            job.state, job.count, job.holder = "held", count, member
            job.until_ms = self.now_ms + self.rules.lock_ms
        offsets = list(counts)
        if len(offsets) > max_records:
            assert not is_strict
            assert self.jobs[offsets[max_records - 1]].batch_end > offsets[-1]
        return offsets, due

    def is_full(self):
        if self.rules.backoff_ms or self.rules.waits_for_timestamp:
            return sum(job.state in ("held", "dying") for job in self.jobs) >= self.rules.max_locks
        return self.window.end - self.window.start >= self.rules.max_locks

    def acknowledge(self, member, first, kinds):
        offsets = range(max(first, self.window.start, self.window.log_start), first + len(kinds))
        jobs = self.jobs[offsets.start : offsets.stop]
        is_valid = sum((job.state, job.holder) == ("held", member) for job in jobs) == len(offsets)
        ack = batch(first, offsets.stop - 1, *(kinds if len(set(kinds)) > 1 else kinds[:1]))
        if not is_valid:
            with pytest.raises(KafkaError) as refusal:
                self.window.acknowledge(member, [ack], self.now_ms / 1000, self.now_ms)
            is_unseen = offsets.stop > self.window.end > self.window.start
            code = ErrorCode.INVALID_REQUEST if is_unseen else ErrorCode.INVALID_RECORD_STATE
            assert refusal.value.code == code
            return
        self.window.acknowledge(member, [ack], self.now_ms / 1000, self.now_ms)
        for job, kind in zip(jobs, kinds[offsets.start - first :], strict=True):
            if kind == RENEW:
                job.until_ms = self.now_ms + self.rules.lock_ms
            elif kind == RELEASE:
                self._release(job)
            else:
                job.state = "dying" if kind == REJECT and self.rules.has_dead_letters else "done"

    def _release(self, job, waits=True):
        job.state, job.stored_count = "free", job.count
        wait_ms = min(self.rules.backoff_ms * 2 ** (job.count - 1), self.rules.max_backoff_ms)
        job.until_ms = self.now_ms + wait_ms * waits
        if job.count == self.rules.delivery_limit:
            job.state = "dying" if self.rules.has_dead_letters else "done"

    def leave(self, member):
        self.window.release_all(member)
        for job in self.jobs:
            if (job.state, job.holder) == ("held", member):
                self._release(job, waits=False)

    def pass_time(self, elapsed_ms):
        self.now_ms += elapsed_ms
        self.window.pass_time(self.now_ms / 1000, self.now_ms)
        for job in self.jobs:
            if job.state == "held" and job.until_ms <= self.now_ms:
                self._release(job)

    def delete_before(self, offset):
        self.window.drop_before(offset)
        for job in self.jobs[:offset]:
            job.state = "dying" if job.state == "dying" else "done"

    def bury_letters(self):
        while self.letters:
            letter = self.letters.pop()
            self.window.bury(letter)
            for job in self.jobs[letter.first : letter.end]:
                assert job.state == "dying"
                job.state = "done"
        assert not any(job.state == "dying" for job in self.jobs)

    def store(self):
        window = self.window
        assert window.start >= self.stored_start
        self.stored, self.stored_start = (
            merged(self.stored, window.changes, window.start),
            window.start,
        )
        self.letters += window.letters
        window.changes, window.letters = [], []

    def change_leader(self):
        self.window, self.letters = Window(self.rules, self.stored_start, self.stored), []
        for job in self.jobs:
            if job.state == "held":
                job.state, job.count, job.until_ms = "free", job.stored_count, 0
        self.pass_time(0)

    def check(self):
        window, spans = self.window, self.window.spans
        by_offset = {at: span for span in spans.ordered for at in range(span.first, span.end)}
        assert list(by_offset) == sorted(by_offset)
        for offset, job in enumerate(self.jobs):
            span = by_offset.get(offset)
            if span is None:
                assert job.is_aborted or (job.state == "done") == (offset < window.end)
                continue
            state = {READY: "free", WAITING: "free", HELD: "held", DYING: "dying"}[span.state]
            assert (state, span.count) == (job.state, job.count)
            assert span.holder == (job.holder if state == "held" else "")
        states = [span.state for span in by_offset.values()]
        assert spans.record_counts == [states.count(state) for state in range(4)]
        retrying = [job for job in self.jobs if job.state == "free" and job.count]
        assert spans.retrying_count == len(retrying)


def take_random_step(model, rng):
    member, choice = rng.choice(MEMBERS), rng.random()
    held = [offset for offset, job in enumerate(model.jobs) if job.state == "held"]
    if choice < 0.15:
        ahead = [rng.choice([0, 0, 1000, 3000]) for _ in range(rng.randint(1, 6))]
        is_aborted = model.rules.is_read_committed and rng.random() < 0.2
        model.append([model.now_ms + each for each in ahead], is_aborted)
    elif choice < 0.45:
        offsets, due = model.acquire(
            member, rng.randint(1, 8), rng.random() < 0.5, rng.randint(0, 8)
        )
        assert offsets == due[: len(offsets)]
        assert offsets or not due or model.is_full()
    elif choice < 0.8:
        first = rng.choice(held) if held and rng.random() < 0.9 else rng.randint(0, len(model.jobs))
        if first in held and rng.random() < 0.9:
            member = model.jobs[first].holder
        kinds = rng.choices([ACCEPT, RELEASE, RELEASE, REJECT, RENEW, GAP], k=rng.randint(1, 4))
        model.acknowledge(member, first, kinds if rng.random() < 0.5 else kinds[:1] * len(kinds))
    elif choice < 0.9:
        model.pass_time(rng.choice([100, 700]))
    elif choice < 0.93:
        model.leave(member)
    elif choice < 0.96:
        model.bury_letters()
    elif choice < 0.99:
        model.change_leader()
    else:
        model.delete_before(rng.randint(0, len(model.jobs)))


@pytest.mark.parametrize("seed", range(24))
def test_each_record_goes_as_the_model_says_and_is_finished_in_the_end(seed):
    rng = random.Random(seed)
    rules = Rules(
        lock_ms=1050,  # Never just at a step of the clock, as the window has floats.
        delivery_limit=rng.choice([2, 3, 5]),
        max_locks=rng.choice([5, 20]),
        has_dead_letters=rng.random() < 0.5,
        is_read_committed=rng.random() < 0.5,
        backoff_ms=rng.choice([0, 300]),
        max_backoff_ms=1000,
        waits_for_timestamp=rng.random() < 0.5,
    )
    model = Model(rules)
    for _ in range(250):
        take_random_step(model, rng)
        model.store()
        model.check()
    model.window.is_crowded = seed % 2 == 1
    for _ in range(10 + 2 * len(model.jobs)):
        model.pass_time(5000)
        for offset in model.acquire("a", 100)[0]:
            model.acknowledge("a", offset, [ACCEPT])
        model.store()
        model.bury_letters()
        if model.window.start == len(model.jobs):
            break
    assert all(job.state == "done" or job.is_aborted for job in model.jobs)


def test_retries_go_on_while_too_many_of_them_hold_up_new_records():
    model = Model(Rules(1000, 5, 2000, backoff_ms=100, max_backoff_ms=100))
    for _ in range(MOST_UNFINISHED // 2000 + 1):
        model.append([0] * 2000)
    while offsets := model.acquire("a", 2000)[0]:
        model.acknowledge("a", offsets[0], [RELEASE] * len(offsets))
    assert model.window.end == MOST_UNFINISHED
    model.pass_time(100)
    for first in range(0, MOST_UNFINISHED + 1, 2000):
        assert model.acquire("a", 2000)[0] == list(range(first, first + 2000))
        model.acknowledge("a", first, [ACCEPT] * 2000)


@pytest.mark.long
@pytest.mark.parametrize("waits_for_timestamp", [False, True])
def test_a_huge_batch_cannot_outgrow_the_stored_state(waits_for_timestamp):
    rules = Rules(1000, 5, 2000, backoff_ms=100, max_backoff_ms=100)
    model = Model(rules._replace(waits_for_timestamp=waits_for_timestamp))
    model.append([0, 10_000] * 2 * MOST_UNFINISHED)
    window, kinds = model.window, [ACCEPT] if waits_for_timestamp else [ACCEPT, RELEASE]
    while acquired := window.acquire(("a", 500, False), 500, model, 0):
        for each in acquired:
            count = each.last_offset + 1 - each.first_offset
            ack = batch(each.first_offset, each.last_offset, *(kinds * count)[:count])
            window.acknowledge("a", [ack], 0, 1)
    model.store()
    assert MOST_UNFINISHED / 2 < len(model.stored) <= 3 * MOST_UNFINISHED


def test_what_finishes_behind_a_waiting_record_is_stored_as_one_range():
    model = Model(Rules(1000, 5, 100, waits_for_timestamp=True))
    model.append([10_000] + [0] * 50)
    model.acquire("a", 100)
    model.acknowledge("a", 1, [ACCEPT, REJECT] * 25)
    model.store()
    assert (model.stored_start, [each[:2] for each in model.stored]) == (0, [(1, 50)])
