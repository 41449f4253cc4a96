"""Topics to a Parquet table.

The table's state file says how far it reaches, and each start makes Spark's checkpoint anew from
that. So there is one truth, and a checkpoint that is lost or stale cannot skip or repeat a record.
"""

from __future__ import annotations

import json
import shutil
import threading
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Unpack

from ottla.pipeline import checkpoint as checkpoints
from ottla.pipeline import decoding, files, positions
from ottla.pipeline.connection import Connection, connect, logger
from ottla.pipeline.decoding import ERROR_COLUMN, NEW_FIELDS_COLUMN
from ottla.pipeline.errors import PipelineError
from ottla.pipeline.kafka import Kafka, Offsets
from ottla.pipeline.streams import Stream
from ottla.pipeline.tables import staging
from ottla.pipeline.tables.merging import merge_small_files
from ottla.pipeline.tables.output import (
    CHECKPOINT_FOLDER,
    STATE_FILE,
    Output,
    open_output,
    require_hidden,
    written_files,
)
from ottla.pipeline.tables.state import FOLDER_COLUMNS, TableState, read_raw

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.streaming.query import StreamingQuery

BATCH_RECORDS = 5_000_000
EVERY_S = 5
_MAX_NEW_FIELDS = 100
_ROWS_OF_A_LARGE_FILE = 100_000
# Whatever the time zone of the session.
_UTC_DATE = "date_from_unix_date(int(floor(unix_millis(timestamp) / 86400000)))"


class SinkResult(NamedTuple):
    records: int
    """How many this run added."""
    rejected: int
    """How many of those did not fit the schema."""


def sink(
    topics: str | Sequence[str] = (),
    *,
    to: files.PathLike,
    pattern: str | None = None,
    once: bool = False,
    checkpoint: files.PathLike | None = None,
    decode: Literal["json"] | None = None,
    schema: str | None = None,
    group: str | None = None,
    skip_lost: bool = False,
    every_s: float = EVERY_S,
    batch_records: int = BATCH_RECORDS,
    stop: threading.Event | None = None,
    **connection: Unpack[Connection],
) -> SinkResult:
    """Adds each committed record of the topics to the Parquet table in `to`, exactly once.

    Runs until `stop` is set, or with `once` until it has what the topics hold now.
    """
    names = list(dict.fromkeys([topics] if isinstance(topics, str) else topics))
    if bool(names) == bool(pattern):
        raise PipelineError("Name the topics or give a pattern, but not both.")
    if decode not in (None, "json") or (schema and not decode):
        raise PipelineError("The only decoding is json, and a schema needs it: pass --decode json.")
    path = files.local_path(to)
    checkpoint_path = files.local_path(checkpoint or path / CHECKPOINT_FOLDER)
    require_hidden(checkpoint_path, path)
    # The table may move with a checkpoint that is inside it.
    job = {"kind": "sink", "table": "." if checkpoint_path.parent == path else str(path)}
    with (
        open_output(path, TableState(decode=decode).stored()) as output,
        checkpoints.open_checkpoint(checkpoint_path, job) as claimed,
        connect("sink", connection) as (spark, kafka),
    ):
        _require_same_decoding(output, decode, schema)
        _require_all_rows_known(spark, output)
        claimed.save()
        before, stream = TableState.parse(output.state), Stream(once, every_s, stop)
        group = group or f"ottla-sink-{path.name}"
        run = _Sink(spark, kafka, output, checkpoint_path / "spark", names, pattern, group)
        stream.run(lambda: run.start(stream, skip_lost, batch_records))
        after = TableState.parse(output.state)
    added = sum(after.records.values()) - sum(before.records.values())
    return SinkResult(added, after.rejected - before.rejected)


def _require_same_decoding(output: Output, decode: str | None, schema: str | None) -> None:
    """All files have the same columns, as plain readers need."""
    state, given = TableState.parse(output.state), schema and decoding.parse_schema(schema)
    if not any(state.records.values()):
        state.decode, state.schema = decode, given
        output.state = state.stored()
    elif state.decode != decode:
        raise PipelineError(
            f"{output.path} was written {'with' if state.decode else 'without'} --decode json. "
            "Do the same now, or write to a new folder."
        )
    elif given and json.loads(given) != json.loads(state.schema or "null"):
        raise PipelineError(
            f"{output.path} has another schema. Leave out --schema, or write to a new folder."
        )


def _require_all_rows_known(spark: SparkSession, output: Output) -> None:
    """An old state file, as from a backup, would have records added again.

    Fewer rows are the user's right, such as after removing old days. This reads only footers.
    """
    state = TableState.parse(output.state)
    for folder in sorted(output.path.glob("topic=*")):
        name = folder.name.removeprefix("topic=")
        found, known = read_raw(spark, output.path, name).count(), state.records.get(name, 0)
        if found > known:
            raise PipelineError(
                f"{folder} has {found:,} rows, but {STATE_FILE} knows of {known:,}. "
                "It is older than the data, or files were added. `verify` names the rows."
            )


