"""The text that goes with a test's failure under a fault."""

import textwrap
from collections.abc import Iterator, Sequence

from ottla._tables import table
from ottla.testing._journal import Request
from ottla.testing._records import Record
from ottla.testing._sweep import evidence
from ottla.testing._sweep.advice import advise
from ottla.testing._sweep.cases import (
    COMMITS,
    FETCHES,
    Kind,
    acknowledgements_in,
    batches_in,
    counted_as,
    positions_taken,
)
from ottla.testing._sweep.evidence import Difference, Incident

_AROUND = 5
_SHOWN_RECORDS = 5
_SHOWN_BYTES = 80
_WIDTH = 96
_TELLING = {
    *("Produce", "InitProducerId", "EndTxn", "ShareAcknowledge", *COMMITS),
    *("JoinGroup", "LeaveGroup", "OffsetFetch"),
}


def explain(incident: Incident) -> str:
    is_refused = incident.case.kind is Kind.REBALANCE
    fate = "read but not committed" if is_refused else "committed all the same"
    records = [line for change in incident.changes for line in _changed(change)]
    for name, covered in (incident.covered or {}).items():
        records += _listed(name, fate, covered)
    parts = {
        "The fault": _wrapped(_story(incident)),
        "The requests around it": _timeline(incident.requests, incident.struck),
        "The records": records,
        "The likely cause": _wrapped(*advise(incident)),
    }
    return "\n\n".join(
        "\n  ".join([f"{title}:", *lines]) for title, lines in parts.items() if lines
    )


def _wrapped(*paragraphs: str) -> list[str]:
    return [
        line for each in paragraphs for line in textwrap.wrap(each, _WIDTH, break_on_hyphens=False)
    ]


def _story(incident: Incident) -> str:
    case, request = incident.case, incident.request
    what = f"{case.api} number {case.position}"
    if case.api == "Produce":
        what = f"The Produce with record number {case.position}"
    role = "leader" if case.api in ("Produce", "ShareAcknowledge", *FETCHES) else "coordinator"
    death = f"broker {request.broker}, the {role}, was killed and started again"
    group, acks = request.fields.get("group_id"), request.fields.get("acks")
    match case.kind:
        case Kind.LOST_REPLY:
            return f"{what} was applied, but its connection closed before the reply."
        case Kind.ERROR if acks == 0:
            return f"{what} was refused, which with acks=0 only closes the connection."
        case Kind.ERROR:
            return f"{what} was refused with {case.error(acks)}, which is retriable."
        case Kind.REBALANCE:
            return f"{what} was refused: a rebalance of {group!r} had just dropped the consumer."
        case Kind.LOCK_EXPIRES:
            return f"{what} was refused: its locks had run out, so {group!r} got the records again."
        case Kind.CUT_OFF:
            return (
                f"{what} was applied, but its reply was lost, and a rebalance of {group!r} "
                "dropped the consumer before it could try again."
            )
        case Kind.BROKER_DIES if case.api in FETCHES:
            return f"{what} was waiting when {death}."
        case Kind.BROKER_DIES if incident.is_unreplicated:
            return f"{what} counted as done, but had reached no other replica when {death}."
        case Kind.BROKER_DIES:
            return f"{what} was applied, but before the reply {death}."


def _timeline(requests: Sequence[Request], struck: int) -> list[str]:
    before = [each for each in requests[:struck] if counted_as(each) in _TELLING][-_AROUND:]
    after = [each for each in requests[struck + 1 :] if counted_as(each) in _TELLING][:_AROUND]
    shown = [*before, requests[struck], *after]
    rows = [(each.client, f"broker {each.broker}", each.api, _gist(each)) for each in shown]
    lines = enumerate(table(rows).splitlines())
    return [("-> " if number == len(before) else "   ") + line for number, line in lines]


def _gist(request: Request) -> str:
    fields, topics = request.fields, ", ".join(request.topics)
    if request.api == "Produce":
        batches, acks = batches_in(request), "all" if fields["acks"] == -1 else fields["acks"]
        sequence = batches[0]["base_sequence"] if batches else -1
        identity = f"sequence {sequence}" if sequence >= 0 else "not idempotent"
        return f"{positions_taken(request)} record(s) to {topics}, acks={acks}, {identity}"
    if request.api in COMMITS:
        offsets = evidence.offsets_in(request)
        return ", ".join(f"{topic}-{index} at {offset}" for topic, index, offset in offsets)
    if acknowledged := list(acknowledgements_in(request)):
        ranges = (
            f"{first} to {last} of partition {index}" for index, first, last, _ in acknowledged
        )
        return f"{topics}: acknowledges {', '.join(ranges)}"
    if request.api == "EndTxn":
        return "commit" if fields["committed"] else "abort"
    return topics or fields.get("group_id") or fields.get("transactional_id") or ""


def _changed(change: Difference) -> Iterator[str]:
    order = ", in another order" if change.is_reordered else ""
    yield (
        f"{change.topic} got {change.faulty_count} record(s), and {change.clean_count} in the "
        f"clean run{order}."
    )
    yield from _listed(change.topic, "lost", change.lost)
    yield from _listed(change.topic, "doubled", change.doubled)


def _listed(topic: str, fate: str, records: Sequence[Record] | None) -> Iterator[str]:
    records = records or ()
    for record in records[:_SHOWN_RECORDS]:
        key = "" if record.key is None else f", key {_short(record.key)}"
        # A lost record has no place in this run.
        place = topic if fate == "lost" else f"{topic}-{record.partition} at {record.offset}"
        yield f"{fate}: {_short(record.value)}{key} ({place})"
    if len(records) > _SHOWN_RECORDS:
        yield f"{fate}: {len(records) - _SHOWN_RECORDS} more"


def _short(data: bytes | str | None) -> str:
    if data is None or len(data) <= _SHOWN_BYTES:
        return repr(data)
    return f"{data[:_SHOWN_BYTES]!r}... ({len(data)} bytes)"
