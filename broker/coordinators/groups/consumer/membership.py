"""What groups whose members send heartbeats with epochs have in common: names and deadlines."""

import logging
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any, Protocol, TypeVar

from ottla.broker.coordinators.groups.classic.protocol import WRITE_RETRY_MS
from ottla.broker.coordinators.runtime.timers import Timers
from ottla.protocol.errors import ErrorCode, KafkaError

logger = logging.getLogger(__name__)

_SESSION = "was not heard from within its session timeout"
_REBALANCE = "did not follow a rebalance within its rebalance timeout"


class _Member(Hashable, Protocol):
    member_id: str


class _Group(Protocol):
    group_id: str


_MemberT = TypeVar("_MemberT", bound=_Member)


def identify(
    members: Mapping[str, _MemberT],
    static_members: Mapping[str, _MemberT],
    member_id: str,
    instance_id: str | None,
) -> _MemberT:
    """Raises KafkaError unless there is such a member."""
    member = members.get(member_id) if instance_id is None else static_members.get(instance_id)
    if member is None:
        unknown = member_id if instance_id is None else instance_id
        raise KafkaError(ErrorCode.UNKNOWN_MEMBER_ID, f"The group has no member {unknown}.")
    if member.member_id != member_id:
        message = f"The instance id {instance_id} now belongs to {member.member_id}."
        raise KafkaError(ErrorCode.FENCED_INSTANCE_ID, message)
    return member


class Deadlines:
    def __init__(self, timers: Timers, remove: Callable[[Any, Any], None]) -> None:
        """`remove` takes a group and its late member. If it raises KafkaError, it is retried."""
        self._timers, self._remove = timers, remove

    def renew_session(self, group: _Group, member: _Member, timeout_ms: int) -> None:
        self._expel_in(timeout_ms, group, member, _SESSION)

    def start_rebalance(self, group: _Group, member: _Member, timeout_ms: int) -> None:
        """The time runs from when the member is first told to act."""
        if not self._timers.is_scheduled((member, _REBALANCE)):
            self._expel_in(timeout_ms, group, member, _REBALANCE)

    def end_rebalance(self, member: _Member) -> None:
        self._timers.cancel((member, _REBALANCE))

    def forget(self, member: _Member) -> None:
        self._timers.cancel((member, _SESSION))
        self.end_rebalance(member)

    def _expel_in(self, delay_ms: int, group: _Group, member: _Member, reason: str) -> None:
        expel = partial(self._expel, group, member, reason)
        self._timers.schedule((member, reason), delay_ms, expel)

    def _expel(self, group: _Group, member: _Member, reason: str) -> None:
        try:
            self._remove(group, member)
        except KafkaError:
            self._expel_in(WRITE_RETRY_MS, group, member, reason)
        else:
            logger.info("Group %r drops %r, which %s.", group.group_id, member.member_id, reason)
