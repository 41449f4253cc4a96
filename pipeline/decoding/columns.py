"""Spark columns that read JSON, by way of Decoder.java."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from ottla.pipeline import java
from ottla.pipeline.decoding.schema import ERROR_COLUMN, NEW_FIELDS_COLUMN, Schema, struct_of

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame, SparkSession
    from pyspark.sql.types import DataType

_DECODED = "__ottla_decoded"
_MISFIT = "concat('[OTTLA_MISFIT] ', topic, '-', `partition`, ' at offset ', `offset`, ': ')"


def decode(
    frame: DataFrame,
    schema: Schema,
    *,
    source: str = "value",
    or_outgrow: bool = False,
    or_stop: bool = False,
    alarm: Any = None,
) -> DataFrame:
    """Adds a column for each field, one that names the misfits, and one for keys without a field.

    With `or_outgrow`, a record that needs a wider schema fails the job with an OutgrownError.
    With `or_stop`, reading a column where it has a misfit fails the job with a MisfitError.
    `alarm` is a LongAccumulator of the JVM's, which rises if any record has a misfit.
    """
    from pyspark.sql import functions as f

    decoded = _decoded(frame.sparkSession, f.col(source), schema, or_outgrow, alarm)
    typed = []
    for index, each in enumerate(schema.fields):
        value = f"{_DECODED}.fields.{quoted(each['name'])}"
        if or_stop:
            own = f"try_element_at({_DECODED}.misfits, {index})"
            error = f"if({_DECODED}.fields IS NULL, {_DECODED}.error, {own})"
            value = f"if({error} IS NULL, {value}, raise_error({_MISFIT} || {error}))"
        typed.append(f"{value} AS {quoted(each['name'])}")
    return frame.withColumn(_DECODED, decoded).selectExpr(
        *map(quoted, frame.columns),
        *typed,
        f"{_DECODED}.error AS {ERROR_COLUMN}",
        f"{_DECODED}.new_keys AS {NEW_FIELDS_COLUMN}",
    )


def fields(column: Column, schema: Schema) -> Column:
    """Only the typed fields, as a struct."""
    from pyspark.sql import SparkSession

    return _decoded(SparkSession.active(), column, schema, False, None)["fields"]


def moment(spark: SparkSession, column: Column) -> Column:
    """A number or a text as a timestamp, by the rules for a field. Null if it is none."""
    from pyspark.sql.types import TimestampType

    times = java.package(spark, "decoding").Times(spark.conf.get("spark.sql.session.timeZone"))
    return _call(spark, "ottla_moment", times, TimestampType(), column)


def stop_at_misfit(reason: Column) -> Column:
    """Fails the job with a MisfitError that names the record."""
    from pyspark.sql import functions as f

    return f.raise_error(f.concat(f.expr(_MISFIT), reason))


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _decoded(
    spark: SparkSession, column: Column, schema: Schema, or_outgrow: bool, alarm: Any
) -> Column:
    from pyspark.sql.types import ArrayType, IntegerType, MapType, StringType, StructType

    decoder = java.package(spark, "decoding").Decoder(
        json.dumps(struct_of(schema.fields)),
        json.dumps({"full": True} if schema.is_full else {}),
        spark.conf.get("spark.sql.session.timeZone"),
        schema.is_fixed,
        or_outgrow,
        alarm,
    )
    result = StructType().add("fields", schema.struct()).add("error", StringType())
    result.add("new_keys", ArrayType(StringType()))
    result.add("misfits", MapType(IntegerType(), StringType()))
    return _call(spark, "ottla_decode", decoder, result, column.cast("binary"))


def _call(
    spark: SparkSession, name: str, function: Any, result: DataType, argument: Column
) -> Column:
    from pyspark.sql import Column

    calls = java.package(spark, "decoding").Calls
    return Column(calls.of(function, name, result.json(), argument._jc))
