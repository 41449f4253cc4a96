"""Picks the command, and turns a failure that has a known cause into one line."""

import importlib
import os
import sys
from collections.abc import Collection, Sequence

from ottla import __version__
from ottla._explained import explain
from ottla._inert import inert
from ottla.cli.output import discard_output
from ottla.cli.parser import Parser, sentence

# Each is a module here, which is imported only when it is needed.
COMMANDS = {
    "serve": "run a broker",
    "cluster": "run several brokers on this machine",
    "produce": "write lines to a topic",
    "consume": "print a topic's records",
    "topics": "list, describe, create, grow, trim or delete topics",
    "schemas": "list, get, register, check or delete schemas",
    "groups": "show, move, configure or delete groups, or send dead letters back",
    "brokers": "show the brokers and the controller",
    "partitions": "show replicas, move and balance them, or elect leaders",
    "configs": "show or change the settings of topics, brokers and groups",
    "quotas": "show or change the quotas of users and client ids",
    "acls": "show or change who may do what",
    "users": "show or change the users who log in with SCRAM",
    "pipeline": "run a job: sink, sql, load, replay or verify",
    "tree": "show the metadata tree: brokers, topics, settings and consumers",
    "log": "dump or verify the log files of a stopped broker",
    "repair": "find and put right what keeps a stopped broker's data from being served",
    "backup": "copy a running cluster into a folder, or bring that copy up to date",
    "restore": "make a broker's data folder from a backup",
    "metadata": "move a stopped cluster between the embedded store and ZooKeeper",
    "completion": "print a script that completes commands in your shell",
}
_EXAMPLES = """\
Examples:
  ottla serve --http 127.0.0.1:9080
  echo hello | ottla produce greetings
  ottla consume greetings --from beginning --exit"""
_INTERRUPTED = 130


def build_parser(detailed: Collection[str]) -> Parser:
    parser = Parser(prog="ottla", description="A Kafka-compatible broker.", epilog=_EXAMPLES)
    parser.add_argument("--version", action="version", version=f"ottla {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    # The others are needed only to be listed, and each parser takes half a millisecond.
    for name in [name for name in COMMANDS if name in detailed] or COMMANDS:
        summary = COMMANDS[name]
        command = commands.add_parser(name, help=summary, description=sentence(summary))
        if name in detailed:
            module = importlib.import_module(f"ottla.cli.{name}")
            command.set_defaults(run=getattr(module, "run", None))
            module.add_arguments(command)
    return parser


def _open_closed_streams() -> None:
    """Python leaves them None, and the next socket would get the number of one."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    _open_closed_streams()
    try:
        args = build_parser(arguments[:1]).parse_args(arguments or ["--help"])
        return args.run(args) or 0
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        discard_output()  # The reader, such as `head`, has seen enough.
        return 0
    except Exception as failure:
        if (cause := explain(failure)) is None:
            raise
        print("ottla:", "\n".join(map(inert, cause.split("\n"))), file=sys.stderr)
        return getattr(failure, "exit_status", 1)
