"""`ottla completion`."""

import argparse

import shtab

from ottla.cli.main import COMMANDS, build_parser
from ottla.cli.output import say
from ottla.cli.parser import examples


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=shtab.SUPPORTED_SHELLS)
    parser.epilog = examples(
        'eval "$(ottla completion bash)"', 'ottla completion zsh > "${fpath[1]}/_ottla"'
    )


def run(args: argparse.Namespace) -> None:
    say(shtab.complete(build_parser(COMMANDS), args.shell))
