"""Reconciles a table with its topic."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Unpack

from ottla.pipeline import files, positions
from ottla.pipeline.connection import Connection, connect, logger
from ottla.pipeline.errors import PipelineError, SparkFailedError, explaining
from ottla.pipeline.kafka import Kafka, total
from ottla.pipeline.tables.state import committed_reach, read_raw, read_table_state, stray_files

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame, SparkSession

KINDS = ("missing", "repeated", "differing")
_NAMED_RANGES = 100
_ATTEMPTS = 3


class OffsetRange(NamedTuple):
    kind: str
    partition: int
    first_offset: int
    last_offset: int


class Verdict(NamedTuple):
    records: int
    """Distinct offsets in the table, as far as its state says that it reaches."""
    missing: int
    repeated: int
    differing: int
    """Rows that are unlike their record, or have none although the topic is not compacted."""
    ranges: list[OffsetRange]
    """The first hundred of each kind."""
    not_compared: int
    """Rows whose records retention or compaction has removed from the topic."""
    lag: int
    """Offsets that the topic has beyond the table."""
    gaps: list[positions.Gap]
    """What `sink` was told to skip."""

    @property
    def ok(self) -> bool:
        return not (self.missing or self.repeated or self.differing)


def verify(topic: str, table: files.PathLike, **connection: Unpack[Connection]) -> Verdict:
    """Compares each record's key, value, headers and timestamp with its row."""
    path = files.local_path(table)
    read_table_state(path, [topic])
    if stray := next(stray_files(path), None):
        raise PipelineError(
            f"{stray} is not in a topic's day, so readers find rows that are not checked."
        )
    with connect("verify", connection) as (spark, kafka):
        for _ in range(_ATTEMPTS - 1):
            try:
                with explaining():
                    return _compare(spark, kafka, topic, path)
            except SparkFailedError:
                pass  # A running sink merges files, and retention removes records.
        return _compare(spark, kafka, topic, path)


def _compare(spark: SparkSession, kafka: Kafka, topic: str, path: Path) -> Verdict:
    from pyspark.sql import functions as f

    state, topics = read_table_state(path), kafka.describe([topic])
    positions.require_same_topics(state.topic_ids, topics)
    reach, earliest = state.next_offsets[topic], kafka.earliest(topics)[topic]
    latest, first = kafka.latest(topics)[topic], state.first_offsets.get(topic, {})
    end = {p: min(reach.get(p, 0), offset) for p, offset in latest.items()}
    start = {p: min(max(earliest[p], first.get(p, 0)), end[p]) for p in end}
    logger.info("Comparing %s offsets.", f"{total({topic: end}) - total({topic: start}):,}")

    sides = _digests(read_raw(spark, path, topic), "row").unionByName(
        _digests(kafka.read({topic: start}, {topic: end}), "record"), allowMissingColumns=True
    )
    offsets = sides.groupBy("partition", "offset").agg(
        f.count("row").alias("rows"),
        f.min("row").alias("low"),
        f.max("row").alias("high"),
        f.max("record").alias("record"),
    )
    offset, rows, record = f.col("offset"), f.col("rows"), f.col("record")
    # A running sink may have added rows since, but none beyond what it has committed by now.
    is_unknown = offset >= _of_partition(committed_reach(path, topic))
    is_covered = offset < _of_partition(reach)
    is_absent = is_covered & record.isNull()
    is_compacted = "compact" in kafka.topic_setting(topic, "cleanup.policy")
    is_removed = f.lit(is_compacted) | (offset < _of_partition(earliest))
    is_unlike = (f.col("low") != record) | (f.col("high") != record)
    flags = {
        "missing": rows == 0,
        "repeated": rows > 1,
        "differing": is_unlike | is_unknown | (is_absent & ~is_removed),
        "records": is_covered & (rows > 0),
        "not_compared": is_absent & is_removed,
    }
    counts = offsets.agg(*(f.count_if(flag).alias(name) for name, flag in flags.items())).collect()
    found = counts[0].asDict()
    ranges = [each for k in KINDS if found[k] for each in _ranges(offsets.where(flags[k]), k)]
    # Where the topic no longer has the records, only the count shows that rows are gone.
    found["missing"] = max(found["missing"], state.records.get(topic, 0) - found["records"])
    lag = sum(max(offset - reach.get(p, 0), 0) for p, offset in latest.items())
    gaps = [gap for gap in state.gaps if gap.topic == topic]
    return Verdict(**found, ranges=ranges, lag=lag, gaps=gaps)


def _digests(frame: DataFrame, name: str) -> DataFrame:
    from pyspark.sql import functions as f

    # The hash skips a null, so lengths tell it from an empty or a neighbouring value.
    def sized(column: Column) -> Column:
        return f.struct(f.coalesce(f.length(column), f.lit(-1)), column)

    headers = f.transform("headers", lambda h: f.struct(sized(h["key"]), sized(h["value"])))
    digest = f.xxhash64("timestamp", sized(f.col("key")), sized(f.col("value")), headers)
    return frame.select("partition", "offset", digest.alias(name))


def _of_partition(by_partition: dict[int, int]) -> Column:
    from pyspark.sql import functions as f

    in_order = [by_partition.get(p, 0) for p in range(max(by_partition, default=0) + 1)]
    listed = f.expr(f"array({', '.join(f'{offset}L' for offset in in_order)})")
    return f.coalesce(f.get(listed, f.col("partition")), f.lit(0))


def _ranges(offsets: DataFrame, kind: str) -> list[OffsetRange]:
    from pyspark.sql import Window
    from pyspark.sql import functions as f

    run = f.col("offset") - f.row_number().over(Window.partitionBy("partition").orderBy("offset"))
    runs = offsets.withColumn("run", run).groupBy("partition", "run")
    ends = runs.agg(f.min("offset").alias("first"), f.max("offset").alias("last")).drop("run")
    return [OffsetRange(kind, *row) for row in ends.sort("partition", "first").take(_NAMED_RANGES)]
