"""Groups of every kind: their members, their offsets and their lag."""

import contextlib
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

from ottla._client import lag, members
from ottla._client.client import NO_LEADER, Client, TopicPartition, by_topic, not_found
from ottla._client.connection import Connection
from ottla._client.errors import ClientError, DeniedError, UnavailableError, check, check_partition
from ottla._client.members import Member
from ottla._client.offsets import Offsets, answers_in
from ottla._client.shares import offsets as share_offsets
from ottla.protocol.messages import offset_commit
from ottla.protocol.messages.delete_groups import DeleteGroupsRequest
from ottla.protocol.messages.list_groups import ListGroupsRequest
from ottla.protocol.messages.offset_fetch import OffsetFetchRequest

T = TypeVar("T")

_OFFSETS_TOPIC = "__consumer_offsets"


class PartitionLag(NamedTuple):
    """Where a group stands in one partition. None is unknown, or not committed."""

    topic: str
    partition: int
    offset: int | None
    end_offset: int | None
    lag: int | None
    lag_seconds: float | None
    lag_is_exact: bool
    client_id: str | None


class TotalLag(NamedTuple):
    """The lag in some partitions together. It is unknown if that of one of them is."""

    lag: int | None
    lag_seconds: float | None
    lag_is_exact: bool
    lag_at_least: int


class Group(NamedTuple):
    name: str
    state: str
    protocol: str
    coordinator: int
    lag: int | None
    lag_seconds: float | None
    lag_is_exact: bool
    lag_at_least: int
    members: list[Member]
    partitions: list[PartitionLag]


class Roster(NamedTuple):
    state: str
    protocol: str
    coordinator: int
    members: list[Member]
    offsets: Offsets
    """A share group's are its start offsets."""
    unfinished: dict[TopicPartition, int | None]
    """For each partition of a share group, how many offsets it has yet to finish, if known."""

    @property
    def exists(self) -> bool:
        return self.state != members.DEAD or bool(self.offsets)

    @property
    def is_share(self) -> bool:
        return self.protocol == members.SHARE

    @property
    def topics(self) -> set[str]:
        """Those in which it has a place."""
        return {each.topic for each in [*self.offsets, *self.unfinished]}


def names(client: Client, coordinator: int | None = None) -> list[str]:
    """Those of all brokers, or of one."""

    def attempt() -> list[str]:
        client.metadata([])
        node_ids = list(client.brokers) if coordinator is None else [coordinator]
        found = set()
        for response in client.ask_each(dict.fromkeys(node_ids, ListGroupsRequest())).values():
            if isinstance(response, UnavailableError):
                raise response
            check(response, "Cannot list the groups")
            found |= {each.group_id for each in response.groups}
        return sorted(found)

    return client.retrying(attempt)


def are_some_offline(client: Client) -> bool:
    """Whether there may be groups that no broker lists, as none can coordinate them."""
    [topic] = client.metadata([_OFFSETS_TOPIC]).topics
    return any(each.leader_id == NO_LEADER for each in topic.partitions)


def describe(client: Client, meter: lag.LagMeter, name: str) -> Group:
    if not (found := roster(client, name)).exists:
        raise unknown_group(client, name)
    return _measured(client, meter, {name: found})[0]


def describe_all(
    client: Client, meter: lag.LagMeter, coordinator: int | None = None
) -> list[Group]:
    """Leaves out those that the user may list but not look into."""
    rosters = {}
    for name in names(client, coordinator):
        with contextlib.suppress(DeniedError):
            if (found := roster(client, name)).exists:
                rosters[name] = found
    return _measured(client, meter, rosters)


def _measured(client: Client, meter: lag.LagMeter, rosters: dict[str, Roster]) -> list[Group]:
    read = {topic for each in rosters.values() for topic in each.topics}
    read |= {at.topic for each in rosters.values() for m in each.members for at in m.assignment}
    counts = {topic.name or "": len(topic.partitions) for topic in client.metadata(read).topics}
    starts = {name: _starts(each, counts) for name, each in rosters.items()}
    lags = meter.measure(client, {position for own in starts.values() for position in own.items()})
    return [_group(name, each, starts[name], lags) for name, each in rosters.items()]


def _starts(found: Roster, partition_counts: dict[str, int]) -> Offsets:
    """A partition with no commit is measured from its start, to learn whether it is empty.

    Without an assignment to tell, a group is taken to read the whole of each of its topics.
    """
    assigned = [
        each
        for member in found.members
        for each in member.assignment
        # A Streams task may read several topics, of which some have fewer partitions.
        if each.partition < (partition_counts.get(each.topic) or each.partition + 1)
    ]
    owned = assigned or [
        TopicPartition(topic, index)
        for topic in found.topics
        for index in range(partition_counts.get(topic, 0))
    ]
    return dict.fromkeys(owned, 0) | found.offsets


def unknown_group(client: Client, name: str) -> Exception:
    return not_found("group", name, names(client), "ottla groups list")


