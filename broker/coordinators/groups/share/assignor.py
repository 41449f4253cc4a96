"""Kafka's `simple` assignor: each partition has as few members as leaves no member idle."""

from collections import deque
from collections.abc import Collection, Mapping, Sequence

from ottla.broker.coordinators.groups.consumer.progress import Partition

Targets = Mapping[str, Collection[Partition]]


def assign(
    subscriptions: Mapping[str, Sequence[str]],
    partitions: Mapping[str, Sequence[Partition]],
    previous: Targets,
) -> dict[str, set[Partition]]:
    """Takes sorted topics by member, and the partitions to be assigned by topic.

    Members that all want the same topics share them as one pool. Otherwise each topic is a pool.
    """
    members = sorted(subscriptions)
    subscribers: dict[str, list[str]] = {}
    for member in members:
        for topic in subscriptions[member]:
            if topic in partitions:
                subscribers.setdefault(topic, []).append(member)
    pools = [(subscribers[topic], partitions[topic]) for topic in subscribers]
    if all(len(each) == len(members) for each in subscribers.values()):
        pools = [(members, [partition for _, pool in pools for partition in pool])]
    targets: dict[str, set[Partition]] = {member: set() for member in members}
    holders: dict[Partition, list[str]] = {}
    for member in members:
        for partition in previous.get(member, ()):
            holders.setdefault(partition, []).append(member)
    for sharers, pool in pools:
        if pool:
            for member, share in _share_out(sharers, pool, holders).items():
                targets[member] |= share
    return targets


def _share_out(
    members: Sequence[str], pool: Sequence[Partition], holders: Mapping[Partition, Sequence[str]]
) -> dict[str, set[Partition]]:
    """Each partition gets as many members as any other, and shares differ by one at most."""
    places = dict.fromkeys(pool, -(-len(members) // len(pool)))
    least, larger_shares = divmod(sum(places.values()), len(members))
    shares: dict[str, set[Partition]] = {member: set() for member in members}

    def give(member: str, partition: Partition) -> None:
        shares[member].add(partition)
        places[partition] -= 1

    kept = [(m, partition) for partition in pool for m in holders.get(partition, ()) if m in shares]
    for member, partition in kept:
        if places[partition] and len(shares[member]) < least:
            give(member, partition)
    for member, partition in kept:
        share = shares[member]
        if larger_shares and places[partition] and len(share) == least and partition not in share:
            give(member, partition)
            larger_shares -= 1

    # Where partitions have several members, `least` is one, so nobody is dealt one twice here.
    free = deque(partition for partition in pool for _ in range(places[partition]))
    for count in range(least):
        for member in members:
            if len(shares[member]) == count:
                give(member, free.popleft())
    for partition in free:
        takers = (m for m in members if len(shares[m]) == least and partition not in shares[m])
        give(next(takers), partition)
    return shares
