"""`ottla groups`."""

import argparse
import contextlib

from ottla._client import configs, groups
from ottla._client.client import Client, TopicPartition
from ottla._client.errors import ClientError
from ottla._client.lag import LagMeter
from ottla._client.members import SHARE, STREAMS
from ottla._client.offsets import locate, refuse_time_as_offset
from ottla._client.places import PLACES
from ottla._client.shares.dead_letters import TOPIC_SETTING
from ottla._inert import inert
from ottla.cli import redrive
from ottla.cli.configs import change, require_known
from ottla.cli.connecting import add_connection, connect
from ottla.cli.output import confirm, counted, in_seconds, note, print_json, print_table, say
from ottla.cli.parser import Actions, add_yes, numbers, pair
from ottla.cli.places import note_disorder, place

_LAG_BUDGET_BYTES = 64 << 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = Actions(parser, add_connection)
    listing = actions.add("list", _list, "list the groups with their lag", "", json=True)
    about = "show a group's members, offsets and lag"
    describe = actions.add("describe", _describe, about, "billing", json=True)
    describe.add_argument("group", metavar="GROUP")
    for action in (listing, describe):
        about = "read the whole backlog, where a large one is otherwise estimated"
        action.add_argument("--exact", action="store_true", help=about)

    about = "move a stopped group to an offset or a time"
    usages = "billing --to 2h --dry-run", "billing --topic orders --partition 0 --to 1500"
    reset = actions.add("reset", _reset, about, *usages, json=True)
    add = reset.add_argument
    add("group", metavar="GROUP")
    add("--to", type=place, required=True, metavar="PLACE", help=PLACES)
    add("--topic", action="append", help="may be repeated (default: all that the group has read)")
    add("-p", "--partition", type=numbers, metavar="N[,N...]", help="default: all")
    add("--share", action="store_true", help="if the group is new, make it a share group")
    add("--dry-run", action="store_true", help="show the new offsets, and change nothing")
    add_yes(reset)

    about = "change a group's settings, also before it exists"
    usages = "workers share.auto.offset.reset=earliest", "workers share.delivery.count.limit="
    setting = actions.add("set", _set, about, *usages)
    setting.add_argument("group", metavar="GROUP")
    about = "with no value, the setting goes back to its default"
    setting.add_argument("values", nargs="+", type=pair, metavar="key=value", help=about)

    about = "send a share group's dead letters back to where they came from"
    usages = "workers --dry-run", "workers --topic jobs --yes"
    sending = actions.add("redrive", redrive.run, about, *usages, json=True)
    add = sending.add_argument
    add("group", metavar="GROUP")
    add("--topic", action="append", help="only those that came from it; may be repeated")
    about = "where the dead letters are (default: the group's setting)"
    add("--from", dest="dead_letters", metavar="TOPIC", help=about)
    about = "pass over those for good whose record is gone and has no copy"
    add("--skip-lost", action="store_true", help=about)
    add("--dry-run", action="store_true", help="show what would be sent, and change nothing")
    add_yes(sending)

    delete = actions.add("delete", _delete, "delete stopped groups with their offsets", "billing")
    delete.add_argument("groups", nargs="+", metavar="GROUP")
    add_yes(delete)


def _meter(args: argparse.Namespace) -> LagMeter:
    return LagMeter(None if args.exact else _LAG_BUDGET_BYTES)


def _lag(found: groups.Group | groups.PartitionLag) -> tuple[str, str | None]:
    if found.lag is not None:
        records = f"{'' if found.lag_is_exact else '~'}{found.lag}"
    elif isinstance(found, groups.Group) and found.lag_at_least:
        records = f"{found.lag_at_least}+"
    else:
        records = "unknown"
    return records, in_seconds(found.lag_seconds)


def _list(args: argparse.Namespace) -> None:
    with connect(args) as client:
        found = groups.describe_all(client, _meter(args))
        if groups.are_some_offline(client):
            note("ottla: Groups may be missing: a part of __consumer_offsets has no leader.")
    if args.json:
        print_json(found)
        return
    rows = [(g.name, g.state, len(g.members), *_lag(g), g.protocol) for g in found]
    print_table("GROUP STATE MEMBERS> LAG> BEHIND> PROTOCOL", rows, "There are no groups.")


