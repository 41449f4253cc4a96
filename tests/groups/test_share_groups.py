"""The rules of share groups' membership that need a clock, a failing log or many cases."""

import random
from collections import Counter

import pytest

from ottla.broker.coordinators.groups.share.assignor import assign
from ottla.broker.coordinators.groups.share.kind import ShareKind
from ottla.broker.settings import BrokerSettings, GroupSettings, SettingError
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.share_group_heartbeat import ShareGroupHeartbeatRequest
from tests.groups.rig import GROUP, Rig


class ShareRig(Rig):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.asked = []

    @property
    def kind(self):
        return self.shard.kinds.of(ShareKind)

    def beat(self, member_id="a", epoch=None, topics=None):
        member = self.group.members.get(member_id) if self.state else None
        epoch = (member.epoch if member else 0) if epoch is None else epoch
        request = ShareGroupHeartbeatRequest(
            group_id=GROUP,
            member_id=member_id,
            member_epoch=epoch,
            subscribed_topic_names=topics or (None if epoch else ["t"]),
        )
        return self.kind.heartbeat(request, "c", "/h", lambda *asked: self.asked.append(asked))

    def answer(self, error=ErrorCode.NONE):
        _, partitions, done = self.asked.pop()
        done(error)
        return partitions

    def assigned(self, member_id="a", **fields):
        self.beat(member_id, **fields)
        return len(self.group.members[member_id].assigned)

    def start(self):
        self.beat()
        self.answer()
        assert self.assigned() == 3
        return self


def refusal(action):
    with pytest.raises(KafkaError) as caught:
        action()
    return caught.value.code


def test_a_new_member_is_called_back_as_soon_as_its_partitions_may_be_ready():
    rig = ShareRig()
    assert [rig.beat().heartbeat_interval_ms for _ in range(2)] == [100, 100]
    assert (len(rig.answer()), rig.asked) == (3, [])
    response = rig.beat()
    assert response.heartbeat_interval_ms == 5000
    assert response.assignment.topic_partitions[0].partitions == [0, 1, 2]


def test_a_partition_whose_state_could_not_be_made_is_asked_for_again_and_not_assigned():
    rig = ShareRig()
    rig.beat()
    rig.answer(ErrorCode.COORDINATOR_NOT_AVAILABLE)
    assert (rig.beat().heartbeat_interval_ms, rig.assigned()) == (5000, 0)
    rig.answer(ErrorCode.POLICY_VIOLATION)
    assert refusal(rig.beat) == ErrorCode.POLICY_VIOLATION
    rig.answer()
    assert rig.assigned() == 3


def test_a_busy_group_is_assigned_once_in_an_interval_but_drops_a_topic_at_once():
    rig = ShareRig().start()
    assert rig.assigned("b") == 0
    assert rig.assigned(topics=["u"]) == 0
    rig.answer()
    rig.advance(1000)
    assert (rig.assigned(), rig.assigned("b")) == (3, 3)


def test_a_new_coordinator_takes_nothing_away_while_it_checks_the_state():
    rig = ShareRig().start()
    rig.log = list(dict(rig.log).items())[::-1]  # Compaction can leave them in any order.
    rig.load(group_share_assignment_interval_ms=0)
    assert sorted([rig.assigned("b"), rig.assigned()]) == [1, 2]
    assert len(rig.answer()) == 3


def test_a_silent_member_is_dropped_once_the_log_takes_it_and_the_group_never_expires():
    rig = ShareRig(offsets_retention_minutes=1).start()
    rig.load(offsets_retention_minutes=1)
    rig.append_error = ErrorCode.NOT_ENOUGH_REPLICAS
    rig.advance(46_000)
    assert rig.state == "Stable"
    rig.append_error = None
    rig.advance(2_000_000)
    assert rig.state == "Empty"


def test_nobody_joins_while_the_state_changes_and_it_is_made_anew_afterwards():
    rig = ShareRig().start()
    assert refusal(rig.kind.hold_empty(GROUP).__enter__) == ErrorCode.NON_EMPTY_GROUP
    rig.beat(epoch=-1)
    with rig.kind.hold_empty(GROUP) as readiness:
        readiness.ready.clear()
        assert refusal(rig.beat) == ErrorCode.COORDINATOR_LOAD_IN_PROGRESS
    assert (rig.assigned(), len(rig.answer()), rig.assigned()) == (0, 3, 3)


def test_a_deleted_group_leaves_only_tombstones():
    rig = ShareRig().start()
    empty_size = rig.kind.GROUP(GROUP).size
    rig.beat(epoch=-1)
    group = rig.group
    rig.shard.delete_group(GROUP)
    assert (set(dict(rig.log).values()), group.size) == ({None}, empty_size)
    rig.load()
    assert rig.state is None


def test_shares_are_even_and_move_only_when_they_must():
    chance, targets = random.Random(1), {}
    for _ in range(500):
        members = {f"m{n}": ["t"] for n in chance.sample(range(14), chance.randint(1, 12))}
        pool = {"t": [(b"t", index) for index in range(chance.randint(1, 9))]}
        targets = assign(members, pool, targets)
        holders = Counter(each for target in targets.values() for each in target)
        assert holders == dict.fromkeys(pool["t"], -(-len(members) // len(pool["t"])))
        sizes = [len(target) for target in targets.values()]
        assert max(sizes) - 1 <= min(sizes) > 0
        assert assign(members, pool, targets) == targets


def test_a_member_gets_only_the_topics_that_it_wants():
    pool = {"t": [(b"t", 0)], "u": [(b"u", 0), (b"u", 1)]}
    targets = assign({"a": ["t", "u"], "b": ["t"], "c": ["absent"]}, pool, {"b": {(b"u", 0)}})
    assert targets == {"a": {*pool["t"], *pool["u"]}, "b": {(b"t", 0)}, "c": set()}


@pytest.mark.parametrize(
    ("text", "duration_ms"),
    [("by_duration:P1DT1H1M1.5S", 90_061_500), ("by_duration:PT0S", 0), ("earliest", None)],
)
def test_a_reset_by_duration_is_read_in_milliseconds(text, duration_ms):
    settings = GroupSettings(BrokerSettings(), {"share.auto.offset.reset": text})
    assert (settings.share_auto_offset_reset, settings.share_reset_duration_ms) == (
        text,
        duration_ms,
    )


@pytest.mark.parametrize(
    "given",
    [
        {"group.share.record.lock.duration.ms": "1000"},
        {"group.share.max.share.sessions": "199"},
        {"group.share.session.timeout.ms": "5000", "group.share.min.session.timeout.ms": "1"},
    ],
    ids=str,
)
def test_a_broker_does_not_start_with_share_settings_that_contradict_each_other(given):
    with pytest.raises(SettingError, match=next(iter(given))):
        BrokerSettings(given)
