"""The fault tests are worth only as much as their checker, so show that it finds each harm."""

import pytest

from compat_tests.cluster.history import History

A, B, C = (0, 0), (0, 1), (0, 2)
LOG = [A, B, C]
READS = [("read", offset, record) for offset, record in enumerate(LOG)]
FINISHED = [("assigned",), *READS, ("committed", 3)]


def test_reading_uncommitted_records_again_after_a_rebalance_is_no_harm():
    events = [*READS[:1], ("committed", 1), READS[1], ("assigned",), ("fetched", 1), *READS[1:]]
    assert History(list(enumerate(LOG)), [*events, ("committed", 3)]).check(LOG) is None


def test_a_commit_may_come_too_late_for_the_assignment_before_it():
    events = [*READS[:2], ("assigned",), ("committed", 2), *READS, ("committed", 3)]
    assert History(list(enumerate(LOG)), events).check(LOG) is None


def test_a_record_that_the_client_repeated_counts_once():
    log = [A, B, B]
    reads = [("read", offset, record) for offset, record in enumerate(log)]
    assert History([(0, A), (2, B)], [*reads, ("committed", 3)]).check(log, {1}) is None


@pytest.mark.parametrize(
    ("acknowledged", "log", "harm"),
    [
        (LOG, [A, B], "is lost"),
        (LOG, [A, B, B, C], "is repeated"),
        (LOG, [A, C, B], "moved from"),
        ([A, C, B], [A, C, B], "out of order"),
        ([A, B], LOG, "nobody was told"),
    ],
)
def test_harm_to_the_log_is_found(acknowledged, log, harm):
    with pytest.raises(AssertionError, match=harm):
        History(list(enumerate(acknowledged)), FINISHED).check(log)


@pytest.mark.parametrize(
    ("events", "harm"),
    [
        ([*FINISHED, ("read", 3, (0, 3))], "is gone"),
        ([READS[0], READS[2]], "jumped"),
        ([READS[0], READS[0]], "jumped"),
        ([*FINISHED, ("assigned",), READS[1]], "jumped"),
        ([*FINISHED, ("fetched", 2)], "went back"),
        (READS, "did not finish"),
    ],
)
def test_harm_to_the_group_is_found(events, harm):
    with pytest.raises(AssertionError, match=harm):
        History(list(enumerate(LOG)), events).check(LOG)
