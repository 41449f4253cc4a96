"""`ottla partitions`."""

import argparse
import contextlib
import time
from collections.abc import Collection

from ottla._client import balancing, cluster, moves
from ottla._client.client import Client, TopicPartition
from ottla._client.errors import ClientError, NotFoundError, UnavailableError
from ottla.cli import plans
from ottla.cli.connecting import add_connection, connect
from ottla.cli.output import Progress, confirm, counted, note, print_json, print_table, say
from ottla.cli.parser import Actions, add_yes, number, numbers

_FIRST_POLL_S, _LONGEST_POLL_S = 0.02, 1.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = Actions(parser, add_connection)
    about = "list partitions with their leaders and replicas"
    listing = actions.add("list", _list, about, "--under-replicated", "orders", json=True)
    about = "only those that lack a leader or an in-sync replica"
    listing.add_argument("--under-replicated", action="store_true", help=about)

    about = "spread replicas and leaders evenly over the brokers"
    usages = "--dry-run", "--brokers 1,2,4", "orders --replicas 3", "--dry-run --json > plan.json"
    balance = actions.add("balance", _balance, about, *usages, json=True)
    about = "the brokers to use; others are emptied (default: all that run)"
    balance.add_argument("--brokers", type=numbers, metavar="ID[,ID...]", help=about)
    about = "a new replication factor"
    balance.add_argument("-r", "--replicas", type=number(1), metavar="N", help=about)

    reassign = actions.add("reassign", _reassign, "move replicas by a plan", "plan.json", json=True)
    about = "a JSON file in the form of Kafka's reassignment tool, or - for standard input"
    reassign.add_argument("plan", metavar="PLAN", help=about)
    for action in (balance, reassign):
        about = "show the moves, and start none"
        action.add_argument("--dry-run", action="store_true", help=about)
        action.add_argument("--no-wait", action="store_true", help="return once they have started")
        add_yes(action)

    waiting = actions.add("moves", _moves, "list the moves that are under way", "", json=True)
    cancel = actions.add("cancel", _cancel, "cancel the moves that are under way", "orders")
    add_yes(cancel)

    about = "give partitions to their preferred leaders"
    elect = actions.add("elect", _elect, about, "", "orders --unclean")
    about = "let a replica that is not in sync lead a partition without a leader; loses records"
    elect.add_argument("--unclean", action="store_true", help=about)
    add_yes(elect)
    for action in (listing, balance, waiting, cancel, elect):
        action.add_argument("topics", nargs="*", metavar="TOPIC", help="default: all")


def _list(args: argparse.Namespace) -> None:
    with connect(args) as client:
        found = cluster.partitions(client, args.topics or None)
        shown = [each for each in found if each.is_under_replicated or not args.under_replicated]
        shown = cluster.with_offsets(client, shown)
    if args.json:
        print_json(shown)
    else:
        headings = "TOPIC PARTITION> LEADER> REPLICAS ISR START> END>"
        print_table(headings, shown, "There are no such partitions.")


def _balance(args: argparse.Namespace) -> None:
    with connect(args) as client:
        if moves.under_way(client):
            raise ClientError("Replicas are being moved. Wait, or run `ottla partitions cancel`.")
        current = _replicas(client, args.topics or None)
        racks = {each.node_id: each.rack for each in client.metadata([]).brokers}
        held = {node_id for replicas in current.values() for node_id in replicas}
        if absent := sorted(set(args.brokers or held) - set(racks)):
            raise ClientError(
                f"Broker {absent[0]} is not running. Start it, or name the others with --brokers."
            )
        racks = {node_id: racks[node_id] for node_id in sorted(args.brokers or racks)}
        wanted = args.replicas or max(map(len, current.values()), default=0)
        if wanted > len(racks):
            raise ClientError(
                f"{wanted} replicas do not fit on {counted(len(racks), 'broker')}. "
                "Use more brokers, or pass fewer --replicas."
            )
        _carry_out(client, balancing.balance(current, racks, args.replicas), current, args)


def _reassign(args: argparse.Namespace) -> None:
    plan = plans.read_plan(args.plan)
    with connect(args) as client:
        current = _replicas(client, {each.topic for each in plan})
        known = {*client.brokers, *(node_id for each in current.values() for node_id in each)}
        for partition, replicas in plan.items():
            if partition not in current:
                raise NotFoundError(f"The plan names {partition}, which does not exist.")
            if absent := sorted(set(replicas) - known):
                raise NotFoundError(
                    f"The plan puts {partition} on broker {absent[0]}, which is not running."
                )
        changes = {each: replicas for each, replicas in plan.items() if replicas != current[each]}
        _carry_out(client, changes, current, args)


