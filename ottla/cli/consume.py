"""`ottla consume`: a topic onto standard output, a line for each record."""

import argparse
import contextlib
import sys
from collections.abc import Callable, Iterator

from ottla._client import groups, open_transactions, reading
from ottla._client.client import Client, TopicPartition
from ottla._client.errors import ClientError
from ottla._client.json_lines import record_line
from ottla._client.matching import period
from ottla._client.offsets import Offsets, locate, locate_end
from ottla._client.places import BEGINNING, END, PLACES, is_reversed
from ottla.cli.connecting import add_connection, connect
from ottla.cli.output import is_piped, note, write
from ottla.cli.parser import UsageError, examples, number, numbers
from ottla.cli.places import note_disorder, place
from ottla.cli.record_json import INCOMPLETE
from ottla.cli.registry_flags import add_registry, open_registry
from ottla.cli.template import FIELD_NAMES, Template
from ottla.protocol.records.record import Record

_AsLine = Callable[[TopicPartition, Record], bytes]
_GROUPS_PLACE = "The group decides where to start. `ottla groups reset` moves it."
_NOT_WITH_SHARE = [
    ("start", "--from", _GROUPS_PLACE),
    ("last", "--last", _GROUPS_PLACE),
    ("until", "--until", "Records come in no fixed order. Stop with --exit or --count."),
    ("partition", "--partition", "The group assigns the partitions."),
    ("group", "--group", "Name one group."),
    ("uncommitted", "--uncommitted", "The group's share.isolation.level decides that."),
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = examples(
        "ottla consume orders --from beginning --exit",
        "ottla consume orders --last 10 --exit --format '{time} {key} {value}'",
        "ottla consume orders --from 2026-01-31T12:00 --until 2026-01-31T13:00 --json",
        "ottla consume orders --decode registry",
        "ottla consume jobs --share workers",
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
    about = "work in this share group: each record goes to one worker, and is accepted once printed"
    add("--share", metavar="GROUP", help=about)
    about = "also the records of open and aborted transactions"
    add("--uncommitted", action="store_true", help=about)
    form = parser.add_mutually_exclusive_group().add_argument
    about = f"of each line, from {FIELD_NAMES} (default: {{value}})"
    form("-f", "--format", type=Template, metavar="TEMPLATE", help=about)
    form("--json", action="store_true", help="print JSON Lines, which `produce --json` reads")
    about = "print Avro, Protobuf and JSON Schema records as JSON, each by its own schema"
    add("--decode", choices=["registry"], help=about)
    add_registry(parser)
    add_connection(parser)


def run(args: argparse.Namespace) -> None:
    for name, flag, reason in _NOT_WITH_SHARE if args.share is not None else ():
        if getattr(args, name) not in (None, False):
            raise UsageError(f"{flag} does not go with --share. {reason}")
    if args.share is not None and not args.share.strip():
        raise UsageError("--share needs the name of a group.")
    if args.last and args.group is not None:
        raise UsageError("--last and --group both say where to start. Leave one out.")
    if is_reversed(args.start or BEGINNING, args.until or END):
        raise UsageError("--from is later than --until. Swap them.")
    if args.registry and not args.decode:
        raise UsageError("--registry is for decoding. Pass --decode registry with it.")
    with connect(args) as client:
        if args.share is not None:
            _work(client, args)
            return
        wanted = _Range(client, args)
        try:
            if args.decode:
                _print_decoded(client, wanted, args)
            else:
                _print(client, wanted, args, _formatter(args))
        except ClientError:
            # A pipe hides this command's exit status, so the next one has to be told.
            if args.json and wanted.has_begun and is_piped():
                with contextlib.suppress(BrokenPipeError):
                    write(INCOMPLETE + b"\n")
            raise


def _work(client: Client, args: argparse.Namespace) -> None:
    from ottla.cli.working import work

    if not args.decode:
        work(client, args, _formatter(args))
        return
    from ottla.cli.decoded_lines import DecodedLines

    with open_registry(args, client) as registry:
        lines = DecodedLines(registry, args, _formatter(args))
        work(client, args, lines.line)
    lines.require_all_decoded()


def _print_decoded(client: Client, wanted: "_Range", args: argparse.Namespace) -> None:
    from ottla.cli.decoded_lines import DecodedLines

    with open_registry(args, client) as registry:
        lines = DecodedLines(registry, args, _formatter(args))
        _print(client, wanted, args, lines.line)
    lines.require_all_decoded()


def _print(client: Client, wanted: "_Range", args: argparse.Namespace, as_line: _AsLine) -> None:
    left = args.count
    for partition, records, after in wanted.read():
        if left is not None:
            if len(records) > left:
                records, after = records[:left], records[left].offset
            left -= len(records)
        lines: list[bytes] = []
        try:
            for record in records:
                lines.append(as_line(partition, record))
        finally:  # What came before a record that fails is still printed.
            write(b"".join(lines))
            if args.group is not None:
                reached = records[len(lines)].offset if len(lines) < len(records) else after
                groups.commit(client, args.group, {partition: reached})
        if left == 0:
            break


class _Range:
    """The records that the arguments ask for."""

    def __init__(self, client: Client, args: argparse.Namespace) -> None:
        self._client = client
        self._args = args
        self._committed = not args.uncommitted
        self._stops = args.exit or args.until is not None
        # A group goes on from where it stopped, and other output is for looking at.
        self._is_export = args.json and self._stops and not args.last and args.group is None
        self.has_begun = False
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
        yield from self._between(self._starts(readable), readable if self._stops else None)
        if readable == self._ends:
            return
        lowest = locate(self._client, readable, self._start)
        if self._is_export:
            reached = _later(readable, lowest)
            readable = self._readable_ends(open_transactions.PATIENCE_S)
            yield from self._between(reached, readable)
        rest = _later(readable, lowest)
        if held := reading.first_with_any(self._client, rest, self._ends, False, self._wanted):
            cause = open_transactions.tell_hold(self._client, held, readable[held])
            self._fall_short(f"The output is incomplete: {cause}. Try again when it has ended.")

    def _between(
        self, starts: Offsets, ends: Offsets | None
    ) -> Iterator[tuple[TopicPartition, list[Record], int]]:
        client, committed = self._client, self._committed
        for found in reading.read(client, starts, ends, committed, self._tell_gap, self._wanted):
            self.has_begun = True
            yield found

    def _tell_gap(self, partition: TopicPartition, first: int, after: int) -> None:
        self._fall_short(
            f"Offsets {first} to {after - 1} of {partition} were deleted before being read."
        )

    def _fall_short(self, problem: str) -> None:
        if self._is_export:
            self.has_begun = True
            raise ClientError(problem)
        note(f"ottla: {problem}")

    def _readable_ends(self, patience_s: float = 0) -> Offsets:
        if not self._committed:
            return self._ends
        return open_transactions.stable_ends(self._client, self._ends, patience_s)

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
            if roster.is_share:
                raise ClientError(f"Group {args.group!r} is a share group. Join it with --share.")
            groups.require_stopped(args.group, roster)
            starts = {each: roster.offsets.get(each, offset) for each, offset in starts.items()}
            groups.commit(client, args.group, starts)
        return starts


def _later(some: Offsets, others: Offsets) -> Offsets:
    return {each: max(at, others[each]) for each, at in some.items()}


def _formatter(args: argparse.Namespace) -> _AsLine:
    if args.json:
        return record_line
    template = args.format or Template("{value}")
    return template.fill_for_terminal if sys.stdout.isatty() else template.fill