def _describe(args: argparse.Namespace) -> None:
    with connect(args) as client:
        group = groups.describe(client, _meter(args), args.group)
        settings = _own_settings(client, args.group)
        _check_dead_letters(client, settings)
    if args.json:
        print_json(group._asdict() | {"settings": settings})
        return
    kind = {SHARE: ", a share group,", STREAMS: ", a Streams group,"}.get(group.protocol, "")
    members = counted(len(group.members), "member")
    summary = f"{group.name}{kind} is {group.state}, with {members}, on broker {group.coordinator}."
    say(inert(summary) + "\n" * bool(group.partitions))
    rows = [(*each[:4], *_lag(each), each.client_id) for each in group.partitions]
    offset = "START>" if group.protocol == SHARE else "OFFSET>"
    print_table(f"TOPIC PARTITION> {offset} END> LAG> BEHIND> CLIENT", rows)
    if group.members:
        say("")
        tasks = " ACTIVE STANDBY WARMUP" if group.protocol == STREAMS else ""
        owners = [
            (
                m.member_id,
                m.client_id,
                m.host,
                len(m.assignment),
                *[own or None for own in m.tasks or ()],
            )
            for m in group.members
        ]
        print_table(f"MEMBER CLIENT HOST PARTITIONS>{tasks}", owners)
    if settings:
        say("")
        print_table("SETTING VALUE", settings.items())


def _own_settings(client: Client, group: str) -> dict[str, str | None]:
    with contextlib.suppress(ClientError):  # It takes another right, and older brokers have none.
        found = configs.describe(client, configs.Resource(configs.GROUP, group))
        return {each.name: each.value for each in found if each.source == "group"}
    return {}


def _set(args: argparse.Namespace) -> None:
    values = {name: value or None for name, value in args.values}
    with connect(args) as client:
        resource = configs.Resource(configs.GROUP, args.group)
        try:
            change(client, resource, values)
        except ClientError as error:
            # Not before, as a broker lists some of a group's settings only once they are set.
            refused = [name for name in values if str(error).rstrip(".").endswith(f": {name}")]
            require_known(client, resource, refused)
            raise
        _check_dead_letters(client, values)


def _check_dead_letters(client: Client, settings: dict[str, str | None]) -> None:
    if topic := settings.get(TOPIC_SETTING):
        redrive.warn_if_unwritable(client, topic)


def _reset(args: argparse.Namespace) -> None:
    with connect(args) as client:
        roster = groups.roster(client, args.group)
        if not roster.exists and not args.topic:
            raise groups.unknown_group(client, args.group)
        if args.share and roster.exists and not roster.is_share:
            raise ClientError(f"Group {args.group!r} exists, and is not a share group.")
        if not args.dry_run:
            groups.require_stopped(args.group, roster)
        offsets = locate(client, _chosen(client, roster, args), args.to)
        refuse_time_as_offset(args.to, offsets)
        changes = groups.moves(roster, offsets)
        note_disorder(client, offsets, args.to, "will be read too")
        if not args.json:
            print_table("TOPIC PARTITION> OLD> NEW>", [[*each.values()] for each in changes])
        if args.dry_run:
            note("This was a dry run: nothing was changed.")
        else:
            is_new = not roster.offsets.keys() & offsets.keys()
            confirm(f"overwrite the offsets of group {args.group!r}", args.yes or is_new)
            groups.move(client, args.group, offsets, args.share or roster.is_share)
            if not roster.exists:
                note(inert(f"There was no group {args.group!r}, so it was created."))
    if args.json:
        print_json(changes)


def _chosen(
    client: Client, roster: groups.Roster, args: argparse.Namespace
) -> list[TopicPartition]:
    topics = args.topic or roster.topics
    if not topics:
        raise ClientError(f"Group {args.group!r} has no offsets yet. Name a topic with --topic.")
    return [each for topic in set(topics) for each in client.partitions(topic, args.partition)]


def _delete(args: argparse.Namespace) -> None:
    names = list(dict.fromkeys(args.groups))
    with connect(args) as client:
        for name in names:
            if not (roster := groups.roster(client, name)).exists:
                raise groups.unknown_group(client, name)
            groups.require_stopped(name, roster)
        confirm(f"delete {', '.join(map(repr, names))} with all offsets", args.yes)
        for name in names:
            groups.delete(client, name)
            say(inert(f"Deleted {name}."))
