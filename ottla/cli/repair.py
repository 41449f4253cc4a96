"""`ottla repair`: says what is wrong with a stopped broker's data, asks, and puts it right."""

import argparse
from pathlib import Path

from ottla._inert import inert
from ottla.cli.output import confirm, counted, say
from ottla.cli.parser import add_yes, examples


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = examples("ottla repair", "ottla repair --data-dir /var/lib/ottla --yes")
    about = "the stopped broker's data folder (default: ./ottla-data)"
    parser.add_argument("--data-dir", type=Path, default="ottla-data", metavar="DIR", help=about)
    add_yes(parser)


def run(args: argparse.Namespace) -> int:
    import trio

    from ottla.broker.repair.survey import survey
    from ottla.cli.log_files import require_stopped

    require_stopped(args.data_dir)
    findings = survey(args.data_dir)
    if not findings:
        say(f"Nothing to repair in {args.data_dir}.")
        return 0
    say("\n".join(f"- {inert(finding.description)}" for finding in findings))
    confirm(f"make {counted(len(findings), 'repair')}", args.yes)
    for finding in findings:
        trio.run(finding.fix)
    say("Repaired.")
    return 0
