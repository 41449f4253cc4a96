"""`ottla configs`."""

import argparse
from collections.abc import Iterable

from ottla._client import configs
from ottla._client.client import Client, not_found
from ottla._client.errors import NotFoundError
from ottla._inert import inert
from ottla.cli.connecting import add_connection, connect
from ottla.cli.output import print_json, print_table, say
from ottla.cli.parser import Actions, number, pair


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = Actions(parser, _add_target)
    usages = "--topic orders", "--broker 1 --all"
    listing = actions.add("list", _list, "list the settings that were set", *usages, json=True)
    listing.add_argument("--all", action="store_true", help="also those at their defaults")
    usages = "--topic orders retention.ms=3600000", "--cluster log.retention.ms=86400000"
    setting = actions.add("set", _set, "change settings, with no restart", *usages)
    setting.add_argument("values", nargs="+", type=pair, metavar="key=value")
    about = "take settings back to their defaults"
    unsetting = actions.add("unset", _unset, about, "--topic orders retention.ms")
    unsetting.add_argument("names", nargs="+", metavar="key")


def _add_target(parser: argparse.ArgumentParser) -> None:
    add_connection(parser)
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--topic", help="of this topic")
    add("--broker", type=number(), metavar="ID", help="of this broker")
    add("--cluster", action="store_true", help="the defaults of all brokers")
    add("--group", help="of this group, of any kind")
    about = "of this subscription to clients' metrics; list takes no name for all"
    add("--client-metrics", nargs="?", const="", metavar="NAME", help=about)


def _resource(client: Client, args: argparse.Namespace) -> configs.Resource:
    if args.topic is not None:
        return configs.Resource(configs.TOPIC, args.topic)
    if args.group is not None:
        return configs.Resource(configs.GROUP, args.group)
    if args.client_metrics is not None:
        return configs.Resource(configs.CLIENT_METRICS, args.client_metrics)
    if args.cluster:
        return configs.Resource(configs.BROKER, "")
    if all(each.node_id != args.broker for each in client.metadata([]).brokers):
        raise NotFoundError(f"Broker {args.broker} is not running. See `ottla brokers list`.")
    return configs.Resource(configs.BROKER, str(args.broker))


def _list(args: argparse.Namespace) -> None:
    if args.client_metrics == "":
        _list_subscriptions(args)
        return
    with connect(args) as client:
        found = configs.describe(client, _resource(client, args))
    shown = [each for each in found if args.all or each.source != "default"]
    if args.json:
        print_json(shown)
        return
    rows = [(e.name, e.source, "(hidden)" if e.is_sensitive else e.value) for e in shown]
    print_table("SETTING SOURCE VALUE", rows, "Every setting has its default.")


def _list_subscriptions(args: argparse.Namespace) -> None:
    found = []
    with connect(args) as client:
        for name in configs.subscriptions(client):
            settings = configs.describe(client, configs.Resource(configs.CLIENT_METRICS, name))
            found.append({"name": name} | {each.name: each.value or "" for each in settings})
    if args.json:
        print_json(found)
        return
    rows = [(e["name"], e["metrics"], e["interval.ms"], e["match"]) for e in found]
    print_table("SUBSCRIPTION METRICS INTERVAL.MS> MATCH", rows, "There are no subscriptions.")


def _set(args: argparse.Namespace) -> None:
    _alter(args, dict(args.values))


def _unset(args: argparse.Namespace) -> None:
    _alter(args, dict.fromkeys(args.names))


def _alter(args: argparse.Namespace, values: dict[str, str | None]) -> None:
    with connect(args) as client:
        change(client, _resource(client, args), values)


def require_known(client: Client, resource: configs.Resource, names: Iterable[str]) -> None:
    known = [each.name for each in configs.describe(client, resource)]
    for name in names:
        if name not in known:
            raise not_found("setting", name, known, "ottla configs list")


def change(client: Client, resource: configs.Resource, values: dict[str, str | None]) -> None:
    """None takes a setting back to its default."""
    # A broker takes the removal of a misspelt name for a success.
    if removed := [name for name, value in values.items() if value is None]:
        require_known(client, resource, removed)
    configs.alter(client, resource, values)
    for verb, names in (
        ("Set", [each for each in values if each not in removed]),
        ("Unset", removed),
    ):
        if names:
            say(inert(f"{verb} {', '.join(names)} for {resource}."))
