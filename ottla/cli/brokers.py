"""`ottla brokers`."""

import argparse

from ottla._client import cluster
from ottla.cli.connecting import add_connection, connect
from ottla.cli.output import in_bytes, print_json, print_table
from ottla.cli.parser import Actions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "list the brokers with their partitions and disk use"
    Actions(parser, add_connection).add("list", _list, about, "", json=True)


def _list(args: argparse.Namespace) -> None:
    with connect(args) as client:
        brokers = cluster.describe(client).brokers
    if args.json:
        print_json(brokers)
        return
    print_table("ID> ADDRESS RACK STATE LEADERS> REPLICAS> LOGS> FREE>", map(_row, brokers))


def _row(broker: cluster.Broker) -> list[object]:
    state = "down" if broker.address is None else "controller" if broker.is_controller else "up"
    if broker.is_silent:
        state = "controller,silent" if broker.is_controller else "silent"
    sizes = in_bytes(broker.log_bytes), in_bytes(broker.free_bytes)
    return [broker.id, broker.address, broker.rack, state, broker.leaders, broker.replicas, *sizes]
