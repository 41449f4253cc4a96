"""Where the rows of a query go."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from ottla.pipeline.connection import logger
from ottla.pipeline.printing import Printer
from ottla.pipeline.producing import produce
from ottla.pipeline.tables import staging
from ottla.pipeline.tables.output import Output, written_files

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame

    from ottla.pipeline.kafka import Kafka

_RECORD_COLUMNS = ("key", "value", "headers")


class Target(Protocol):
    modes: tuple[str, ...]
    """The output modes that it can take, the best first."""

    def write(self, rows: DataFrame, batch_id: int) -> None: ...


class Console:
    modes: tuple[str, ...] = ("update", "complete", "append")

    def __init__(self, form: str, is_stream: bool) -> None:
        self._printer = Printer(form, is_stream)

    def write(self, rows: DataFrame, batch_id: int) -> None:
        self._printer.print(rows)


class ToTopic:
    modes: tuple[str, ...] = ("append", "update", "complete")

    def __init__(self, kafka: Kafka, topic: str) -> None:
        self._kafka = kafka
        self._topic = topic
        self._is_created = False

    def write(self, rows: DataFrame, batch_id: int) -> None:
        if not self._is_created:
            self._kafka.create_topic(self._topic, None, {})
            self._is_created = True
        produce(self._kafka, _as_records(rows), self._topic)


class ToFolder:
    modes: tuple[str, ...] = ("append",)

    def __init__(self, output: Output) -> None:
        self._output = output

    def write(self, rows: DataFrame, batch_id: int) -> None:
        output = self._output
        output.finish_commit()
        if batch_id <= output.state["batch"]:
            # The folder has it already, but Spark's state does not.
            rows.write.format("noop").mode("append").save()
            return
        with output.scratch() as staged:
            count = sum(staging.write_checked(rows, staged).values())
            output.commit(
                output.state | {"batch": batch_id}, written_files(staged) if count else {}
            )
        if count:
            logger.info("Wrote %s rows to %s.", f"{count:,}", output.path)


def _as_records(rows: DataFrame) -> DataFrame:
    from pyspark.sql import functions as f

    types = {name.lower(): kind for name, kind in rows.dtypes}
    is_record = types.get("value") == "binary" or (
        "value" in types and {*types} <= {*_RECORD_COLUMNS}
    )
    if not is_record:
        whole = f.to_json(f.struct("*")).alias("value")
        return rows.select(whole, *([_as_bytes("key", types["key"])] if "key" in types else []))
    return rows.select(
        [
            name if name == "headers" else _as_bytes(name, types[name])
            for name in _RECORD_COLUMNS
            if name in types
        ]
    )


def _as_bytes(name: str, kind: str) -> Column:
    from pyspark.sql import functions as f

    if kind.startswith(("struct", "array", "map", "variant")):
        return f.to_json(name).alias(name)
    return f.col(name) if kind == "binary" else f.col(name).cast("string").alias(name)
