"""Typed columns from JSON values, beside the raw ones."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from ottla.pipeline.errors import PipelineError, explaining
from ottla.pipeline.inference import infer_schema, json_objects
from ottla.pipeline.kafka import RAW_COLUMNS, Kafka, Offsets, total

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame
    from pyspark.sql.types import DataType, StructType

ERROR_COLUMN, NEW_FIELDS_COLUMN = "decode_error", "new_fields"
_TAKEN_NAMES = {*RAW_COLUMNS, "date", ERROR_COLUMN, NEW_FIELDS_COLUMN}
_MISFIT = "__ottla_misfit"
_SAMPLE_ROWS, _SAMPLE_ROW_BYTES, _LARGE_SAMPLE_ROWS = 2000, 32 << 10, 50


def parse_schema(text: str) -> str:
    """From `name type, ...` to Spark's JSON form. Spark must be running."""
    from pyspark.sql.types import DataType, StructType

    advice = "Bad schema. Write it as 'name type, name type'."
    try:
        with explaining():
            schema = DataType.fromDDL(text)
    except PipelineError as error:
        raise PipelineError(f"{advice} {error}") from None
    if not isinstance(schema, StructType) or not schema.fields:
        raise PipelineError(advice)
    return schema.json()


def sample_schema(kafka: Kafka, start: Offsets, end: Offsets, min_share: float) -> str | None:
    """In Spark's JSON form. None unless more than that share of the values are JSON objects."""
    from pyspark.sql import functions as f

    values = kafka.read(start, end).select("value").where(f.col("value").isNotNull())
    share = min(1.0, _SAMPLE_ROWS / max(total(end) - total(start), 1))
    small = values.where(f.length("value") <= _SAMPLE_ROW_BYTES).sample(share, 0)
    rows = small.take(2 * _SAMPLE_ROWS) or values.take(_LARGE_SAMPLE_ROWS)
    objects = json_objects(bytes(row.value) for row in rows)
    schema = infer_schema(objects)
    return json.dumps(schema) if schema["fields"] and len(objects) > min_share * len(rows) else None


def decode_json(frame: DataFrame, schema_json: str) -> DataFrame:
    """Adds a column for each field, the reason if a value does not fit, and its unknown fields."""
    from pyspark.sql import functions as f
    from pyspark.sql.types import StringType, StructField, StructType

    schema = StructType.fromJson(json.loads(schema_json))
    text = f.col("value").cast("string")
    with_misfit = StructType([*schema.fields, StructField(_MISFIT, StringType())])
    parsed = frame.select(
        "*",
        f.from_json(text, with_misfit, {"columnNameOfCorruptRecord": _MISFIT}).alias("__typed"),
        f.try_parse_json(text).alias("__any"),
    ).withColumn("__fields", _as_map(f.col("__any")))
    typed, fields = f.col("__typed"), f.col("__fields")
    misfits = [
        f.when(
            ~f.is_variant_null(fields[each.name])
            & fields[each.name].isNotNull()
            & typed[each.name].isNull(),
            f.lit(f"{each.name} is not {each.dataType.simpleString()}"),
        )
        for each in schema.fields
    ]
    reason = (
        f.when(f.col("value").isNull(), None)
        .when(~f.is_valid_utf8(text), "not UTF-8")
        .when(f.col("__any").isNull(), "not JSON")
        .when(fields.isNull(), "not a JSON object")
        .when(
            typed[_MISFIT].isNotNull(),
            f.coalesce(*misfits, f.lit("a nested value has another type")),
        )
    )
    parsed = parsed.withColumn(ERROR_COLUMN, reason)
    fits = f.col(ERROR_COLUMN).isNull()
    unknown = f.array_distinct(_unknown_in_struct(fields, schema, ""))
    return parsed.select(
        *frame.columns,
        *(f.when(fits, typed[field]).alias(column) for field, column in _column_names(schema)),
        ERROR_COLUMN,
        f.when(f.size(unknown) > 0, unknown).alias(NEW_FIELDS_COLUMN),
    )


def _column_names(schema: StructType) -> list[tuple[str, str]]:
    taken, names = _TAKEN_NAMES | {name.lower() for name in schema.names}, []
    for field in schema.names:
        column = field
        if field.lower() in _TAKEN_NAMES:
            while column.lower() in taken:
                column = f"json_{column}"
            taken.add(column.lower())
        names.append((field, column))
    return names


def _as_map(variant: Column) -> Column:
    return variant.try_cast("map<string, variant>")


def _unknown_in(variant: Column, kind: DataType, path: str) -> Column | None:
    """The paths of the fields that the type lacks. None if it has no struct in it."""
    from pyspark.sql import functions as f
    from pyspark.sql.types import ArrayType, MapType, StructType

    if isinstance(kind, StructType):
        return _unknown_in_struct(_as_map(variant), kind, f"{path}.")
    if isinstance(kind, ArrayType):
        inner, items = kind.elementType, variant.try_cast("array<variant>")
    elif isinstance(kind, MapType):
        inner, items = kind.valueType, f.map_values(_as_map(variant))
    else:
        return None
    if _unknown_in(variant, inner, path) is None:
        return None
    found = f.transform(items, lambda item: _unknown_in(item, inner, path))  # type: ignore[arg-type, return-value]
    return f.coalesce(f.flatten(found), _no_names())


def _unknown_in_struct(fields: Column, struct: StructType, prefix: str) -> Column:
    from pyspark.sql import functions as f

    own = f.array_except(f.map_keys(fields), f.array(*map(f.lit, struct.names)))
    found = [f.coalesce(f.transform(own, lambda name: f.concat(f.lit(prefix), name)), _no_names())]
    for each in struct.fields:
        if (inner := _unknown_in(fields[each.name], each.dataType, prefix + each.name)) is not None:
            found.append(inner)
    return f.concat(*found)


def _no_names() -> Column:
    from pyspark.sql import functions as f

    return f.array().cast("array<string>")
