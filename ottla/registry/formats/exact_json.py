"""JSON whose numbers keep every digit."""

from __future__ import annotations

import json
import re
from decimal import Decimal
from typing import Any

from ottla._strict_json import refuse_constant, without_repeats
from ottla.registry.formats.limits import MAX_DEPTH, too_deep
from ottla.registry.formats.schema import InvalidSchema

_string = json.JSONEncoder(ensure_ascii=False).encode
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]++|\\.)*+"?)|//[^\n]*+|/\*.*?(?:\*/|\Z)', re.DOTALL)
_SURROGATE = re.compile("[\ud800-\udfff]")
_MAX_EXPONENT = 5000
_LINE_CHARACTERS = 80


def loads(text: str | bytes, *, refuses_repeats: bool = False) -> Any:
    """Fractions become `Decimal`s. Raises ValueError or RecursionError."""
    as_object = without_repeats if refuses_repeats else None
    return json.loads(
        text, parse_float=_decimal, parse_constant=refuse_constant, object_pairs_hook=as_object
    )


def _decimal(text: str) -> Decimal:
    exponent = text.lower().partition("e")[2]
    if exponent and abs(int(exponent)) > _MAX_EXPONENT:
        raise ValueError(f"the exponent of {text[:40]} is too large")
    return Decimal(text)


def load_schema(text: str, *, has_comments: bool = False) -> Any:
    if has_comments:
        text = _STRING_OR_COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    try:
        document = loads(text)
    except RecursionError:
        raise too_deep() from None
    except ValueError as error:
        raise InvalidSchema(f"The schema is not JSON: {error}.") from None
    level = [document]
    for _ in range(MAX_DEPTH + 1):
        level = [
            inner
            for outer in level
            if isinstance(outer, dict | list)
            for inner in (outer.values() if isinstance(outer, dict) else outer)
        ]
    if level:
        raise too_deep()
    return document


def dumps(value: Any, *, sort_keys: bool = False) -> str:
    """Without spaces, and always fit to encode as UTF-8."""
    return _SURROGATE.sub(lambda half: f"\\u{ord(half[0]):04x}", _dump(value, sort_keys))


def _dump(value: Any, sort_keys: bool) -> str:
    if isinstance(value, dict):
        names = sorted(value) if sort_keys else value
        members = [f"{_string(name)}:{_dump(value[name], sort_keys)}" for name in names]
        return f"{{{','.join(members)}}}"
    if isinstance(value, list):
        return f"[{','.join([_dump(item, sort_keys) for item in value])}]"
    if isinstance(value, Decimal):
        return format(value, "f") if -40 < value.adjusted() < 0 else str(value)
    return str(value) if type(value) is int else _string(value)


def indented(text: str) -> str:
    """The same JSON for a person to read. An object or list of few words stays on one line."""

    def lay_out(value: Any, margin: str) -> str:
        if not isinstance(value, dict | list):
            return dumps(value)
        inner = f"{margin}  "
        if isinstance(value, dict):
            opening, closing = "{}"
            parts = [f"{dumps(name)}: {lay_out(each, inner)}" for name, each in value.items()]
        else:
            opening, closing = "[]"
            parts = [lay_out(each, inner) for each in value]
        # The list of a record's fields has a line for each, so that versions compare well.
        is_table = not margin or (opening == "[" and any(part[0] == "{" for part in parts))
        line = ", ".join(parts)
        if not parts or not (is_table or "\n" in line or len(line) > _LINE_CHARACTERS):
            return f"{opening}{line}{closing}"
        return f"{opening}\n{inner}" + f",\n{inner}".join(parts) + f"\n{margin}{closing}"

    try:
        return lay_out(loads(text), "")
    except (ValueError, RecursionError):
        return text


def printable(line: str) -> str:
    """Escapes the characters that JSON allows, but a terminal acts on."""
    if line.isprintable():
        return line
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in line)


def excerpt(value: Any) -> str:
    """For a message."""
    text = dumps(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
