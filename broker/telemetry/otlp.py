"""Reads OpenTelemetry's MetricsData, as far as Kafka's clients fill it in."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from ottla.protocol.records import compression

_DELTA = 1
_NO_RECORDED_VALUE = 1
_MAX_ATTRIBUTES = 16
# A field's number, its name, and its type, in brackets if it is repeated.
_MESSAGES = {
    "MetricsData": [(1, "resources", "[ResourceMetrics]")],
    "ResourceMetrics": [(1, "resource", "Resource"), (2, "scopes", "[ScopeMetrics]")],
    "Resource": [(1, "attributes", "[KeyValue]")],
    "ScopeMetrics": [(2, "metrics", "[Metric]")],
    "Metric": [(1, "name", "string"), (5, "gauge", "Points"), (7, "sum", "Points")],
    "Points": [(1, "points", "[Point]"), (2, "temporality", "int32"), (3, "is_monotonic", "bool")],
    "Point": [
        (4, "as_double", "double"),
        (6, "as_int", "sfixed64"),
        (7, "attributes", "[KeyValue]"),
        (8, "flags", "uint32"),
    ],
    "KeyValue": [(1, "key", "string"), (2, "value", "AnyValue")],
    "AnyValue": [
        (1, "text", "string"),
        (2, "flag", "bool"),
        (3, "whole", "int64"),
        (4, "real", "double"),
    ],
}


class Point(NamedTuple):
    name: str
    resource: dict[str, str]
    attributes: dict[str, str]
    value: float
    is_monotonic: bool
    is_delta: bool


def _metrics_data_class() -> Any:
    field_class = descriptor_pb2.FieldDescriptorProto
    # An edition, unlike proto3, tells a zero from a missing value, and checks text all the same.
    file = descriptor_pb2.FileDescriptorProto(
        name="otlp", syntax="editions", edition=descriptor_pb2.EDITION_2023
    )
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, name, spelling in fields:
            kind = spelling.strip("[]")
            label = field_class.LABEL_OPTIONAL if kind == spelling else field_class.LABEL_REPEATED
            field = message.field.add(name=name, number=number, label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = field_class.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field_class, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("MetricsData"))


_MetricsData = _metrics_data_class()


def read_points(payload: bytes, codec: int, max_bytes: int) -> Iterator[Point | None]:
    """Raises ValueError at once for a payload that cannot be read.

    None stands for a step that gave no point, so that the caller can bound the work.
    """
    if codec != compression.NONE:
        payload = bytes(compression.decompress(codec, payload, max_bytes))
    try:
        return _points(_MetricsData.FromString(payload))
    except DecodeError as error:
        raise ValueError(str(error)) from None


def _points(data: Any) -> Iterator[Point | None]:
    for each in data.resources:
        yield None
        resource = _as_texts(each.resource.attributes)
        for scope in each.scopes:
            yield None
            for metric in scope.metrics:
                yield None
                name, body = metric.name, metric.sum if metric.HasField("sum") else metric.gauge
                traits = body.is_monotonic, body.temporality == _DELTA
                for point in body.points:
                    value = point.as_int if point.HasField("as_int") else point.as_double
                    if point.flags & _NO_RECORDED_VALUE:
                        yield None
                    else:
                        yield Point(name, resource, _as_texts(point.attributes), value, *traits)


def _as_texts(attributes: Sequence[Any]) -> dict[str, str]:
    return {each.key: _as_text(each.value) for each in attributes[:_MAX_ATTRIBUTES]}


def _as_text(value: Any) -> str:
    """At most one of its fields is set."""
    for _, held in value.ListFields():
        return str(held).lower() if isinstance(held, bool) else str(held)
    return ""