def roster(client: Client, group: str) -> Roster:
    def ask(connection: Connection, node_id: int) -> Roster:
        state, protocol, present = members.describe(connection, group)
        if protocol != members.SHARE:
            return Roster(state, protocol, node_id, present, _offsets(connection, group), {})
        progress = share_offsets.describe(connection, group)
        starts = {at: start for at, (start, _) in progress.items() if start is not None}
        unfinished = {at: each.unfinished for at, each in progress.items()}
        return Roster(state, protocol, node_id, present, starts, unfinished)

    return _at_coordinator(client, group, ask)


def _offsets(connection: Connection, group: str) -> Offsets:
    response = connection.call(OffsetFetchRequest(group_id=group, topics=None))
    check(response, f"Cannot read the offsets of group {group!r}")
    return {p: a.committed_offset for p, a in answers_in(response) if a.committed_offset >= 0}


def commit(client: Client, group: str, offsets: Offsets) -> None:
    """The broker refuses this while the group has members."""
    topics = [
        offset_commit.OffsetCommitRequestTopic(
            name=topic,
            partitions=[
                offset_commit.OffsetCommitRequestPartition(
                    partition_index=each.partition, committed_offset=offsets[each]
                )
                for each in own
            ],
        )
        for topic, own in by_topic(offsets).items()
    ]

    def ask(connection: Connection, _: int) -> None:
        request = offset_commit.OffsetCommitRequest(group_id=group, topics=topics)
        for partition, answer in answers_in(connection.call(request)):
            check_partition(answer, f"Cannot commit {partition} for group {group!r}")

    _at_coordinator(client, group, ask)


def move(client: Client, group: str, offsets: Offsets, is_share: bool) -> None:
    if is_share:
        _at_coordinator(client, group, lambda to, _: share_offsets.alter(to, group, offsets))
    else:
        commit(client, group, offsets)


def delete(client: Client, group: str) -> None:
    def ask(connection: Connection, _: int) -> None:
        [result] = connection.call(DeleteGroupsRequest(groups_names=[group])).results
        check(result, f"Cannot delete group {group!r}")

    _at_coordinator(client, group, ask)


def _at_coordinator(client: Client, group: str, ask: Callable[[Connection, int], T]) -> T:
    return client.retrying(lambda: ask(*client.coordinator(group, f"Cannot reach group {group!r}")))


def _group(name: str, found: Roster, starts: Offsets, lags: dict[lag.Position, lag.Lag]) -> Group:
    owners: dict[TopicPartition, set[str]] = {}
    for member in found.members:
        for each in member.assignment:
            owners.setdefault(each, set()).add(member.client_id)
    partitions = []
    for partition, start in sorted(starts.items()):
        offset, behind = found.offsets.get(partition), lags.get((partition, start))
        if behind and offset is not None and found.is_share:
            behind = _without_finished(behind, offset, found.unfinished[partition])
        end, records, seconds, is_exact = behind or (None, None, None, False)
        if offset is None and records:
            # Only the consumer knows how much of this it has read, or whether it ever will.
            records, seconds, is_exact = None, None, False
        owner = ",".join(sorted(owners[partition])) if partition in owners else None
        partitions.append(PartitionLag(*partition, offset, end, records, seconds, is_exact, owner))
    summary = total(partitions)
    return Group(
        name, found.state, found.protocol, found.coordinator, *summary, found.members, partitions
    )


def _without_finished(counted: lag.Lag, start: int, unfinished: int | None) -> lag.Lag:
    """A share group finishes records in any order, and the broker counts offsets, not records.

    Each of the two counts is exact unless the other has found something to leave out.
    """
    if unfinished is None:
        return counted._replace(is_exact=counted.is_exact and not counted.records)
    if not (records := min(counted.records, unfinished)):
        return counted._replace(records=0, seconds=0.0, is_exact=True)
    is_exact = max(counted.records, unfinished) >= counted.end_offset - start
    return counted._replace(records=records, is_exact=counted.is_exact and is_exact)


def total(partitions: Collection[PartitionLag]) -> TotalLag:
    records = sum(each.lag or 0 for each in partitions)
    is_known = bool(partitions) and all(each.lag is not None for each in partitions)
    ages = [each.lag_seconds for each in partitions if each.lag_seconds]
    seconds = max(ages, default=0.0 if is_known and not records else None)
    is_exact = is_known and all(each.lag_is_exact for each in partitions)
    return TotalLag(records if is_known else None, seconds, is_exact, records)


def moves(found: Roster, offsets: Offsets) -> list[dict[str, Any]]:
    """What committing those offsets would change."""
    return [
        {**each._asdict(), "old_offset": found.offsets.get(each), "new_offset": offset}
        for each, offset in sorted(offsets.items())
    ]


def require_stopped(name: str, found: Roster) -> None:
    if count := len(found.members):
        present = f"{count:,} member{'s' * (count != 1)}"
        raise ClientError(f"Group {name!r} has {present}. Stop its consumers first.")
