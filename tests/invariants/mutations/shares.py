"""Mutations of share groups."""

from tests.invariants.mutation import Mutation

_DELIVERY = "broker/coordinators/shares/delivery/"
_SHARD = "broker/coordinators/shares/state/shard.py"
_LEADERS = "tests/shares/test_leaders.py::test_"
_CONFIRMED = _LEADERS + "an_answer_is_confirmed_once_committed_and_binds_the_next_leader"
_LOCKED = _LEADERS + "a_lock_is_one_workers_until_its_renewed_time_is_up"
_WINDOW = "tests/shares/test_window.py::test_"
_MODEL = _WINDOW + "each_record_goes_as_the_model_says_and_is_finished_in_the_end"

MUTATIONS = [
    Mutation(
        "27a",
        _SHARD,
        "self.journal.when_committed(",
        "(lambda report: report(ErrorCode.NONE))(",
        _CONFIRMED,
    ),
    Mutation(
        "27b",
        _DELIVERY + "window.py",
        "if span is not self.spans.ordered[0]:",
        "if False:",
        _CONFIRMED,
    ),
    Mutation("27c", _DELIVERY + "window.py", "self._extend(first)", "pass", _MODEL),
    Mutation(
        "27d",
        "broker/coordinators/shares/state/model.py",
        "max(old, change, key=_progress)",
        "change",
        "tests/shares/test_state.py::"
        "test_each_record_gets_its_furthest_state_in_whatever_order_the_writes_come",
    ),
    Mutation(
        "28a",
        _DELIVERY + "partition.py",
        "return len(self.partition.state.replicas) > 1",
        "return False",
        _LEADERS + "a_deposed_leader_hands_out_nothing_that_its_successor_had_accepted",
    ),
    Mutation(
        "28b",
        _SHARD,
        "entry.leader_epoch < old.leader_epoch",
        "False",
        _LEADERS + "a_deposed_leader_renews_no_lock",
    ),
    Mutation("29a", _DELIVERY + "window.py", " or span.holder != member_id", "", _LOCKED),
    Mutation(
        "29b",
        _DELIVERY + "window.py",
        "span.due = now_s + self.rules.lock_ms / 1000",
        "pass",
        _LOCKED,
    ),
    Mutation(
        "30a",
        _DELIVERY + "window.py",
        "self.changes.append((span.first, span.end - 1, ARCHIVING, span.count, 0))",
        "self.changes.append((span.first, span.end - 1, ARCHIVED, span.count, 0))",
        _MODEL,
    ),
    Mutation(
        "30b",
        "broker/coordinators/shares/dead_letters/destination.py",
        "header, ALL_ACKS,",
        "header, 1,",
        "tests/shares/test_dead_letters.py::test_letters_wait_for_their_replicas_and_follow_the_leader",
    ),
]
