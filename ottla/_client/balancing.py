"""Evens out replicas and preferred leaders over brokers, copying little."""

import itertools
from collections import Counter
from collections.abc import Mapping

from ottla._client.moves import Plan

Racks = Mapping[int, str | None]


def balance(current: Plan, racks: Racks, replica_count: int | None = None) -> Plan:
    """Returns the partitions that change. `racks` names the brokers that are to hold them.

    No move narrows the racks that a partition is on, even if that leaves brokers uneven.
    """
    plan = {name: _kept(old, racks, replica_count) for name, old in current.items()}
    load = Counter(dict.fromkeys(racks, 0))
    load.update(broker for replicas in plan.values() for broker in replicas)
    for name, replicas in plan.items():
        while len(replicas) < (replica_count or len(current[name])):
            used = [racks[broker] for broker in replicas]
            free = [broker for broker in racks if broker not in replicas]
            replicas.append(min(free, key=lambda b: (used.count(racks[b]), load[b])))
            load[replicas[-1]] += 1
    # Each pass takes one partition of every topic in turn, so that no topic moves as a whole.
    in_turn = [plan[name] for name in sorted(plan, key=lambda name: name.partition)]
    while sum(_shed_replica(replicas, load, racks) for replicas in in_turn):
        pass
    leaders = Counter(dict.fromkeys(racks, 0))
    leaders.update(replicas[0] for replicas in in_turn)
    while any(_shed_leader(source, in_turn, leaders) for source, _ in leaders.most_common()):
        pass
    return {name: replicas for name, replicas in plan.items() if replicas != current[name]}


def _kept(replicas: list[int], racks: Racks, most: int | None) -> list[int]:
    """Those that share a rack with an earlier one are the first to go."""
    usable = [broker for broker in replicas if broker in racks]
    used = [racks[broker] for broker in usable]
    by_need = sorted(range(len(usable)), key=lambda at: used[:at].count(used[at]))
    return [usable[at] for at in sorted(by_need[:most])]


def _shed_replica(replicas: list[int], load: Counter[int], racks: Racks) -> bool:
    spread = len({racks[broker] for broker in replicas})
    sources = sorted(replicas, key=load.__getitem__)[::-1]
    for source, target in itertools.product(sources, sorted(racks, key=load.__getitem__)):
        moved = [target if broker == source else broker for broker in replicas]
        is_better = target not in replicas and load[source] - load[target] > 1
        if is_better and len({racks[broker] for broker in moved}) >= spread:
            replicas[:] = moved
            load[source] -= 1
            load[target] += 1
            return True
    return False


def _shed_leader(source: int, partitions: list[list[int]], leaders: Counter[int]) -> bool:
    """Passes one leadership to a broker that has two fewer, through others if need be."""
    if leaders[source] - min(leaders.values()) < 2:
        return False
    paths: dict[int, list[tuple[list[int], int]]] = {source: []}
    queue = [source]
    for broker in queue:
        for replicas in partitions:
            for target in replicas[1:] if replicas[0] == broker else ():
                if target in paths:
                    continue
                paths[target] = [*paths[broker], (replicas, target)]
                queue.append(target)
                if leaders[source] - leaders[target] > 1:
                    for reordered, leader in paths[target]:
                        reordered.insert(0, reordered.pop(reordered.index(leader)))
                    leaders[source] -= 1
                    leaders[target] += 1
                    return True
    return False
