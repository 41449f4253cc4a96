"""Which faults a test's requests make possible, and what each is called."""

import enum
import itertools
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

from ottla.protocol.messages.share_acknowledge import AcknowledgeType
from ottla.testing._faults import require_known
from ottla.testing._journal import Request


class Kind(enum.StrEnum):
    LOST_REPLY = "lost-reply"
    ERROR = "error"
    REBALANCE = "rebalance"
    CUT_OFF = "cut-off"
    LOCK_EXPIRES = "lock-expires"
    BROKER_DIES = "broker-dies"


KINDS = {
    "Produce": (Kind.LOST_REPLY, Kind.ERROR, Kind.BROKER_DIES),
    "OffsetCommit": (Kind.REBALANCE, Kind.CUT_OFF, Kind.LOST_REPLY, Kind.ERROR, Kind.BROKER_DIES),
    "TxnOffsetCommit": (Kind.REBALANCE, Kind.LOST_REPLY, Kind.ERROR, Kind.BROKER_DIES),
    "EndTxn": (Kind.LOST_REPLY, Kind.ERROR, Kind.BROKER_DIES),
    "ShareAcknowledge": (Kind.LOCK_EXPIRES, Kind.LOST_REPLY, Kind.BROKER_DIES),
    "Fetch": (Kind.BROKER_DIES,),
    "ShareFetch": (Kind.BROKER_DIES,),
}
FETCHES = ("Fetch", "ShareFetch")
COMMITS = ("OffsetCommit", "TxnOffsetCommit")
_OF_SHARE_SESSIONS = ("ShareFetch", "ShareAcknowledge")
_FINISHING = {AcknowledgeType.ACCEPT, AcknowledgeType.REJECT}


class Case(NamedTuple):
    api: str
    position: int
    """From 1. For Produce it counts records, since batching differs from run to run."""
    kind: Kind

    def __str__(self) -> str:
        return f"{self.api}:{self.position}:{self.kind}"

    @classmethod
    def parse(cls, name: str) -> Self:
        if not (found := re.fullmatch(r"(\w+):([1-9][0-9]{0,6}):([\w-]+)", name)):
            raise ValueError(f"A fault is named like Produce:1:lost-reply, not {name!r}.")
        api, position, kind = found.groups()
        require_known(api, KINDS, "API with faults called")
        require_known(kind, KINDS[api], f"{api} fault called")
        return cls(api, int(position), Kind(kind))

    def error(self, acks: int | None) -> str:
        """What a fault of the kind ERROR answers. Every client knows it to be retriable."""
        if self.api != "Produce":
            return "COORDINATOR_LOAD_IN_PROGRESS"
        # The first uses up one of librdkafka's retries, but only acks=all can get it.
        return "NOT_ENOUGH_REPLICAS" if acks == -1 else "NOT_LEADER_OR_FOLLOWER"


def batches_in(request: Request) -> list[dict[str, Any]]:
    return [
        batch
        for topic in request.fields.get("topic_data", ())
        for partition in topic["partition_data"]
        for batch in partition["records"]
    ]


def acknowledgements_in(request: Request) -> Iterator[tuple[int, int, int, set[int]]]:
    """Each partition, first and last offset, and what is said of those."""
    for topic in request.fields["topics"] if request.api in _OF_SHARE_SESSIONS else ():
        for partition in topic["partitions"]:
            for each in partition["acknowledgement_batches"]:
                offsets = each["first_offset"], each["last_offset"]
                yield partition["partition_index"], *offsets, set(each["acknowledge_types"])


def counted_as(request: Request) -> str | None:
    """Whether a client sends acknowledgements alone or with a fetch is a matter of timing."""
    if any(kinds & _FINISHING for *_, kinds in acknowledgements_in(request)):
        return "ShareAcknowledge"
    return None if request.api == "ShareAcknowledge" else request.api


def positions_taken(request: Request) -> int:
    return max(sum(batch["record_count"] for batch in batches_in(request)), 1)


def plan(requests: Sequence[Request]) -> list[Case]:
    """All the cases, in an order that covers much if it is cut short."""
    streams: dict[object, list[list[Case]]] = {}
    taken = Counter[str]()
    for request in requests:
        if (api := counted_as(request)) is None:
            continue
        position = taken[api] + 1
        taken[api] += positions_taken(request)
        # How many fetches there are is a matter of timing.
        if api in KINDS and (api not in FETCHES or position == 1):
            cases = [Case(api, position, kind) for kind in KINDS[api] if _can_meet(request, kind)]
            streams.setdefault((api, request.client, *sorted(request.topics)), []).append(cases)
    by_api = sorted(streams.values(), key=lambda stream: list(KINDS).index(stream[0][0].api))
    rounds = itertools.zip_longest(*map(_spread, by_api), fillvalue=())
    return [case for each_round in rounds for cases in each_round for case in cases]


def _can_meet(request: Request, kind: Kind) -> bool:
    if kind in (Kind.REBALANCE, Kind.CUT_OFF):
        return bool(request.fields.get("member_id"))
    return kind is not Kind.LOST_REPLY or request.fields.get("acks") != 0


def _spread(stream: Sequence[list[Case]]) -> Iterator[Sequence[Case]]:
    """The first, the last, and then the middle of each gap."""
    last = len(stream) - 1
    yield from (stream[index] for index in sorted({0, last}))
    gaps = deque([(0, last)])
    while gaps:
        low, high = gaps.popleft()
        if (middle := (low + high) // 2) > low:
            yield stream[middle]
            gaps += [(low, middle), (middle, high)]
