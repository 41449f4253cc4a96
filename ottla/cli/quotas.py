"""`ottla quotas`."""

import argparse
import math

from ottla._client import quotas
from ottla._client.client import not_found
from ottla._inert import inert
from ottla.cli.connecting import add_connection, connect
from ottla.cli.output import print_json, print_table, say
from ottla.cli.parser import Actions, UsageError, pair

_NAMES = "producer_byte_rate, consumer_byte_rate or request_percentage"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = Actions(parser, add_connection)
    actions.add("list", _list, "list the quotas", "", json=True)
    usages = (
        "--client-id loader producer_byte_rate=1048576",
        f"--user '{quotas.DEFAULT}' request_percentage=50",
    )
    setting = actions.add("set", _set, "limit a user, a client id or the two together", *usages)
    setting.add_argument("values", nargs="+", type=_limit, metavar="key=value", help=_NAMES)
    usage = "--client-id loader producer_byte_rate"
    unsetting = actions.add("unset", _unset, "remove quotas", usage)
    unsetting.add_argument("names", nargs="+", metavar="key", help=_NAMES)
    about = f"a name, or '{quotas.DEFAULT}' for each that has no quota of its own"
    for action in (setting, unsetting):
        action.add_argument("--user", help=about)
        action.add_argument("--client-id", help="likewise")


def _limit(text: str) -> tuple[str, float]:
    name, value = pair(text)
    try:
        limit = float(value)
    except ValueError:
        limit = math.nan
    if not 0 < limit < math.inf:
        raise argparse.ArgumentTypeError(f"{name} must be a plain number above 0, not {value!r}")
    return name, limit


def _list(args: argparse.Namespace) -> None:
    with connect(args) as client:
        found = quotas.describe(client)
    if args.json:
        print_json(found)
    else:
        print_table("USER CLIENT-ID IP QUOTA VALUE>", found, "There are no quotas.")


def _set(args: argparse.Namespace) -> None:
    _alter(args, "Set", dict(args.values))


def _unset(args: argparse.Namespace) -> None:
    _alter(args, "Unset", dict.fromkeys(args.names))


def _alter(args: argparse.Namespace, verb: str, values: dict[str, float | None]) -> None:
    if args.user is None and args.client_id is None:
        raise UsageError("Say whose quota it is, with --user, --client-id or both.")
    with connect(args) as client:
        if removed := [name for name, value in values.items() if value is None]:
            entity = args.user, args.client_id, None
            known = [each.name for each in quotas.describe(client) if each[:3] == entity]
            for name in removed:
                if name not in known:
                    raise not_found("quota", name, known, "ottla quotas list")
        quotas.alter(client, args.user, args.client_id, values)
    say(inert(f"{verb} {', '.join(values)}."))
