"""`ottla consume`: a topic onto standard output, a line for each record."""

import argparse
import sys
from collections.abc import Callable

from ottla._client import groups, reading
from ottla._client.client import Client, TopicPartition
from ottla._client.offsets import Offsets, locate
from ottla.cli import record_json
from ottla.cli.connecting import add_connection, connect
from ottla.cli.groups import require_stopped
from ottla.cli.output import note, write
from ottla.cli.parser import UsageError, examples, number, numbers
from ottla.cli.places import BEGINNING, END, PLACES, place
from ottla.cli.template import FIELD_NAMES, Template
from ottla.protocol.records.record import Record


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
    _require_sensible_range(args)
    as_line, left, committed = _formatter(args), args.count, not args.uncommitted
    with connect(args) as client:
        starts, ends = _bounds(client, args, committed)
        for partition, records, after in reading.read(client, starts, ends, committed, _tell_gap):
            if left is not None:
                if len(records) > left:
                    records, after = records[:left], records[left].offset
                left -= len(records)
            write(b"".join([as_line(partition, record) for record in records]))
            if args.group is not None:
                groups.commit(client, args.group, {partition: after})
            if left == 0:
                break


def _require_sensible_range(args: argparse.Namespace) -> None:
    if args.last and args.group is not None:
        raise UsageError("--last and --group both say where to start. Leave one out.")
    start, until = args.start, args.until
    if start is None or until is None or {start, until} & {BEGINNING, END}:
        return
    if start.offset is not None and until.offset is not None:
        is_reversed = start.offset > until.offset
    else:
        is_reversed = start.offset == until.offset and start.timestamp_ms > until.timestamp_ms
    if is_reversed:
        raise UsageError("--from is later than --until. Swap them.")


def _bounds(
    client: Client, args: argparse.Namespace, committed: bool
) -> tuple[Offsets, Offsets | None]:
    partitions = client.partitions(args.topic, args.partition)
    stops = args.exit or args.until is not None
    ends = locate(client, partitions, args.until or END, committed)
    if args.last:
        starts = reading.starts_of_last(client, ends, args.last, committed)
    else:
        starts = locate(client, partitions, args.start or (BEGINNING if stops else END), committed)
        if (offset := (args.start or END).offset) and offset > max(starts.values(), default=offset):
            note(f"ottla: Offset {offset} is past the end. For a time, write a date or an age.")
    if args.group is not None:
        roster = groups.roster(client, args.group)
        require_stopped(args.group, roster)
        starts = {each: roster.offsets.get(each, offset) for each, offset in starts.items()}
        groups.commit(client, args.group, starts)
    return starts, ends if stops else None


def _formatter(args: argparse.Namespace) -> Callable[[TopicPartition, Record], bytes]:
    if args.json:
        return lambda at, record: record_json.to_line(at._asdict() | record_json.as_object(record))
    template = args.format or Template("{value}")
    return template.fill_for_terminal if sys.stdout.isatty() else template.fill


def _tell_gap(partition: TopicPartition, first: int, after: int) -> None:
    note(f"ottla: Offsets {first} to {after - 1} of {partition} were deleted before being read.")
