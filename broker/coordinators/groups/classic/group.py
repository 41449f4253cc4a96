"""A classic group's members and generation, and the record that stores them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from enum import Enum

from ottla.broker.coordinators.groups.classic import consumer_protocol
from ottla.broker.coordinators.groups.records import (
    GroupMetadataKey,
    GroupMetadataValue,
    MemberMetadata,
    Record,
)
from ottla.broker.coordinators.runtime.room import weigh
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.join_group import JoinGroupResponse
from ottla.protocol.messages.sync_group import SyncGroupResponse

JoinReply = Callable[[JoinGroupResponse], None]
SyncReply = Callable[[SyncGroupResponse], None]

_GROUP_BYTES = 1500
_MEMBER_BYTES = 2000
_PENDING_ID_BYTES = 700
# So much always counts, so that an ordinary member can rejoin however full the memory is.
_USUAL_OFFER_BYTES = 2000
_USUAL_ASSIGNMENT_BYTES = 500
_MOST_KNOWN_TOPICS = 200_000


def group_size(group_id: str) -> int:
    """The tables of offsets and the mirror each have a copy of its name."""
    return _GROUP_BYTES + 4 * weigh(group_id)


def member_size(names: list[str | None], protocols: Mapping[str, bytes]) -> int:
    offer = weigh([*names, *protocols, *protocols.values()])
    return _MEMBER_BYTES + max(offer, _USUAL_OFFER_BYTES)


def assignments_size(assignments: Iterable[bytes]) -> int:
    return sum(max(len(each) - _USUAL_ASSIGNMENT_BYTES, 0) for each in assignments)


class GroupState(Enum):
    EMPTY = "Empty"
    """From PREPARING_REBALANCE, when nobody is left."""
    PREPARING_REBALANCE = "PreparingRebalance"
    """From any other state. Waits for every member's JoinGroup."""
    COMPLETING_REBALANCE = "CompletingRebalance"
    """From PREPARING_REBALANCE. Waits for the leader's assignment to be committed."""
    STABLE = "Stable"
    """From COMPLETING_REBALANCE."""

    # A consumer group is EMPTY, STABLE or one of these, as its epochs say.
    ASSIGNING = "Assigning"
    """The targets are older than the group's epoch."""
    RECONCILING = "Reconciling"
    """Some member has not reached its target."""
    NOT_READY = "NotReady"
    """A Streams group whose topics are not all there."""


class Member:
    def __init__(self, member_id: str, group_instance_id: str | None) -> None:
        self.member_id = member_id
        self.group_instance_id = group_instance_id
        self.client_id = ""
        self.client_host = ""
        self.session_timeout_ms = 0
        self.rebalance_timeout_ms = 0
        # Metadata by protocol name, in the member's order of preference.
        self.protocols: dict[str, bytes] = {}
        self.assignment = b""
        # True until its first rebalance ends.
        self.is_new = False
        self.size = 0


