"""`ottla groups redrive`."""

import argparse
import dataclasses

from ottla._client import configs, groups
from ottla._client.client import Client, TopicPartition
from ottla._client.errors import ClientError
from ottla._client.shares import dead_letters
from ottla._client.shares.redrive import Redrive, Tally
from ottla._inert import inert
from ottla.cli.connecting import connect
from ottla.cli.output import confirm, counted, note, print_json, print_table

_Tallies = dict[TopicPartition, Tally]


def run(args: argparse.Namespace) -> None:
    with connect(args) as client:
        topic = args.dead_letters or _configured_topic(client, args.group)
        redrive = Redrive(client, args.group, topic, args.topic or ())
        tallies = redrive.survey()
        if not args.json:
            rows = [(*at, t.originals, t.copies, t.lost) for at, t in sorted(tallies.items())]
            print_table("TOPIC PARTITION> ORIGINALS> COPIES> LOST>", rows)
        _warn(client, tallies)
        if not tallies:
            warn_if_unwritable(client, topic)
            note(f"{topic} holds no dead letters of group {args.group!r} that are yet to be sent.")
            if not args.dry_run:
                redrive.close_books()
        elif args.dry_run:
            note("This was a dry run: nothing was changed.")
        else:
            tallies = _send(redrive, tallies, args)
    if args.json:
        print_json([at._asdict() | dataclasses.asdict(t) for at, t in sorted(tallies.items())])


def warn_if_unwritable(client: Client, topic: str) -> None:
    if advice := dead_letters.obstacle(client, topic):
        note(inert(f"ottla: Dead letters for {topic!r} will wait, and hold up the group. {advice}"))


def _configured_topic(client: Client, group: str) -> str:
    if (topic := dead_letters.topic_of(client, group)) is None:
        if not groups.roster(client, group).exists:
            raise groups.unknown_group(client, group)
        raise ClientError(
            f"Group {group!r} has no {dead_letters.TOPIC_SETTING}. "
            "If it had one, name that topic with --from."
        )
    return topic


def _warn(client: Client, tallies: _Tallies) -> None:
    for _, tally in sorted(tallies.items()):
        if tally.why_lost:
            more = f" That makes {tally.lost:,} in this partition." * (tally.lost > 1)
            note(f"ottla: {tally.why_lost}{more}")
    if copies := sum(each.copies for each in tallies.values()):
        note(
            f"ottla: For {counted(copies, 'dead letter')}, the original is gone. "
            "The copy has its key and value, but not its headers."
        )
    for topic in sorted({at.topic for at, t in tallies.items() if t.originals or t.copies}):
        if configs.may_be_compacted(client, topic):
            note(f"ottla: If {topic} is compacted, each record replaces newer values of its key.")


def _send(redrive: Redrive, planned: _Tallies, args: argparse.Namespace) -> _Tallies:
    lost = sum(each.lost for each in planned.values())
    if lost and not args.skip_lost:
        raise ClientError(
            f"Nothing was sent, as {counted(lost, 'dead letter')} cannot be. "
            "Pass --skip-lost to pass over those for good, and send the others."
        )
    skipping = f", and pass over {lost:,} for good" if lost else ""
    confirm(f"send {counted(_count(planned), 'record')} again{skipping}", args.yes)
    sent = redrive.send(args.skip_lost)
    note(f"Sent {counted(_count(sent), 'record')} back.")
    return sent


def _count(tallies: _Tallies) -> int:
    return sum(each.originals + each.copies for each in tallies.values())
