"""`ottla consume`: a topic onto standard output, a line for each record."""

import argparse
import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from ottla._client import groups, holding, reading
from ottla._client.client import Client, TopicPartition
from ottla._client.errors import ClientError
from ottla._client.json_lines import record_line, to_line
from ottla._client.matching import period
from ottla._client.offsets import LATEST, Offsets, locate, locate_end, offsets_at
from ottla._client.places import BEGINNING, END, PLACES, is_reversed
from ottla.cli.connecting import add_connection, connect
from ottla.cli.output import in_seconds, is_piped, note, write
from ottla.cli.parser import UsageError, examples, number, numbers
from ottla.cli.places import note_disorder, place
from ottla.cli.record_json import INCOMPLETE
from ottla.cli.template import FIELD_NAMES, Template
from ottla.protocol.records.record import Record

# Most transactions end within this, and a person can wait that long.
_TRANSACTION_PATIENCE_S = 2
_TRANSACTION_POLL_S = 0.05


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = examples(
        "ottla consume orders --from beginning --exit",
        "ottla consume orders --last 10 --exit --format '{time} {key} {value}'",
        "ottla consume orders --from 2026-01-31T12:00 --until 2026-01-31T13:00 --json",
    )
    add = parser.add_argument
    add("topic", metavar="TOPIC")
    start = parser.add_mutually_exclusive_group().add_argument
    about = f"{PLACES} (default: end, or beginning with --exit or --until)"
    start("--from", dest="start", type=place, metavar="PLACE", help=about)
    start("--last", type=number(1), metavar="N", help="start with the newest N records")
    add("--until", type=place, metavar="PLACE", help="stop before this place, or at the end")
    add("-e", "--exit", action="store_true", help="stop at the end, and wait for nothing new")
    add("-n", "--count", type=number(1), metavar="N", help="stop after N records")
    add("-p", "--partition", type=numbers, metavar="N[,N...]", help="default: all")
    about = "commit what is printed for this stopped group; its offsets come before --from"
    add("-g", "--group", help=about)
    about = "also the records of open and aborted transactions"
    add("--uncommitted", action="store_true", help=about)
    form = parser.add_mutually_exclusive_group().add_argument
    about = f"of each line, from {FIELD_NAMES} (default: {{value}})"
    form("-f", "--format", type=Template, metavar="TEMPLATE", help=about)
    form("--json", action="store_true", help="print JSON Lines, which `produce --json` reads")
    add_connection(parser)


def run(args: argparse.Namespace) -> None:
    if args.last and args.group is not None:
        raise UsageError("--last and --group both say where to start. Leave one out.")
    if is_reversed(args.start or BEGINNING, args.until or END):
        raise UsageError("--from is later than --until. Swap them.")
    try:
        with connect(args) as client:
            _print(client, args)
    except ClientError as error:
        # A pipe hides this command's exit status, so the next one has to be told.
        if args.json and is_piped():
            with contextlib.suppress(BrokenPipeError):
                write(to_line({INCOMPLETE: str(error)}))
        raise


def _print(client: Client, args: argparse.Namespace) -> None:
    as_line, left = _formatter(args), args.count
    for partition, records, after in _Range(client, args).read():
        if left is not None:
            if len(records) > left:
                records, after = records[:left], records[left].offset
            left -= len(records)
        write(b"".join([as_line(partition, record) for record in records]))
        if args.group is not None:
            groups.commit(client, args.group, {partition: after})
        if left == 0:
            break


class _Range:
    """The records that the arguments ask for."""

    def __init__(self, client: Client, args: argparse.Namespace) -> None:
        self._client = client
        self._args = args
        self._committed = not args.uncommitted
        self._stops = args.exit or args.until is not None
        self._start = args.start or (BEGINNING if self._stops else END)
        partitions, until = client.partitions(args.topic, args.partition), args.until or END
        if args.group is None:
            self._wanted = period(self._start.time_ms, until.time_ms)
            self._ends = locate_end(client, partitions, until)
        else:
            # A group would never get the records that it had passed over.
            self._wanted = []
            self._ends = locate(client, partitions, until)
            note_disorder(client, self._ends, until, "are left for the group's next read")

    def read(self) -> Iterator[tuple[TopicPartition, list[Record], int]]:
        readable = self._readable_ends()
        starts = self._starts(readable)
        yield from self._between(starts, readable if self._stops else None)
        if readable == self._ends:
            return
        lowest = locate(self._client, readable, self._start)
        # Only a whole range is an export. A group goes on from here the next time.
        is_export = not self._args.last and self._args.group is None
        if is_export:
            earlier, readable = (
                _later(readable, lowest),
                self._readable_ends(_TRANSACTION_PATIENCE_S),
            )
            yield from self._between(earlier, readable)
        rest = _later(readable, lowest)
        if held := reading.first_with_any(self._client, rest, self._ends, False, self._wanted):
            problem = _tell_hold(self._client, held, readable[held])
            if is_export:
                raise ClientError(problem)
            note(f"ottla: {problem}")

    def _between(
        self, starts: Offsets, ends: Offsets | None
    ) -> Iterator[tuple[TopicPartition, list[Record], int]]:
        return reading.read(self._client, starts, ends, self._committed, _tell_gap, self._wanted)

    def _readable_ends(self, patience_s: float = 0) -> Offsets:
        """The ends, or where a transaction starts that stays open for that long."""
        deadline = time.monotonic() + patience_s
        while True:
            stable = offsets_at(self._client, self._ends, LATEST, committed=self._committed)
            readable = {each: min(end, stable[each]) for each, end in self._ends.items()}
            if readable == self._ends or time.monotonic() >= deadline:
                return readable
            time.sleep(_TRANSACTION_POLL_S)

    def _starts(self, ends: Offsets) -> Offsets:
        client, args = self._client, self._args
        if args.last:
            return reading.starts_of_last(client, ends, args.last, self._committed, self._wanted)
        starts = locate(client, ends, self._start, self._committed)
        offset = self._start.offset
        if offset > max(starts.values()) and ends == self._ends:
            note(f"ottla: Offset {offset} is past the end. For a time, write a date or an age.")
        if args.group is not None:
            roster = groups.roster(client, args.group)
            groups.require_stopped(args.group, roster)
            starts = {each: roster.offsets.get(each, offset) for each, offset in starts.items()}
            groups.commit(client, args.group, starts)
        return starts


def _later(some: Offsets, others: Offsets) -> Offsets:
    return {each: max(at, others[each]) for each, at in some.items()}


def _tell_hold(client: Client, partition: TopicPartition, offset: int) -> str:
    culprit = "an open transaction"
    with contextlib.suppress(ClientError):
        producers = [each.producer_id for each in holding.holds(client, [partition])]
        for each in holding.open_transactions(client):
            if each.producer_id in producers:
                culprit = f"transaction {each.name!r}, open for {in_seconds(each.open_seconds)},"
    return (
        f"The output is incomplete: {culprit} holds back {partition} from offset {offset} on. "
        "Try again when it has ended, or pass --uncommitted."
    )


def _formatter(args: argparse.Namespace) -> Callable[[TopicPartition, Record], bytes]:
    if args.json:
        return record_line
    template = args.format or Template("{value}")
    return template.fill_for_terminal if sys.stdout.isatty() else template.fill


def _tell_gap(partition: TopicPartition, first: int, after: int) -> None:
    note(f"ottla: Offsets {first} to {after - 1} of {partition} were deleted before being read.")
