"""A schema for sample JSON values. Each field gets the type that most of its values have.

Spark's own inference would let one stray string turn a column of numbers into text.
"""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

_MAX_FIELDS = 500
_MAX_DEPTH = 10
_KINDS = {bool: "boolean", int: "number", float: "number", dict: "struct", list: "array"}


def json_objects(values: Iterable[bytes]) -> list[dict[str, Any]]:
    objects = []
    for value in values:
        try:
            parsed = json.loads(value.decode())
        except (ValueError, RecursionError):
            continue
        if isinstance(parsed, dict):
            objects.append(parsed)
    return objects


def infer_schema(objects: list[dict[str, Any]], depth: int = 0) -> dict[str, Any]:
    """In Spark's JSON form."""
    names = Counter(name for each in objects for name in each if name and name.isprintable())
    # Spark's column names ignore case, so of two spellings the commoner one is taken.
    kept = {name.lower(): name for name, _ in reversed(names.most_common(_MAX_FIELDS))}
    fields = [
        {
            "name": name,
            "type": _type_of([each.get(name) for each in objects], depth + 1),
            "nullable": True,
            "metadata": {},
        }
        for name in names
        if kept.get(name.lower()) == name
    ]
    return {"type": "struct", "fields": fields}


def _type_of(values: list[Any], depth: int) -> str | dict[str, Any]:
    """Anything fits a string, as its JSON text."""
    kinds = Counter(_KINDS.get(type(value), "string") for value in values if value is not None)
    kind = max(kinds, key=lambda kind: (kinds[kind], kind == "string"), default="string")
    values = [value for value in values if _KINDS.get(type(value)) == kind]
    if kind == "number":
        if any(isinstance(value, float) for value in values):
            return "double"
        return "long" if all(-(2**63) <= value < 2**63 for value in values) else "decimal(38,0)"
    if kind in ("struct", "array") and depth >= _MAX_DEPTH:
        return "string"
    if kind == "array":
        element = _type_of([each for value in values for each in value], depth + 1)
        return {"type": "array", "elementType": element, "containsNull": True}
    if kind == "struct":
        struct = infer_schema(values, depth)
        return struct if 0 < len(struct["fields"]) < _MAX_FIELDS else "string"
    return kind
