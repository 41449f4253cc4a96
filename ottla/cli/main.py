"""Picks the command, and turns a failure that has a known cause into one line."""

import argparse
import sys
from collections.abc import Iterator, Sequence

from ottla import __version__
from ottla._explained import ExplainedError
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
        causes = [_explain(error) for error in _leaves(failure)]
        if None in causes:
            raise
        print(f"ottla: {causes[0]}", file=sys.stderr)
        return 1
    return status


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    else:
        yield error


def _explain(error: BaseException) -> str | None:
    """None for a fault of ottla's own, which deserves its traceback."""
    if isinstance(error, OSError):
        return f"Cannot use {error.filename or 'the data folder'}: {error.strerror}."
    return str(error) if isinstance(error, ExplainedError) else None
