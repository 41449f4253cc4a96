"""Picks the command, and turns a failure that has a known cause into one line."""

import argparse
import sys
from collections.abc import Sequence

from ottla import __version__
from ottla._explained import explain
from ottla.cli import cluster, pipeline, serve, tree

_COMMANDS = {
    "serve": (serve, "run a broker"),
    "cluster": (cluster, "run several brokers on this machine"),
    "pipeline": (pipeline, "run a job on Spark: sink, sql, replay or verify"),
    "tree": (tree, "show the metadata tree: brokers, topics, settings and consumers"),
}
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="ottla", description="A Kafka-compatible broker.")
    parser.add_argument("--version", action="version", version=f"ottla {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (module, summary) in _COMMANDS.items():
        sentence = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(name, help=summary, description=sentence)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    args = parser.parse_args(arguments)
    try:
        status: int = args.run(args)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception as failure:
        if (cause := explain(failure)) is None:
            raise
        print(f"ottla: {cause}", file=sys.stderr)
        return 1
    return status
