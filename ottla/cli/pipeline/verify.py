"""`ottla pipeline verify`."""

import json
from typing import Any

from ottla.cli.pipeline.arguments import Add

ABOUT = "compare a table with its topic, and exit with 1 if they differ"
EXAMPLE = "ottla pipeline verify orders lake/orders"


def add_arguments(add: Add) -> None:
    add("topic", metavar="TOPIC")
    add("table", metavar="TABLE", help="a folder, a URL, or a name in an Iceberg catalog")
    add("--json", action="store_true", help="print the verdict as JSON")


def run(options: dict[str, Any]) -> int:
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
