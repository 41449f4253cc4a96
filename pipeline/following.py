"""Starts a streaming SQL query, or resumes it from its checkpoint."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, NamedTuple

from ottla.pipeline import decoding, files, positions, views
from ottla.pipeline.connection import logger
from ottla.pipeline.errors import PipelineError, first_line
from ottla.pipeline.kafka import Kafka, Offsets, parse_offsets
from ottla.pipeline.tables import former as checkpoints

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.streaming.query import StreamingQuery

    from ottla.pipeline.streams import Stream
    from ottla.pipeline.tables.output import Output
    from ottla.pipeline.targets import Target

_BATCH_RECORDS = 5_000_000


class Watermark(NamedTuple):
    column: str
    delay: str


@dataclass
class Following:
    """The checkpoint's note keeps each topic's id and schema, the output mode and any gaps."""

    spark: SparkSession
    kafka: Kafka
    checkpoint: checkpoints.Checkpoint
    output: Output | None
    given_schemas: Mapping[str, str]
    watermark: Watermark | None
    skip_lost: bool

    def start(self, query: str, stream: Stream, target: Target, mode: str | None) -> StreamingQuery:
        from pyspark.errors import AnalysisException

        note, folder = self.checkpoint.note, self.checkpoint.path / "spark"
        last_batch_id = checkpoints.last_batch_id(folder)
        self._require_own_output(last_batch_id)
        for name in note.get("topic_ids", ()):
            self.spark.catalog.dropTempView(f"`{name}`")
        rows = views.analyze(self.spark, self.kafka, query, self._rows_of)
        if not rows.isStreaming:
            raise PipelineError("There is nothing to follow: the query names no topic.")
        if mode and note.get("mode", mode) != mode:
            raise PipelineError(f"{self.checkpoint.path} is of a job in {note['mode']} mode.")
        self._check_topics(last_batch_id)

        def write(batch: DataFrame, batch_id: int) -> None:
            self._check_topics(batch_id - 1 if batch_id else None, is_thorough=self.skip_lost)
            self._save()
            target.write(batch, batch_id)

        writer = stream.writer(rows, write).option("checkpointLocation", files.for_writing(folder))
        refusals = []
        for candidate in [mode] if (mode := mode or note.get("mode")) else target.modes:
            try:
                note["mode"] = candidate
                return writer.outputMode(candidate).start()
            except AnalysisException as error:
                refusals.append(first_line(str(error)))
        hint = " An aggregate needs a window and --watermark."
        if self.watermark:
            column = self.watermark.column
            hint = f" The watermark is on {column}. If the window is not, pass --event-time."
        raise PipelineError(f"This query cannot be followed to this target: {refusals[0]}{hint}")

    def _rows_of(self, name: str) -> DataFrame:
        from pyspark.sql import functions as f

        note, topics = self.checkpoint.note, self.kafka.describe([name])
        note.setdefault("topic_ids", {}).setdefault(name, topics[name].topic_id)
        note.setdefault("first_offsets", {}).setdefault(name, self.kafka.earliest(topics)[name])
        schemas, given = note.setdefault("schemas", {}), self.given_schemas.get(name)
        if name not in schemas:
            schemas[name] = given or views.recent_schema(self.kafka, name, topics[name])
        elif given and given != schemas[name]:
            raise PipelineError(
                f"{self.checkpoint.path} is of a job with another schema for {name}."
            )
        rows = self.kafka.stream(
            subscribe=name,
            startingOffsets="earliest",
            failOnDataLoss=str(not self.skip_lost),
            maxOffsetsPerTrigger=str(_BATCH_RECORDS),
        )
        if schemas[name]:
            rows = decoding.decode_json(rows, schemas[name])
        if self.watermark:
            column = "`" + self.watermark.column.replace("`", "``") + "`"
            rows = rows.withColumn(self.watermark.column, f.col(column).try_cast("timestamp"))
            rows = rows.withWatermark(column, self.watermark.delay)
        return rows

    def _check_topics(self, last_batch_id: int | None, is_thorough: bool = True) -> None:
        """Spark itself stops at lost records, unless told to skip them. Then it notes nothing."""
        note = self.checkpoint.note
        topics = self.kafka.describe(list(note["topic_ids"]))
        positions.require_same_topics(note["topic_ids"], topics)
        if not is_thorough:
            return
        reached: Offsets = parse_offsets(note["first_offsets"])
        if last_batch_id is not None:
            reached |= checkpoints.end_offsets(self.checkpoint.path / "spark", last_batch_id)
        gaps = positions.find_gaps(self.kafka, topics, reached)
        if gaps and not self.skip_lost:
            raise positions.loss_error(gaps)
        for gap in gaps:
            if asdict(gap) not in note.setdefault("gaps", []):
                logger.warning("Skipping %s, which the broker no longer has.", gap)
                note["gaps"].append(asdict(gap))

    def _require_own_output(self, last_batch_id: int | None) -> None:
        """Batches are told apart by number, which another checkpoint would use again."""
        if self.output is None:
            return
        self.output.finish_commit()
        state, finished = self.output.state, -1 if last_batch_id is None else last_batch_id
        is_own = state["batch"] < 0 or state.get("checkpoint") == self.checkpoint.note["id"]
        if not (is_own and finished <= state["batch"] <= finished + 1):
            raise PipelineError(
                f"{self.output.path} was not written from the checkpoint {self.checkpoint.path}, "
                "so rows would be missed or repeated. Use its own, or a new folder and checkpoint."
            )

    def _save(self) -> None:
        """Not before the first batch, so that a query which never ran leaves no claim."""
        self.checkpoint.save()
        if self.output is not None:
            self.output.state["checkpoint"] = self.checkpoint.note["id"]
