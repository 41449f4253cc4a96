"""Who leads a partition and who is in sync: pure decisions on one partition's state.

The rule that they keep: every replica in `isr` or `eligible` has every committed record.
"""

from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from ottla.controller.metadata import NO_LEADER, PartitionState
from ottla.controller.znodes import Exit


class Policy(NamedTuple):
    """What a topic's settings say about elections."""

    min_insync_replicas: int = 1
    allows_unclean_election: bool = False


def initial_state(replicas: tuple[int, ...], live: Container[int]) -> PartitionState:
    isr = _among(replicas, live)
    return PartitionState(
        replicas, isr[0] if isr else NO_LEADER, 0, isr, 0, () if isr else replicas
    )


def with_isr(state: PartitionState, isr: tuple[int, ...], policy: Policy) -> PartitionState:
    """Below the minimum nothing more is committed, so those who left still have everything."""
    if len(isr) >= min(policy.min_insync_replicas, len(state.replicas)):
        return state._replace(isr=isr, eligible=(), last_known=())
    return state._replace(
        isr=isr,
        eligible=_without(_among(state.replicas, state.isr + state.eligible), isr),
        last_known=_without(state.last_known, isr),
    )


def after_broker_changes(
    state: PartitionState, live: Container[int], returned: Mapping[int, Exit], policy: Policy
) -> PartitionState:
    """Takes out the brokers that are gone or have registered anew, and finds a leader."""
    isr = _without(_among(state.isr, live), returned)
    new = with_isr(state, isr, policy)
    doubted = {node_id for node_id, exit_ in returned.items() if exit_ is not Exit.CLEAN}
    if doubted:
        lost = {node_id for node_id in doubted if returned[node_id] is Exit.UNKNOWN}
        last_known = _among(state.replicas, new.last_known + _among(new.eligible, doubted))
        new = new._replace(
            eligible=_without(new.eligible, doubted), last_known=_without(last_known, lost)
        )
    if state.leader in isr:
        return new
    leader = _successor(new, live, policy)
    if leader == NO_LEADER == state.leader:
        return new
    return with_leader(new, leader, policy)


def with_leader(state: PartitionState, leader: int, policy: Policy) -> PartitionState:
    if leader in state.eligible:
        state = with_isr(state, (*state.isr, leader), policy)
    elif leader != NO_LEADER and leader not in state.isr:
        # This log is the truth from now on, whatever the others hold.
        state = state._replace(isr=(leader,), eligible=(), last_known=())
    return state._replace(leader=leader, leader_epoch=state.leader_epoch + 1)


def _successor(state: PartitionState, live: Container[int], policy: Policy) -> int:
    candidates = _among(state.replicas, live)
    choices = _among(candidates, state.isr) or _among(candidates, state.eligible)
    if not choices and (policy.allows_unclean_election or len(state.replicas) == 1):
        choices = _among(candidates, state.last_known) or candidates
    return choices[0] if choices else NO_LEADER


def _among(replicas: Iterable[int], others: Container[int]) -> tuple[int, ...]:
    return tuple(replica for replica in replicas if replica in others)


def _without(replicas: Iterable[int], others: Container[int]) -> tuple[int, ...]:
    return tuple(replica for replica in replicas if replica not in others)
