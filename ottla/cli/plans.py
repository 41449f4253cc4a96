"""Reassignment plans, in the JSON of Kafka's own tool."""

import json
import sys
from pathlib import Path
from typing import Any

from ottla._client.client import TopicPartition
from ottla._client.moves import Plan
from ottla._explained import ExplainedError
from ottla.cli.lines import read_chunks

_SHAPE = '{"partitions": [{"topic": "orders", "partition": 0, "replicas": [1, 2]}]}'


class PlanError(ExplainedError):
    pass


def as_json(plan: Plan) -> dict[str, Any]:
    entries = [{**each._asdict(), "replicas": replicas} for each, replicas in sorted(plan.items())]
    return {"version": 1, "partitions": entries}


def read_plan(source: str) -> Plan:
    data = b"".join(read_chunks(sys.stdin.buffer)) if source == "-" else Path(source).read_bytes()
    try:
        document = json.loads(data)  # From bytes, it knows UTF-16 and byte-order marks.
    except json.JSONDecodeError as error:
        raise PlanError(
            f"The plan is not JSON: {error.msg} at line {error.lineno}, column {error.colno}."
        ) from None
    except (ValueError, RecursionError):
        raise PlanError("The plan is not JSON text. Save it as UTF-8.") from None
    entries = document.get("partitions") if isinstance(document, dict) else None
    if not isinstance(entries, list):
        raise PlanError(f"The plan has no list of partitions. Write it like {_SHAPE}.")
    plan: Plan = {}
    for number, entry in enumerate(entries, 1):
        if problem := _problem(entry):
            raise PlanError(f"Entry {number} of the plan {problem}. Write it like {_SHAPE}.")
        partition = TopicPartition(entry["topic"], entry["partition"])
        if plan.setdefault(partition, entry["replicas"]) != entry["replicas"]:
            raise PlanError(f"The plan names {partition} twice. Remove one of the entries.")
    return plan


def _problem(entry: Any) -> str | None:
    if not isinstance(entry, dict) or not isinstance(entry.get("topic"), str):
        return "has no topic"
    if type(entry.get("partition")) is not int:
        return "has no partition number"
    replicas = entry.get("replicas")
    if not isinstance(replicas, list) or {type(each) for each in replicas} != {int}:
        return "has no list of broker ids as its replicas"
    if len(set(replicas)) < len(replicas):
        return "names a broker twice"
    if entry.get("log_dirs") not in (None, ["any"] * len(replicas)):
        return "chooses log_dirs, which this command cannot do"
    return None
