"""The `sticky` assignor.

Members' numbers of active tasks differ by at most one. Within that, a task stays where it is, or
else goes to a member that has its state. No process has two copies of a task.

The largest groups take a second, so the work is a generator that its caller can pause.
"""

import heapq
import itertools
from collections import defaultdict, deque
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ottla.broker.coordinators.groups.streams.progress import Task, Tasks

# Bounds the work for a standby where nearly every process has tags of its own.
_RACK_SEARCH_WIDTH = 16


class Candidate(NamedTuple):
    member_id: str
    process_id: str
    previous: Tasks = Tasks()
    offsets: Mapping[Task, int] = {}
    """How far the state on its disk goes."""
    racks: frozenset[tuple[str, str]] = frozenset()
    """Those of its tags that copies of a task should not share."""


def assign(
    candidates: Iterable[Candidate],
    tasks: Collection[Task],
    stateful: Collection[Task],
    copies: int,
) -> Generator[int, None, dict[str, Tasks]]:
    """`copies` is how many standbys each of the `stateful` tasks should have.

    It yields the effort of each step, in tasks or members looked at.
    """
    board = _Board(candidates)
    if board.seats:
        yield from board.find_state()
        yield from board.place_active(tasks)
        yield from board.place_standbys(sorted(stateful), min(copies, len(board.processes) - 1))
    return {
        seat.who.member_id: Tasks(frozenset(seat.active), frozenset(seat.standby))
        for seat in board.seats
    }


class _Seat:
    def __init__(self, who: Candidate, rank: int) -> None:
        self.who, self.rank = who, rank
        self.active: list[Task] = []
        self.standby: list[Task] = []

    @property
    def load(self) -> int:
        return len(self.active) + len(self.standby)

    def __lt__(self, other: "_Seat") -> bool:
        return (self.load, self.rank) < (other.load, other.rank)


_Process = list[_Seat]
"""A heap, with its idlest member first."""
_Rack = list[_Process]
"""A heap of the processes that have the same tags. Lists compare by their first items."""


class _Board:
    def __init__(self, candidates: Iterable[Candidate]) -> None:
        by_process = defaultdict(list)
        for each in sorted(candidates, key=lambda each: (each.process_id, each.member_id)):
            by_process[each.process_id].append(each)
        # Every process's first thread comes before any second, so that few tasks spread out.
        in_turn = itertools.chain.from_iterable(itertools.zip_longest(*by_process.values()))
        self.seats = [_Seat(each, rank) for rank, each in enumerate(filter(None, in_turn))]
        self._rack_count = len({seat.who.racks for seat in self.seats})
        self.processes: dict[str, list[_Seat]] = defaultdict(list)
        self._holders: dict[Task, list[_Seat]] = defaultdict(list)
        self._warm: dict[Task, list[_Seat]] = defaultdict(list)
        for seat in self.seats:
            self.processes[seat.who.process_id].append(seat)

    def find_state(self) -> Iterator[int]:
        for seat in self.seats:
            known = seat.who.previous.both.union(seat.who.offsets)
            for task in known:
                self._warm[task].append(seat)
            yield len(known)

    def _warmest_first(self, task: Task) -> list[_Seat]:
        def coldness(seat: _Seat) -> tuple[bool, bool, int, int]:
            had, offset = seat.who.previous, seat.who.offsets.get(task, 0)
            return task not in had.active, task not in had.standby, -offset, seat.load

        return sorted(self._warm[task], key=coldness)

    def _give(self, task: Task, seat: _Seat) -> None:
        """A task's first holder runs it."""
        (seat.standby if self._holders[task] else seat.active).append(task)
        self._holders[task].append(seat)

    def place_active(self, tasks: Collection[Task]) -> Iterator[int]:
        share, spare = divmod(len(tasks), len(self.seats))
        # By partition, so that a member with too many keeps some of each subtopology.
        mixed = sorted(tasks, key=lambda task: task[::-1])
        for only_owners, task in itertools.product((True, False), mixed):
            for seat in () if self._holders[task] else self._warmest_first(task):
                has_room = seat.load < share + (spare > 0)
                if has_room and (task in seat.who.previous.active or not only_owners):
                    spare -= seat.load == share
                    self._give(task, seat)
                    break
            yield 1 + len(self._warm[task])
        idlest = sorted(self.seats)
        for task in sorted(task for task in tasks if not self._holders[task]):
            seat = heapq.heappop(idlest)
            self._give(task, seat)
            heapq.heappush(idlest, seat)
            yield 1

    def place_standbys(self, tasks: Sequence[Task], copies: int) -> Iterator[int]:
        total = sum(seat.load for seat in self.seats) + copies * len(tasks)
        share = -(-total // len(self.seats))
        for task in tasks:
            for seat in self._warmest_first(task):
                is_wanted = len(self._holders[task]) <= copies and seat.load < share
                if is_wanted and self._is_apart(task, seat) and self._is_spread(task, seat):
                    self._give(task, seat)
            yield 1 + len(self._warm[task])
        by_racks: dict[object, _Rack] = defaultdict(list)
        for process in sorted(sorted(seats) for seats in self.processes.values()):
            by_racks[process[0].who.racks].append(process)
        racks = deque(by_racks.values())
        for task in tasks:
            while len(self._holders[task]) <= copies:
                self._place_standby(task, itertools.islice(racks, _RACK_SEARCH_WIDTH))
                racks.rotate(-_RACK_SEARCH_WIDTH)
                yield 1 + min(len(racks), _RACK_SEARCH_WIDTH)

    def _place_standby(self, task: Task, racks: Iterable[_Rack]) -> None:
        """Does nothing if every process in these racks has the task."""
        taken: list[tuple[_Rack, _Process]] = []
        offers: list[_Process] = []
        for rack in racks:
            while rack:
                taken.append((rack, process := heapq.heappop(rack)))
                if self._is_apart(task, process[0]):
                    offers.append(process)
                    break
        if offers:
            chosen = min(offers, key=lambda offer: (self._shared_racks(task, offer[0]), offer[0]))
            self._give(task, chosen[0])
            heapq.heapreplace(chosen, chosen[0])
        for rack, process in taken:
            heapq.heappush(rack, process)

    def _is_apart(self, task: Task, seat: _Seat) -> bool:
        return all(other.who.process_id != seat.who.process_id for other in self._holders[task])

    def _is_spread(self, task: Task, seat: _Seat) -> bool:
        """Whether it is in another rack than the task's holders, or they are in every rack."""
        covered = {other.who.racks for other in self._holders[task]}
        return len(covered) == self._rack_count or not self._shared_racks(task, seat)

    def _shared_racks(self, task: Task, seat: _Seat) -> int:
        return sum(len(seat.who.racks & other.who.racks) for other in self._holders[task])