def _replicas(client: Client, topics: Collection[str] | None) -> moves.Plan:
    return {each.name: each.replicas for each in cluster.partitions(client, topics)}


def _carry_out(
    client: Client, plan: moves.Plan, current: moves.Plan, args: argparse.Namespace
) -> None:
    if args.json:
        print_json(plans.as_json(plan))
    else:
        rows = [(*each, current[each], replicas) for each, replicas in sorted(plan.items())]
        print_table("TOPIC PARTITION> FROM TO", rows, "Nothing has to move.")
    if args.dry_run or not plan:
        return
    thinned = sum(len(replicas) < len(current[each]) for each, replicas in plan.items())
    loss = f", and leave {thinned:,} with fewer replicas" if thinned else ""
    confirm(f"reassign {counted(len(plan), 'partition')}{loss}", args.yes)
    moves.reassign(client, plan)
    if args.no_wait:
        note("The moves have started. `ottla partitions moves` shows those that are left.")
        return
    _wait_moved(client, plan)
    _elect_leaders(client, plan, unclean=False)
    note(f"Reassigned {counted(len(plan), 'partition')}.")


def _wait_moved(client: Client, plan: moves.Plan) -> None:
    pause_s = _FIRST_POLL_S
    with Progress() as progress:
        while left := len(plan.keys() & moves.under_way(client).keys()):
            progress.show(f"Moved {len(plan) - left} of {len(plan)}. After Ctrl-C the rest go on.")
            time.sleep(pause_s)
            pause_s = min(pause_s * 1.5, _LONGEST_POLL_S)

    def require_shown() -> None:
        current = _replicas(client, {each.topic for each in plan})
        for partition, replicas in plan.items():
            if current[partition] != replicas:
                raise UnavailableError(f"The move of {partition} was cancelled or replaced.")

    client.retrying(require_shown)


def _under_way(client: Client, topics: list[str]) -> moves.Plan:
    client.topics(topics)
    found = sorted(moves.under_way(client).items())
    return {each: replicas for each, replicas in found if each.topic in topics or not topics}


def _moves(args: argparse.Namespace) -> None:
    with connect(args) as client:
        plan = _under_way(client, args.topics)
    if args.json:
        print_json(plans.as_json(plan))
    else:
        rows = [(*each, replicas) for each, replicas in plan.items()]
        print_table("TOPIC PARTITION> TO", rows, "Nothing is being moved.")


def _cancel(args: argparse.Namespace) -> None:
    with connect(args) as client:
        if plan := _under_way(client, args.topics):
            confirm(f"cancel {counted(len(plan), 'move')}, and drop what was copied", args.yes)
            moves.reassign(client, dict.fromkeys(plan))
    say(f"Cancelled {counted(len(plan), 'move')}.")


def _elect(args: argparse.Namespace) -> None:
    with connect(args) as client:
        due = [
            each.name
            for each in cluster.partitions(client, args.topics or None)
            if (each.leader is None if args.unclean else each.leader != each.replicas[0])
        ]
        if due and args.unclean:
            confirm(f"risk losing records of {counted(len(due), 'partition')}", args.yes)
        count = _elect_leaders(client, due, args.unclean) if due else 0
    say(f"Elected {counted(count, 'leader')}.")


def _elect_leaders(client: Client, partitions: Collection[TopicPartition], unclean: bool) -> int:
    outcomes = moves.elect(client, partitions, unclean)
    if failures := [failure for failure in outcomes.values() if failure]:
        tally = f" {len(failures)} of {len(outcomes)} elections failed." * (len(outcomes) > 1)
        raise ClientError(f"{failures[0]}{tally} Start the broker, and let it catch up.")

    def require_shown() -> None:
        for each in cluster.partitions(client, {partition.topic for partition in outcomes}):
            is_led = each.leader is not None if unclean else each.leader == each.replicas[0]
            if each.name in outcomes and not is_led:
                raise UnavailableError(str(each.name))

    with contextlib.suppress(UnavailableError):
        client.retrying(require_shown)
    return len(outcomes)
