"""`ottla users`."""

import argparse
import getpass
import sys

from ottla._client import access
from ottla._client.client import not_found
from ottla._inert import inert
from ottla.cli.connecting import add_connection, connect
from ottla.cli.lines import read_lines
from ottla.cli.output import confirm, print_json, print_table, say
from ottla.cli.parser import Actions, UsageError, add_yes
from ottla.protocol.security.scram import SCRAM_MECHANISMS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = Actions(parser, add_connection)
    actions.add("list", _list, "list the users", "", json=True)
    about = "create a user or change a password, which is asked for or read from standard input"
    setting = actions.add("set", _set, about, "alice", "loader < password.txt")
    setting.add_argument("user", metavar="USER")
    setting.add_argument(
        "--mechanism", type=str.upper, choices=list(SCRAM_MECHANISMS), help="default: both"
    )
    delete = actions.add("delete", _delete, "delete a user's passwords, but no ACL", "alice")
    delete.add_argument("user", metavar="USER")
    add_yes(delete)


def _list(args: argparse.Namespace) -> None:
    with connect(args) as client:
        found = [(name, [m.label for m in own]) for name, own in access.users(client).items()]
    if args.json:
        print_json([{"name": name, "mechanisms": mechanisms} for name, mechanisms in found])
    else:
        print_table("USER MECHANISMS", found, "There are no SCRAM users.")


def _set(args: argparse.Namespace) -> None:
    with connect(args) as client:
        client.metadata([])
        password = _read_password()
        for name in [args.mechanism] if args.mechanism else SCRAM_MECHANISMS:
            access.set_password(client, args.user, SCRAM_MECHANISMS[name], password)
    say(inert(f"Set the password of {args.user}."))


def _read_password() -> str:
    """Never from a flag, which every user of the machine could see."""
    try:
        if sys.stdin.isatty():
            password = getpass.getpass()
            if getpass.getpass("Again: ") != password:
                raise UsageError("The two passwords differ. Try again.")
        else:
            password = next(read_lines(sys.stdin.buffer), [b""])[0].decode()
    except (EOFError, UnicodeDecodeError):
        password = ""
    if not password:
        raise UsageError("There is no password. Type one, or pipe in one line of UTF-8.")
    return password


def _delete(args: argparse.Namespace) -> None:
    with connect(args) as client:
        known = access.users(client)
        if args.user not in known:
            raise not_found("user", args.user, known, "ottla users list")
        confirm(f"delete user {args.user!r}", args.yes)
        for mechanism in known[args.user]:
            access.delete_password(client, args.user, mechanism)
    say(inert(f"Deleted {args.user}."))
