"""`ottla topics`."""

import argparse

from ottla._client import cluster, configs, topics
from ottla._client.errors import ClientError, DeniedError
from ottla._client.offsets import EARLIEST, locate, offsets_at
from ottla._client.places import PLACES
from ottla._inert import inert
from ottla.cli.connecting import add_connection, connect
from ottla.cli.output import confirm, counted, print_json, print_table, say
from ottla.cli.parser import Actions, UsageError, add_yes, number, numbers, pair
from ottla.cli.places import note_disorder, place
from ottla.protocol.errors import ErrorCode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = Actions(parser, add_connection)
    add = actions.add("list", _list, "list the topics", "", json=True).add_argument
    add("--internal", action="store_true", help="also __consumer_offsets and the like")

    about = "show a topic's partitions, offsets and own settings"
    actions.add("describe", _describe, about, "orders", json=True).add_argument(
        "topic", metavar="TOPIC"
    )

    usages = "orders --partitions 6", "users -c cleanup.policy=compact --if-missing"
    add = actions.add("create", _create, "create topics", *usages).add_argument
    add("topics", nargs="+", metavar="TOPIC")
    about, default = "default: the broker's", topics.BROKERS_DEFAULT
    add("-p", "--partitions", type=number(1), default=default, metavar="N", help=about)
    add("-r", "--replicas", type=number(1, 32767), default=default, metavar="N", help=about)
    about = "a topic setting; may be repeated"
    add("-c", "--config", action="append", default=[], type=pair, metavar="key=value", help=about)
    add("--if-missing", action="store_true", help="leave a topic that exists as it is")

    about = "add partitions, after which keys map to other partitions"
    add = actions.add("grow", _grow, about, "orders --partitions 12").add_argument
    add("topic", metavar="TOPIC")
    add("-p", "--partitions", type=number(1), required=True, metavar="N", help="the new total")

    usages = "orders --before 7d", "orders --before end"
    trim = actions.add("trim", _trim, "delete a topic's oldest records", *usages)
    trim.add_argument("topic", metavar="TOPIC")
    trim.add_argument("--before", type=place, required=True, metavar="PLACE", help=PLACES)
    trim.add_argument("-p", "--partition", type=numbers, metavar="N[,N...]", help="default: all")
    add_yes(trim)

    delete = actions.add("delete", _delete, "delete topics with their records", "orders")
    delete.add_argument("topics", nargs="+", metavar="TOPIC")
    add_yes(delete)


def _list(args: argparse.Namespace) -> None:
    with connect(args) as client:
        found = sorted(map(cluster.summarize, client.metadata(None).topics))
    shown = [topic for topic in found if args.internal or not topic.is_internal]
    if args.json:
        print_json(shown)
        return
    rows = [(topic.name, topic.partitions, topic.replicas, _health(topic)) for topic in shown]
    print_table("TOPIC PARTITIONS> REPLICAS> STATE", rows, "There are no topics.")


def _health(topic: cluster.Topic) -> str:
    if topic.offline:
        return f"{topic.offline} offline"
    return f"{topic.under_replicated} under-replicated" if topic.under_replicated else "ok"


def _describe(args: argparse.Namespace) -> None:
    with connect(args) as client:
        partitions = cluster.with_offsets(client, cluster.partitions(client, [args.topic]))
        try:
            settings = configs.describe(client, configs.Resource(configs.TOPIC, args.topic))
            own = {each.name: each.value for each in settings if each.source == "topic"}
        except DeniedError:
            own = None
    if args.json:
        print_json({"name": args.topic, "partitions": partitions, "configs": own})
        return
    print_table("PARTITION> LEADER> REPLICAS ISR START> END>", [each[1:] for each in partitions])
    if own:
        say("\n" + "\n".join(inert(f"{name}={value}") for name, value in own.items()))


def _create(args: argparse.Namespace) -> None:
    with connect(args) as client:
        for name in args.topics:
            try:
                partitions, replicas = topics.create(
                    client, name, args.partitions, args.replicas, dict(args.config)
                )
            except ClientError as error:
                if not (args.if_missing and error.code == ErrorCode.TOPIC_ALREADY_EXISTS):
                    raise
                say(f"{name} exists already.")
                continue
            shape = f" with {counted(partitions, 'partition')} and {counted(replicas, 'replica')}"
            say(f"Created {name}{shape * (min(partitions, replicas) > 0)}.")


def _grow(args: argparse.Namespace) -> None:
    with connect(args) as client:
        client.topics([args.topic])
        topics.grow(client, args.topic, args.partitions)
    say(f"{args.topic} has {counted(args.partitions, 'partition')}.")


def _trim(args: argparse.Namespace) -> None:
    with connect(args) as client:
        partitions = client.partitions(args.topic, args.partition)
        old, new = offsets_at(client, partitions, EARLIEST), locate(client, partitions, args.before)
        # Such a number is more likely a date or a timestamp than a wish to lose everything.
        if args.before.offset > (end := max(new.values())):
            raise UsageError(
                f"{args.topic} ends at offset {end}. For a time, write it like 2026-01-31T12:00. "
                "To delete every record, pass --before end."
            )
        starts = {each: at for each, at in new.items() if at > old[each]}
        amount = counted(sum(at - old[each] for each, at in starts.items()), "offset")
        note_disorder(client, new, args.before, "are kept")
        if starts:
            confirm(f"delete the oldest {amount} of {args.topic}", args.yes)
            topics.trim(client, starts)
    say(f"Deleted the oldest {amount} of {args.topic}.")


def _delete(args: argparse.Namespace) -> None:
    with connect(args) as client:
        names = [topic.name or "" for topic in client.topics(set(args.topics))]
        confirm(f"delete {', '.join(names)} with all records", args.yes)
        for name in names:
            topics.delete(client, name)
            say(f"Deleted {name}.")
