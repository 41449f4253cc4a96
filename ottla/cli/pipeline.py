"""`ottla pipeline`: the Spark jobs."""

import argparse
import json
import logging
import os
import signal
import sys
from collections.abc import Callable
from datetime import datetime
from typing import Any

from ottla.cli.output import counted

_ABOUT = {
    "sink": "add each record of some topics to a Parquet table, exactly once",
    "sql": "run Spark SQL in which topics are tables",
    "replay": "write a table back into a topic",
    "verify": "compare a table with its topic, and exit with 1 if they differ",
}
_EXAMPLES = {
    "sink": "ottla pipeline sink orders --to lake/orders --decode json",
    "sql": "ottla pipeline sql 'SELECT partition, count(*) FROM orders GROUP BY 1'",
    "replay": "ottla pipeline replay lake/orders --to orders-again --since 2026-01-31T12:00",
    "verify": "ottla pipeline verify orders lake/orders",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    jobs = parser.add_subparsers(title="jobs", metavar="JOB", required=True)
    for name, add, job in [
        ("sink", _add_sink, _sink),
        ("sql", _add_sql, _sql),
        ("replay", _add_replay, _replay),
        ("verify", _add_verify, _verify),
    ]:
        about = _ABOUT[name]
        command = jobs.add_parser(
            name,
            help=about,
            description=f"{about[0].upper()}{about[1:]}.",
            epilog=f"Example: {_EXAMPLES[name]}",
        )
        add(command.add_argument)
        _add_connection(command.add_argument_group("connection").add_argument)
        command.set_defaults(job=job)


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


Add = Callable[..., object]


def _add_sink(add: Add) -> None:
    add("topics", nargs="*", metavar="TOPIC")
    add("--pattern", metavar="REGEX", help="in place of names: every topic that matches")
    add("--to", required=True, metavar="DIR", help="the table's folder")
    add("--once", action="store_true", help="stop after what the topics hold now")
    add("--checkpoint", metavar="DIR", help="Spark's working folder (default: DIR/_checkpoint)")
    add("--decode", choices=["json"], help="add a typed column for each field of the value")
    add("--schema", metavar="'NAME TYPE, ...'", help="those fields (default: inferred)")
    add("--group", help="the group that shows the progress (default: ottla-sink-FOLDER_NAME)")
    add("--skip-lost", action="store_true", help="record a gap that retention left, and go on")
    add(
        "--every",
        dest="every_s",
        type=_positive(float),
        metavar="SECONDS",
        help="between batches (default: 5)",
    )
    add(
        "--batch-records",
        type=_positive(int),
        metavar="N",
        help="the most in a batch (default: 5000000)",
    )


def _add_sql(add: Add) -> None:
    add("query", metavar="QUERY")
    add("--to", metavar="TOPIC|DIR", help="a folder if it has a slash or exists (default: print)")
    add("--format", choices=["table", "json", "csv"], help="how to print (default: table)")
    add("--json", dest="format", action="store_const", const="json", help="print JSON Lines")
    add(
        "--schema",
        dest="schemas",
        action="append",
        type=_pair,
        metavar="TOPIC='NAME TYPE, ...'",
        help="the fields of a topic's JSON values (default: inferred)",
    )
    add("--follow", action="store_true", help="stream: keep running as records arrive")
    add("--once", action="store_true", help="stop the stream when it has caught up")
    add("--checkpoint", metavar="DIR", help="where the stream keeps its place and state")
    add("--watermark", metavar="DELAY", help="how late an event may be, such as '10 seconds'")
    add("--event-time", metavar="COLUMN", help="what the watermark is on (default: timestamp)")
    add("--mode", choices=["append", "update", "complete"], help="default: what the query allows")
    add("--skip-lost", action="store_true", help="record a gap that retention left, and go on")
    add(
        "--every",
        dest="every_s",
        type=_positive(float),
        metavar="SECONDS",
        help="between batches (default: 1)",
    )


def _add_replay(add: Add) -> None:
    add("table", metavar="DIR")
    add("--to", required=True, metavar="TOPIC", help="it is created if it does not exist")
    add("--topic", help="which of the table's topics, if it has several")
    add("--since", type=_moment, metavar="TIME", help="ISO 8601, in UTC unless it has a zone")
    add("--until", type=_moment, metavar="TIME", help="the first moment that is left out")


def _add_verify(add: Add) -> None:
    add("topic", metavar="TOPIC")
    add("table", metavar="DIR")
    add("--json", action="store_true", help="print the verdict as JSON")


def _add_connection(add: Add) -> None:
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
        type=_pair,
        metavar="key=value",
        help="a setting of Kafka's Java client",
    )
    add("--master", metavar="URL", help="where Spark runs (default: local[*])")
    add("--conf", action="append", type=_pair, metavar="key=value", help="a setting of Spark")
    add("-q", "--quiet", action="store_true", help="print warnings, but no progress")


def _sink(options: dict[str, Any]) -> int:
    from ottla.pipeline import sink

    result = sink(**options)
    rejected = f", of which {result.rejected:,} did not fit the schema" if result.rejected else ""
    print(f"Added {counted(result.records, 'record')} to {options['to']}{rejected}.")
    return 0


def _sql(options: dict[str, Any]) -> int:
    from ottla.pipeline import sql

    sql(**options)
    return 0


def _replay(options: dict[str, Any]) -> int:
    from ottla.pipeline import replay

    print(f"Wrote {counted(replay(**options), 'record')} to {options['to']}.")
    return 0


def _verify(options: dict[str, Any]) -> int:
    from ottla.pipeline import verify

    as_json, topic = options.pop("json"), options["topic"]
    verdict = verify(**options)
    if as_json:
        ranges, gaps = [r._asdict() for r in verdict.ranges], list(map(vars, verdict.gaps))
        print(json.dumps({"ok": verdict.ok, **verdict._asdict(), "ranges": ranges, "gaps": gaps}))
        return int(not verdict.ok)
    for kind, partition, first, last in verdict.ranges:
        offsets = f"offset {first}" if first == last else f"offsets {first} to {last}"
        print(f"{kind}: {topic}-{partition} {offsets}")
    for gap in verdict.gaps:
        print(f"skipped by the sink: {gap}")
    if verdict.not_compared:
        print(f"{verdict.not_compared:,} rows are only counted: the topic no longer has them.")
    if verdict.lag:
        print(f"The topic has {verdict.lag:,} newer offsets, which the sink has not reached.")
    print(
        f"{'OK' if verdict.ok else 'FAILED'}: {verdict.records:,} records, {verdict.missing:,} "
        f"missing, {verdict.repeated:,} repeated, {verdict.differing:,} differing."
    )
    return int(not verdict.ok)


def _set_up_logging(is_quiet: bool) -> None:
    logger = logging.getLogger("ottla.pipeline")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.WARNING if is_quiet else logging.INFO)
    logger.propagate = False


def _pair(text: str) -> tuple[str, str]:
    key, has_value, value = text.partition("=")
    if not (key.strip() and has_value):
        raise argparse.ArgumentTypeError(f"{text!r} has no name and = before its value")
    return key.strip(), value


def _moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time like 2026-01-31T12:00") from None


def _positive(kind: type[float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not 0 < kind(text) < 2**31:
            raise ValueError(text)
        return kind(text)

    return positive_number
