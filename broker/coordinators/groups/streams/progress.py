"""Which tasks a member holds, and the one step by which it moves towards its target."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from ottla.broker.coordinators.groups.consumer.progress import JOIN_EPOCH, MemberState
from ottla.broker.coordinators.groups.streams.records import CurrentMemberAssignmentValue, HeldTasks
from ottla.broker.coordinators.partitions import by_topic
from ottla.protocol.messages.streams_group_heartbeat import TaskIds

Task = tuple[str, int]
"""A subtopology's id, and the partition of each of its inputs."""

_STORED_STATES = {
    MemberState.STABLE: 1,
    MemberState.UNREVOKED_PARTITIONS: 2,
    MemberState.UNRELEASED_PARTITIONS: 3,
}


def task_set(ids: Iterable[TaskIds]) -> frozenset[Task]:
    return frozenset((each.subtopology_id, index) for each in ids for index in each.partitions)


def task_ids(tasks: Iterable[Task]) -> list[TaskIds]:
    grouped = by_topic(sorted(tasks))
    return [TaskIds(subtopology_id=name, partitions=indexes) for name, indexes in grouped.items()]


class Tasks(NamedTuple):
    active: frozenset[Task] = frozenset()
    standby: frozenset[Task] = frozenset()

    @property
    def both(self) -> frozenset[Task]:
        return self.active | self.standby

    def covers(self, other: "Tasks") -> bool:
        return other.active <= self.active and other.standby <= self.standby


class Progress(NamedTuple):
    epoch: int = JOIN_EPOCH
    previous_epoch: int = JOIN_EPOCH
    state: MemberState = MemberState.STABLE
    assigned: Tasks = Tasks()
    revoking: Tasks = Tasks()
    active_since: Mapping[Task, int] = {}
    """The epoch at which it got each active task that it holds, also one that it is revoking."""

    @property
    def held(self) -> frozenset[Task]:
        return self.assigned.both | self.revoking.both

    def has_reached(self, target_epoch: int) -> bool:
        return self.state is MemberState.STABLE and self.epoch == target_epoch

    def to_record(self) -> CurrentMemberAssignmentValue:
        return CurrentMemberAssignmentValue(
            member_epoch=self.epoch,
            previous_member_epoch=self.previous_epoch,
            state=_STORED_STATES[self.state],
            active_tasks=self._with_epochs(self.assigned.active),
            standby_tasks=task_ids(self.assigned.standby),
            active_tasks_pending_revocation=self._with_epochs(self.revoking.active),
            standby_tasks_pending_revocation=task_ids(self.revoking.standby),
        )

    def _with_epochs(self, tasks: Iterable[Task]) -> list[HeldTasks]:
        return [
            HeldTasks(
                subtopology_id=name,
                partitions=indexes,
                assignment_epochs=[self.active_since[name, index] for index in indexes],
            )
            for name, indexes in by_topic(sorted(tasks)).items()
        ]

    @classmethod
    def from_record(cls, value: CurrentMemberAssignmentValue) -> "Progress":
        revoking, since = value.active_tasks_pending_revocation, {}
        for each in (*value.active_tasks, *revoking):
            epochs = dict(zip(each.partitions, each.assignment_epochs or (), strict=False))
            for index in each.partitions:
                since[each.subtopology_id, index] = epochs.get(index, max(value.member_epoch, 0))
        # A state from a later release is worked out afresh by the next step.
        states = (state for state, stored in _STORED_STATES.items() if stored == value.state)
        return cls(
            value.member_epoch,
            value.previous_member_epoch,
            next(states, MemberState.UNREVOKED_PARTITIONS),
            Tasks(task_set(value.active_tasks), task_set(value.standby_tasks)),
            Tasks(task_set(revoking), task_set(value.standby_tasks_pending_revocation)),
            since,
        )


def step(
    now: Progress,
    target_epoch: int,
    target: Tasks,
    owned: Tasks | None,
    is_free: Callable[[Task, bool], bool],
) -> Progress:
    """`owned` is what the member says that it has. Without its word, nothing counts as given up.

    `is_free` says whether the member could have a task now, as the active one or not.
    """

    def still_owns(tasks: Tasks) -> bool:
        claimed = tasks if owned is None else owned
        return bool(tasks.active & claimed.active or tasks.standby & claimed.standby)

    if still_owns(now.revoking):
        return now
    had = now.assigned
    active = had.active & target.active
    # A task that only changes its role stays with the member, which so keeps its state warm.
    standby = (had.both & target.standby) | (had.standby & target.active)
    surplus = Tasks(had.active - active, had.standby - standby)
    if still_owns(surplus):
        since = {task: now.active_since[task] for task in had.active}
        state = MemberState.UNREVOKED_PARTITIONS
        return Progress(now.epoch, now.epoch, state, Tasks(active, standby), surplus, since)
    since = {task: now.active_since[task] for task in active}
    since |= {task: target_epoch for task in target.active - active if is_free(task, True)}
    standby |= {task for task in target.standby - standby if is_free(task, False)}
    assigned = Tasks(frozenset(since), standby.difference(since))
    state = MemberState.STABLE if assigned == target else MemberState.UNRELEASED_PARTITIONS
    if (target_epoch, state, assigned) == (now.epoch, now.state, had):
        return now
    return Progress(target_epoch, now.epoch, state, assigned, Tasks(), since)
