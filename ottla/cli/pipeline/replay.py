"""`ottla pipeline replay`."""

from typing import Any

from ottla.cli.output import counted
from ottla.cli.pipeline.arguments import Add, moment

ABOUT = "write a table back into a topic, once"
EXAMPLE = "ottla pipeline replay lake/orders --to orders-again --since 2026-01-31T12:00"


def add_arguments(add: Add) -> None:
    add("table", metavar="TABLE")
    add("--to", required=True, metavar="TOPIC", help="it is created if it does not exist")
    add("--topic", help="which of the table's topics, if it has several")
    add("--again", action="store_true", help="also write the rows that an earlier run wrote")
    add("--since", type=moment, metavar="TIME", help="ISO 8601, in UTC unless it has a zone")
    add("--until", type=moment, metavar="TIME", help="the first moment that is left out")


def run(options: dict[str, Any]) -> int:
    from ottla.pipeline import replay

    print(f"Wrote {counted(replay(**options), 'record')} to {options['to']}.")
    return 0