@dataclass
class _Sink:
    spark: SparkSession
    kafka: Kafka
    output: Output
    spark_folders: Path
    names: list[str]
    pattern: str | None
    group: str
    _is_group_failing = False

    def start(self, stream: Stream, skip_lost: bool, batch_records: int) -> StreamingQuery:
        start = self._starting_offsets(skip_lost)
        shutil.rmtree(self.spark_folders, ignore_errors=True)
        # The JVM of a job that was just killed may still be writing to its own.
        folder = self.spark_folders / uuid.uuid4().hex
        if self.pattern:
            subscription = {"subscribePattern": self.pattern}
        else:
            subscription = {"subscribe": ",".join(self.names)}
        frame = self.kafka.stream(
            **subscription,
            startingOffsets=json.dumps(start) if start else "earliest",
            maxOffsetsPerTrigger=str(batch_records),
        )
        writer = stream.writer(
            frame, lambda batch, number: self._add(batch, checkpoints.end_offsets(folder, number))
        )
        return writer.option("checkpointLocation", files.for_writing(folder)).start()

    def _starting_offsets(self, skip_lost: bool) -> Offsets:
        kafka, names = self.kafka, self.names
        self.output.finish_commit()
        state, gaps = TableState.parse(self.output.state), []
        if self.pattern:
            names = kafka.matching(self.pattern, kafka.topic_names())
            if not names:
                logger.warning("No topic matches %s yet.", self.pattern)
            for name in sorted(set(kafka.matching(self.pattern, state.topic_ids)) - set(names)):
                gaps += [positions.Gap(name, *at, None) for at in state.next_offsets[name].items()]
        topics = kafka.describe(names)
        positions.require_same_topics(state.topic_ids, topics)
        gaps += positions.find_gaps(kafka, topics, state.next_offsets)
        gaps = [gap for gap in gaps if gap not in state.gaps]
        if gaps and not skip_lost:
            raise positions.loss_error(gaps)
        for gap in gaps:
            logger.warning("Skipping %s, which the broker no longer has.", gap)
            state.gaps.append(gap)
            if gap.last_offset is not None:
                state.next_offsets[gap.topic][gap.partition] = gap.last_offset + 1
        for name, earliest in kafka.earliest(topics).items():
            state.topic_ids[name] = topics[name].topic_id
            state.first_offsets.setdefault(name, earliest)
            state.next_offsets[name] = earliest | state.next_offsets.get(name, {})
        self.output.commit(state.stored())
        start = {name: state.next_offsets[name] for name in names}
        self._commit_to_group(start)
        return start

    def _add(self, batch: DataFrame, end: Offsets) -> None:
        from pyspark.sql import functions as f

        state = TableState.parse(self.output.state)
        if state.decode and not state.schema:
            start = {name: state.next_offsets.get(name, {}) for name in end}
            state.schema = decoding.sample_schema(self.kafka, start, end, min_share=0)
            if not state.schema and not batch.isEmpty():
                raise PipelineError(
                    "The first records hold no JSON object to infer a schema from. "
                    "Pass --schema, or leave out --decode."
                )
        rows = decoding.decode_json(batch, state.schema) if state.schema else batch
        rows = rows.withColumn("date", f.expr(_UTC_DATE))
        with self.output.scratch() as staged, self.output.scratch() as aside:
            counts, added = staging.write_checked(rows, staged, FOLDER_COLUMNS), {}
            if count := sum(counts.values()):
                for file, records in counts.items():
                    name = file.parts[0].removeprefix("topic=")
                    state.records[name] = state.records.get(name, 0) + records
                added = written_files(staged)
                if state.schema:
                    written = staging.read_back(self.spark, rows, staged)
                    added |= self._note_misfits(written, state, aside)
            # The same offsets of a namesake would pass for these.
            topics = self.kafka.describe(list(end))
            positions.require_same_topics(state.topic_ids, topics)
            state.topic_ids |= {name: topic.topic_id for name, topic in topics.items()}
            state.next_offsets |= end
            self.output.commit(state.stored(), added)
        self._commit_to_group(end)
        days = [name.parent for name in added if name.suffix == ".parquet"]
        # Large batches mean a backlog, which rewriting them would slow down several times.
        if count < len(days) * _ROWS_OF_A_LARGE_FILE:
            merge_small_files(self.spark, self.output, rows.schema, set(days))

    def _note_misfits(self, written: DataFrame, state: TableState, aside: Path) -> dict[Path, Path]:
        """Returns the files that list the rejected records."""
        from pyspark.sql import functions as f

        fields = written.select(f.explode(NEW_FIELDS_COLUMN)).distinct().take(_MAX_NEW_FIELDS)
        fresh = sorted({row[0] for row in fields} - set(state.new_fields))
        if fresh := fresh[: max(_MAX_NEW_FIELDS - len(state.new_fields), 0)]:
            state.new_fields += fresh
            logger.warning(
                "These fields have no column: %s. They are kept in value, and named in %s.",
                *(", ".join(map(repr, fresh)), NEW_FIELDS_COLUMN),
            )
        rejected = written.where(f.col(ERROR_COLUMN).isNotNull())
        if not (count := rejected.count()):
            return {}
        state.rejected += count
        logger.warning(
            "%s records do not fit the schema. They are listed in %s.",
            *(f"{count:,}", self.output.path / "_rejected"),
        )
        value = f.make_valid_utf8(f.col("value").cast("string")).alias("value")
        reason = f.col(ERROR_COLUMN).alias("reason")
        listed = rejected.select("topic", "partition", "offset", reason, value)
        listed.coalesce(1).write.json(files.for_writing(aside))
        return {"_rejected" / name: path for name, path in written_files(aside, ".json").items()}

    def _commit_to_group(self, offsets: Offsets) -> None:
        """It is only for show, so a failure does not stop the job."""
        try:
            if offsets:
                self.kafka.commit(self.group, offsets)
            self._is_group_failing = False
        except PipelineError as error:
            if not self._is_group_failing:
                logger.warning("The group %s does not show the progress. %s", self.group, error)
            self._is_group_failing = True