class ClassicGroup:
    TYPE = "classic"

    def __init__(self, group_id: str) -> None:
        self.group_id = group_id
        self.state = GroupState.EMPTY
        self.state_timestamp_ms: int | None = None
        self.generation_id = 0
        # Empty for a group that has only ever stored offsets.
        self.protocol_type = ""
        self.protocol_name: str | None = None
        self.leader_id: str | None = None
        self.members: dict[str, Member] = {}
        self.static_members: dict[str, Member] = {}
        # With a comma around each, as a set would take ten times the memory. None if unknown.
        self.subscribed_topics: str | None = None
        self.size = group_size(group_id)
        """About how many bytes it holds."""
        self.assigned_size = self._generation_size = 0
        self._supporters: Counter[str] = Counter()

        # The rest concerns a rebalance in progress, and is not stored.
        self.pending_member_ids: set[str] = set()
        self.unsynced_member_ids: set[str] = set()
        self.awaiting_join: dict[str, JoinReply] = {}
        self.awaiting_sync: dict[str, SyncReply] = {}
        self.in_initial_delay = False
        self.joined_during_delay = False

    @property
    def is_consumer_group(self) -> bool:
        return self.protocol_type == consumer_protocol.CONSUMER_PROTOCOL_TYPE

    @property
    def rebalance_timeout_ms(self) -> int:
        return max((member.rebalance_timeout_ms for member in self.members.values()), default=0)

    def add(self, member: Member) -> None:
        self.members[member.member_id] = member
        if member.group_instance_id is not None:
            self.static_members[member.group_instance_id] = member
        self._supporters.update(member.protocols.keys())
        member.size = self.size_of(member, member.protocols)
        self.size += member.size
        if self.leader_id is None:
            self.leader_id = member.member_id

    def remove(self, member: Member) -> None:
        del self.members[member.member_id]
        if member.group_instance_id is not None:
            self.static_members.pop(member.group_instance_id, None)
        self._supporters -= Counter(member.protocols.keys())
        self.size -= member.size
        self.unsynced_member_ids.discard(member.member_id)
        if self.leader_id == member.member_id:
            self.leader_id = next(iter(self.members), None)

    def set_protocols(self, member: Member, protocols: dict[str, bytes]) -> None:
        self._supporters -= Counter(member.protocols.keys())
        self._supporters.update(protocols.keys())
        member.protocols, size = protocols, self.size_of(member, protocols)
        self.size, member.size = self.size + size - member.size, size

    def size_of(self, member: Member, protocols: Mapping[str, bytes]) -> int:
        names = [member.member_id, member.group_instance_id, member.client_id, self.protocol_type]
        return member_size(names, protocols)

    def add_pending(self, member_id: str) -> None:
        self.pending_member_ids.add(member_id)
        self.size += _PENDING_ID_BYTES + weigh(member_id)

    def remove_pending(self, member_id: str) -> None:
        self.size -= _PENDING_ID_BYTES + weigh(member_id)
        self.pending_member_ids.remove(member_id)

    def supports(self, protocol_type: str, protocol_names: Collection[str]) -> bool:
        if not self.members:
            return bool(protocol_type and protocol_names)
        return protocol_type == self.protocol_type and any(
            self._supporters[name] == len(self.members) for name in protocol_names
        )

    def identify(self, member_id: str, group_instance_id: str | None) -> ErrorCode:
        if group_instance_id is not None:
            holder = self.static_members.get(group_instance_id)
            if holder is None:
                return ErrorCode.UNKNOWN_MEMBER_ID
            if holder.member_id != member_id:
                return ErrorCode.FENCED_INSTANCE_ID
        return ErrorCode.NONE if member_id in self.members else ErrorCode.UNKNOWN_MEMBER_ID

    def check_generation(
        self, member_id: str, group_instance_id: str | None, generation_id: int
    ) -> ErrorCode:
        error = self.identify(member_id, group_instance_id)
        if not error and generation_id != self.generation_id:
            return ErrorCode.ILLEGAL_GENERATION
        return error

    def tombstones(self) -> list[Record]:
        return [(GroupMetadataKey(group=self.group_id), None)]

    def may_be_reading(self, topic: str) -> bool:
        if self.subscribed_topics is None:
            return self.is_consumer_group
        return f",{topic}," in self.subscribed_topics

    def metadata_of(self, member: Member) -> bytes:
        return member.protocols.get(self.protocol_name or "", b"")

    def begin_generation(self, now_ms: int) -> None:
        self.generation_id += 1
        self.protocol_name = elect_protocol([m.protocols for m in self.members.values()])
        self.state, self.state_timestamp_ms = GroupState.COMPLETING_REBALANCE, now_ms
        self.unsynced_member_ids = set(self.members)
        self.read_subscriptions()

    def to_record(self, assignments: Mapping[str, bytes], now_ms: int) -> GroupMetadataValue:
        return GroupMetadataValue(
            protocol_type=self.protocol_type,
            generation=self.generation_id,
            protocol=self.protocol_name,
            leader=self.leader_id,
            current_state_timestamp=now_ms,
            members=[
                self.stored(member, assignments.get(member.member_id, b""))
                for member in self.members.values()
            ],
        )

    def stored(self, member: Member, assignment: bytes) -> MemberMetadata:
        return MemberMetadata(
            member_id=member.member_id,
            group_instance_id=member.group_instance_id,
            client_id=member.client_id,
            client_host=member.client_host,
            rebalance_timeout=member.rebalance_timeout_ms,
            session_timeout=member.session_timeout_ms,
            subscription=self.metadata_of(member),
            assignment=assignment,
        )

    def replay(self, value: GroupMetadataValue) -> None:
        """The only way into STABLE and EMPTY, for live traffic and loading alike."""
        stored_ids = {stored.member_id for stored in value.members}
        for member in [m for m in self.members.values() if m.member_id not in stored_ids]:
            self.remove(member)
        for stored in value.members:
            self._replay_member(stored, value.protocol or "")
        self.protocol_type = value.protocol_type
        self.generation_id = value.generation
        self.protocol_name = value.protocol
        self.leader_id = value.leader if self.members else None
        self.state = GroupState.STABLE if self.members else GroupState.EMPTY
        timestamp_ms = value.current_state_timestamp
        self.state_timestamp_ms = None if timestamp_ms < 0 else timestamp_ms
        self.assigned_size = assignments_size(stored.assignment for stored in value.members)
        self.read_subscriptions()

    def _replay_member(self, stored: MemberMetadata, protocol_name: str) -> None:
        member = self.members.get(stored.member_id)
        if member is None:
            # Only the chosen protocol is stored. A live member keeps the others that it offered.
            member = Member(stored.member_id, stored.group_instance_id)
            member.protocols = {protocol_name: stored.subscription}
            member.client_id = stored.client_id
            self.add(member)
        member.client_id = stored.client_id
        member.client_host = stored.client_host
        member.session_timeout_ms = stored.session_timeout
        member.rebalance_timeout_ms = (
            stored.session_timeout if stored.rebalance_timeout < 0 else stored.rebalance_timeout
        )
        member.assignment = stored.assignment

    def read_subscriptions(self) -> None:
        self.subscribed_topics = self._all_subscriptions() if self.is_consumer_group else None
        names = [self.subscribed_topics, self.protocol_type, self.protocol_name]
        size = self.assigned_size + weigh(names)
        self.size, self._generation_size = self.size + size - self._generation_size, size

    def _all_subscriptions(self) -> str | None:
        subscribed: set[str] = set()
        for metadata in {self.metadata_of(member) for member in self.members.values()}:
            topics = consumer_protocol.subscribed_topics(metadata)
            if topics is None or len(subscribed) > _MOST_KNOWN_TOPICS:
                return None
            subscribed.update(name for name in topics if name.isascii() and "," not in name)
        return f",{','.join(subscribed)},"


def elect_protocol(offers: Collection[Iterable[str]]) -> str:
    """Each member votes for its favourite among the protocols that all of them offer."""
    common = set.intersection(*(set(offer) for offer in offers))
    votes = Counter(next(name for name in offer if name in common) for offer in offers)
    return votes.most_common(1)[0][0]
