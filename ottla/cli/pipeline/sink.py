"""`ottla pipeline sink`."""

from typing import Any

from ottla.cli.output import counted
from ottla.cli.pipeline.arguments import Add, positive

ABOUT = "add each record of some topics to a Parquet table, exactly once"
EXAMPLE = "ottla pipeline sink orders --to lake/orders --decode json"


def add_arguments(add: Add) -> None:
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
        type=positive(float),
        metavar="SECONDS",
        help="between batches (default: 5)",
    )
    add(
        "--batch-records",
        type=positive(int),
        metavar="N",
        help="the most in a batch (default: 5000000)",
    )


def run(options: dict[str, Any]) -> int:
    from ottla.pipeline import sink

    result = sink(**options)
    rejected = f", of which {result.rejected:,} did not fit the schema" if result.rejected else ""
    print(f"Added {counted(result.records, 'record')} to {options['to']}{rejected}.")
    return 0
