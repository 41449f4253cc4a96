"""What a share group may do passes the checker, and each breach is named."""

import pytest

from compat_tests.soak.test_checker import batch
from harness.histories import checker, queues
from harness.histories.history import History, Sent
from harness.histories.queues import ACCEPT, REJECT, RELEASE, RENEW

LOCK_S = 10


def got(at, worker, count=1, term="first", name="job", asked_at=None):
    return [(at, queues.Delivered(worker, "jobs-0", 0, name, count, asked_at or at - 0.1, term))]


def said(at, worker, verdict, is_confirmed=True):
    """With None, no answer came."""
    place = worker, "jobs-0", 0
    answer = [] if is_confirmed is None else [(at + 0.1, queues.Answered(*place, is_confirmed))]
    return [(at, queues.Answering(*place, verdict)), *answer]


def kinds(steps, dead_letter_count=None, **settings):
    history = History(lambda: 0)
    history.add(Sent("writer", "jobs-0", "job"))
    history.add(queues.Queue(["jobs-0"], 3, LOCK_S, **settings))
    history.events += [event for step in steps for event in step]
    replicas = {"jobs-0": {1: [batch(0, "job")]}}
    if dead_letter_count:
        origin = {"topic": "jobs", "partition": 0, "offset": 0, "delivery.count": dead_letter_count}
        replicas["dlq-0"] = {1: [letter := batch(0, value=None)]}
        letter.records[0].headers = [
            (f"__dlq.errors.{name}".encode(), str(value).encode()) for name, value in origin.items()
        ]
    return {each.kind for each in checker.check(history, checker.Outcome(replicas, set(), {}, []))}


A_HAS_IT = got(1, "a")
MISSED = [(2, queues.Missed("jobs-0"))]
DEAD = {"dead_letters": "dlq"}


def b_accepts(at, count=2, term="first", **more):
    return got(at, "b", count, term, **more) + said(at + 1, "b", ACCEPT)


CASES = {
    "accepted": (None, [A_HAS_IT, said(2, "a", ACCEPT)], {}),
    "accepted without an answer": (None, [A_HAS_IT, said(2, "a", ACCEPT, None)], {}),
    "again after no answer": (None, [A_HAS_IT, said(2, "a", ACCEPT, None), b_accepts(3)], {}),
    "released": (None, [A_HAS_IT, said(2, "a", RELEASE), b_accepts(3)], {}),
    "expired": (None, [A_HAS_IT, b_accepts(11)], {}),
    "hung up": (None, [A_HAS_IT, [(9, queues.Disconnected("a", 2))], b_accepts(3)], {}),
    "a new leader": (None, [A_HAS_IT, b_accepts(2, 1, "second")], {}),
    "confirmed once done": (None, [A_HAS_IT, b_accepts(11), said(13, "a", RENEW)], {}),
    "a slow reply": (None, [A_HAS_IT, said(2, "a", ACCEPT), got(5, "b", 1, "old", asked_at=1)], {}),
    "at the limit": (None, [got(1, "a", 3)], {}),
    "at the limit unseen": (None, [A_HAS_IT, MISSED, MISSED], {}),
    "a dead letter": (None, [A_HAS_IT, said(2, "a", REJECT)], DEAD | {"dead_letter_count": 1}),
    "never delivered": ("lost", [MISSED], {}),
    "only released": ("lost", [A_HAS_IT, said(2, "a", RELEASE), MISSED], {}),
    "acceptance refused": ("lost", [A_HAS_IT, said(12, "a", ACCEPT, False)], {}),
    "no dead letter": ("lost", [A_HAS_IT, said(2, "a", REJECT)], DEAD),
    "a needless dead letter": ("given up", [A_HAS_IT], DEAD | {"dead_letter_count": 3}),
    "during a lock": ("locked twice", [A_HAS_IT, b_accepts(5)], {}),
    "during a renewed lock": ("locked twice", [A_HAS_IT, said(9, "a", RENEW), b_accepts(15)], {}),
    "in a steady time": (
        "locked twice",
        [got(1, "a", term=None), b_accepts(5, term=None), [(9, queues.Steady(0, 9))]],
        {},
    ),
    "a deposed leader renews": (
        "locked twice",
        [A_HAS_IT, got(2, "b", 1, "second"), said(3, "a", RENEW), said(4, "b", ACCEPT)],
        {},
    ),
    "from a deposed leader": ("came again", [b_accepts(1, 1, "second"), got(3, "a")], {}),
    "after a rejection": ("came again", [A_HAS_IT, said(2, "a", REJECT), b_accepts(3)], {}),
    "a count forgotten": ("miscounted", [A_HAS_IT, said(2, "a", RELEASE), b_accepts(3, 1)], {}),
    "past the limit": ("miscounted", [b_accepts(1, 4)], {}),
    "another record": ("invented", [b_accepts(1, name="other")], {}),
    "before its time": ("early", [[(0, queues.Due("job", 5))], b_accepts(4)], {}),
    "too soon": ("early", [A_HAS_IT, said(2, "a", RELEASE), b_accepts(3)], {"retry_delay_s": 2}),
}


@pytest.mark.parametrize(("kind", "steps", "settings"), CASES.values(), ids=CASES)
def test_only_a_breach_is_named(kind, steps, settings):
    assert kinds(steps, **settings) == {kind} - {None}
