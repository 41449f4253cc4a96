"""`ottla acls`."""

import argparse
import re

from ottla._client import access
from ottla._client.errors import NotFoundError
from ottla.cli.connecting import add_connection, connect
from ottla.cli.output import confirm, counted, print_json, print_table, say
from ottla.cli.parser import Actions, UsageError, add_yes
from ottla.protocol.security import acls
from ottla.protocol.security.acls import Acl, Operation, PatternType, Permission, ResourceType

_OPERATIONS = {each.label.lower(): each for each in Operation if each > Operation.ANY}
_HEADINGS = "PRINCIPAL PERMISSION OPERATION RESOURCE NAME PATTERN HOST"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = Actions(parser, _add_selection)
    actions.add("list", _list, "list ACLs", "", "--topic orders", "--user alice", json=True)
    usages = (
        "--user alice --operation read --topic orders --group billing",
        "--user loader --operation write,create --topic logs- --prefix",
    )
    actions.add("add", _add, "allow or deny operations", *usages)
    about = "remove the ACLs that match every flag given"
    add_yes(actions.add("remove", _remove, about, "--user alice --topic orders"))


def _add_selection(parser: argparse.ArgumentParser) -> None:
    add_connection(parser)
    add = parser.add_argument
    add("--user", help="a user's name, or '*' for everyone")
    about = "read, write, create, delete, alter, describe, describe-configs, alter-configs, all..."
    add("--operation", type=_operations, metavar="NAME[,NAME...]", help=about)
    for flag in ("--topic", "--group", "--transactional-id"):
        add(flag, action="append", default=[], metavar="NAME", help="or '*'; may be repeated")
    add("--cluster", action="store_true", help="the cluster itself")
    add("--prefix", action="store_true", help="the names are prefixes")
    add("--host", metavar="IP", help="only from this address")
    add("--deny", action="store_true", help="deny, which beats any ACL that allows")


def _operations(text: str) -> list[Operation]:
    try:
        return [_OPERATIONS[re.sub("[-_ ]", "", name).lower()] for name in text.split(",")]
    except KeyError as error:
        known = ", ".join(each.name.lower().replace("_", "-") for each in _OPERATIONS.values())
        raise argparse.ArgumentTypeError(f"{error} is not one of: {known}") from None


def _principal(args: argparse.Namespace) -> str | None:
    return None if args.user is None else f"User:{args.user.removeprefix('User:')}"


def _patterns(args: argparse.Namespace) -> list[acls.Pattern]:
    match = PatternType.PREFIXED if args.prefix else PatternType.LITERAL
    named = {
        ResourceType.TOPIC: args.topic,
        ResourceType.GROUP: args.group,
        ResourceType.TRANSACTIONAL_ID: args.transactional_id,
    }
    patterns = [acls.Pattern(kind, name, match) for kind, names in named.items() for name in names]
    return patterns + [acls.Pattern(ResourceType.CLUSTER, acls.CLUSTER_NAME)] * args.cluster


def _filters(args: argparse.Namespace, widely: bool) -> list[acls.AclFilter]:
    """`widely` also finds the prefixes and wildcards that cover a name."""
    base = acls.AclFilter(
        pattern_type=PatternType.PREFIXED if args.prefix else PatternType.ANY,
        principal=_principal(args),
        host=args.host,
        permission=Permission.DENY if args.deny else Permission.ANY,
    )
    is_wide = widely and not args.prefix
    named = [
        acls.AclFilter(kind, name, PatternType.MATCH if is_wide else match, *base[3:])
        for kind, name, match in _patterns(args)
    ]
    operations = args.operation or [Operation.ANY]
    return [each._replace(operation=one) for each in named or [base] for one in operations]


def _fields(acl: Acl) -> dict[str, str]:
    pattern, entry = acl
    return {
        "principal": entry.principal,
        "permission": entry.permission.label,
        "operation": entry.operation.label,
        "resource_type": pattern.resource_type.label,
        "name": pattern.name,
        "pattern_type": pattern.pattern_type.label,
        "host": entry.host,
    }


def _show(found: list[Acl]) -> None:
    print_table(_HEADINGS, [[*_fields(acl).values()] for acl in found], "There are no such ACLs.")


def _list(args: argparse.Namespace) -> None:
    with connect(args) as client:
        found = sorted({a for each in _filters(args, True) for a in access.find_acls(client, each)})
    if args.json:
        print_json([_fields(acl) for acl in found])
    else:
        _show(found)


def _add(args: argparse.Namespace) -> None:
    principal, patterns = _principal(args), _patterns(args)
    if not (principal and args.operation and patterns):
        raise UsageError(
            "An ACL needs --user, --operation, and one of --topic, --group, --transactional-id "
            "and --cluster."
        )
    host, permission = (
        args.host or acls.WILDCARD,
        Permission.DENY if args.deny else Permission.ALLOW,
    )
    entries = [acls.Entry(principal, host, operation, permission) for operation in args.operation]
    added = [Acl(pattern, entry) for pattern in patterns for entry in entries]
    with connect(args) as client:
        access.add_acls(client, added)
    _show(added)


def _remove(args: argparse.Namespace) -> None:
    filters = _filters(args, False)
    if filters == [acls.AclFilter()]:
        raise UsageError("Say which ACLs to remove, such as with --user or --topic.")
    with connect(args) as client:
        found = sorted({acl for each in filters for acl in access.find_acls(client, each)})
        if not found:
            raise NotFoundError("No ACL matches. `ottla acls list` shows those that exist.")
        _show(found)
        confirm(f"remove {counted(len(found), 'ACL')}", args.yes)
        access.remove_acls(client, found)
    say(f"Removed {counted(len(found), 'ACL')}.")
