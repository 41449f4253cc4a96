"""`ottla pipeline`: the Spark jobs. Each has a module, whose options are the job's keywords."""

import argparse
import logging
import os
import signal
import sys

from ottla.cli.pipeline import load, replay, sink, sql, verify
from ottla.cli.pipeline.arguments import Add, pair

_JOBS = {"sink": sink, "sql": sql, "load": load, "replay": replay, "verify": verify}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    jobs = parser.add_subparsers(title="jobs", metavar="JOB", required=True)
    for name, job in _JOBS.items():
        command = jobs.add_parser(
            name,
            help=job.ABOUT,
            description=f"{job.ABOUT[0].upper()}{job.ABOUT[1:]}.",
            epilog=f"Example: {job.EXAMPLE}",
        )
        job.add_arguments(command.add_argument)
        connection = command.add_argument_group("connection")
        _add_connection(connection.add_argument, has_spark=job is not load)
        command.set_defaults(job=job.run)


def run(args: argparse.Namespace) -> int:
    options = {key: value for key, value in vars(args).items() if value is not None}
    job, _ = options.pop("job"), options.pop("run")
    for name in ("conf", "client_settings", "schemas"):
        if name in options:
            options[name] = dict(options[name])
    _set_up_logging(options.pop("quiet"))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        status: int = job(options)
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python flushes once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return status


def _add_connection(add: Add, has_spark: bool) -> None:
    add(
        "-b",
        "--bootstrap-server",
        dest="bootstrap_servers",
        metavar="HOST:PORT",
        help="default: 127.0.0.1:9092",
    )
    add(
        "-X",
        dest="client_settings",
        action="append",
        type=pair,
        metavar="key=value",
        help="a setting of Kafka's Java client",
    )
    if has_spark:
        add("--master", metavar="URL", help="where Spark runs (default: local[*])")
        add("--conf", action="append", type=pair, metavar="key=value", help="a setting of Spark")
    add("-q", "--quiet", action="store_true", help="print warnings, but no progress")


def _set_up_logging(is_quiet: bool) -> None:
    logger = logging.getLogger("ottla.pipeline")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.WARNING if is_quiet else logging.INFO)
    logger.propagate = False
