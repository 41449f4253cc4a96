"""A push as series for Prometheus. Whatever a client sends, their names are legal and short."""

import json
import math
import re
from typing import NamedTuple

import trio

from ottla.broker.telemetry.instances import MAX_SERIES_OF_INSTANCE, OWN_LABELS, Value
from ottla.broker.telemetry.otlp import Point, read_points
from ottla.broker.telemetry.subscriptions import Wanted

_PREFIX = "kafka_client_"
_MAX_LABELS = 8
_MAX_SERIES_BYTES = 512
_MAX_STEPS = 40_000
_STEPS_PER_TURN = 200
# The others, such as a member's id, change so often that they would flood Prometheus.
_RESOURCE_LABELS = ("client_rack", "group_id")
_ILLEGAL = re.compile(r"[^A-Za-z0-9]+")
_to_json = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode


class Push(NamedTuple):
    values: dict[str, Value]
    """By series, which is the JSON of its name and its labels."""
    dropped: int


async def read_push(payload: bytes, codec: int, max_bytes: int, wanted: Wanted) -> Push:
    """Raises ValueError. It gives way to other requests all along."""
    values: dict[str, Value] = {}
    dropped = 0
    for step, point in enumerate(read_points(payload, codec, max_bytes)):
        if step % _STEPS_PER_TURN == 0:
            await trio.lowlevel.checkpoint()
        if step == _MAX_STEPS:
            return Push(values, dropped + 1)
        # Java's average of no samples is NaN.
        if point is None or not (wanted.includes(point.name) and math.isfinite(point.value)):
            continue
        series = _series_of(point)
        if series is None or len(values) == MAX_SERIES_OF_INSTANCE:
            dropped += 1
        else:
            earlier = values[series].number if point.is_delta and series in values else 0
            values[series] = Value(earlier + point.value, point.is_monotonic, point.is_delta)
    return Push(values, dropped)


def _series_of(point: Point) -> str | None:
    """None if it is too large. Cut short, it could pass for another."""
    given = {key: point.resource.get(key, "") for key in _RESOURCE_LABELS} | point.attributes
    size = len(point.name) + sum(len(key) + len(text) for key, text in given.items())
    if len(point.attributes) > _MAX_LABELS or size > _MAX_SERIES_BYTES:
        return None
    name = _PREFIX + _legal(point.name.removeprefix("org.apache.kafka."))
    if point.is_monotonic and not name.endswith("_total"):
        name += "_total"
    series = _to_json([name, {_label(key): text for key, text in given.items() if text}])
    return series if len(series) <= _MAX_SERIES_BYTES else None


def _label(key: str) -> str:
    label = _legal(key)
    return label if label[:1].isalpha() and label not in OWN_LABELS else f"pushed_{label}"


def _legal(name: str) -> str:
    return _ILLEGAL.sub("_", name)
