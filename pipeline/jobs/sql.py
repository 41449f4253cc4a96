"""Spark SQL in which topics are tables."""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Unpack

from ottla.pipeline import decoding, files, targets, views
from ottla.pipeline.connection import Connection, connect
from ottla.pipeline.errors import PipelineError
from ottla.pipeline.following import Following, Watermark
from ottla.pipeline.printing import FORMATS
from ottla.pipeline.streams import Stream
from ottla.pipeline.tables.former import open_checkpoint, require_hidden
from ottla.pipeline.tables.output import CHECKPOINT_FOLDER, open_output

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from ottla.pipeline.kafka import Kafka

EVERY_S = 1


def sql(
    query: str,
    *,
    to: files.PathLike | None = None,
    format: Literal["table", "json", "csv"] = "table",
    schemas: Mapping[str, str] | None = None,
    follow: bool = False,
    once: bool = False,
    checkpoint: files.PathLike | None = None,
    watermark: str | None = None,
    event_time: str = "timestamp",
    mode: Literal["append", "update", "complete"] | None = None,
    skip_lost: bool = False,
    every_s: float = EVERY_S,
    stop: threading.Event | None = None,
    **connection: Unpack[Connection],
) -> None:
    """Runs a query, and prints its rows or writes them `to` a topic or a folder.

    A `to` that is a Path, has a slash or names an existing folder is a folder. With `follow` the
    query streams until `stop` is set, or with `once` as well until it has caught up.
    """
    if format not in FORMATS:
        raise PipelineError(f"The format must be one of {', '.join(FORMATS)}.")
    if not follow and (once or checkpoint or watermark or mode or skip_lost):
        raise PipelineError(
            "--once, --checkpoint, --watermark, --mode and --skip-lost need --follow."
        )
    if event_time != "timestamp" and not watermark:
        raise PipelineError("--event-time needs --watermark.")
    topic = to if isinstance(to, str) and "/" not in to and not Path(to).is_dir() else None
    folder = files.local_path(to) if to and not topic else None
    with ExitStack() as stack:
        output, claimed = None, None
        if folder and checkpoint:
            require_hidden(files.local_path(checkpoint), folder)
        if folder:
            output = stack.enter_context(open_output(folder, {"job": "sql", "batch": -1}))
            if not follow and (output.state["batch"] >= 0 or "checkpoint" in output.state):
                raise PipelineError(f"{folder} holds the result of a query. Name a new folder.")
        if follow:
            job = {"kind": "sql", "query": " ".join(query.split())}
            job |= {"target": topic or ("a folder" if folder else "the console")}
            job |= {"watermark": f"{watermark} on {event_time}" if watermark else "none"}
            path = files.local_path(checkpoint or _default_checkpoint(stack, topic, folder))
            claimed = stack.enter_context(open_checkpoint(path, job))
        spark, kafka = stack.enter_context(connect("sql", connection))
        given = {name: decoding.parse_schema(text) for name, text in (schemas or {}).items()}
        kafka.describe(list(given))
        target: targets.Target = targets.Console(format, follow)
        if output:
            target = targets.ToFolder(output)
        elif topic:
            target = targets.ToTopic(kafka, topic)
        if claimed is None:
            target.write(_one_off(spark, kafka, query, given), 0)
            return
        if mode and mode not in target.modes:
            raise PipelineError(f"The mode for this target must be {' or '.join(target.modes)}.")
        delay = Watermark(event_time, watermark) if watermark else None
        stream = Stream(once, every_s, stop)
        following = Following(spark, kafka, claimed, output, given, delay, skip_lost)
        stream.run(lambda: following.start(query, stream, target, mode))


def _default_checkpoint(stack: ExitStack, topic: str | None, folder: Path | None) -> Path:
    if folder:
        return folder / CHECKPOINT_FOLDER
    if topic:
        return Path("checkpoints", f"sql-{topic}")
    temporary = tempfile.TemporaryDirectory(prefix="ottla-", ignore_cleanup_errors=True)
    return Path(stack.enter_context(temporary))


def _one_off(spark: SparkSession, kafka: Kafka, query: str, given: Mapping[str, str]) -> DataFrame:
    def rows_of(name: str) -> DataFrame:
        topics = kafka.describe([name])
        schema = given.get(name) or views.recent_schema(kafka, name, topics[name])
        # Fixed here, so that a topic which is read twice gives the same rows.
        rows = kafka.read(kafka.earliest(topics), kafka.latest(topics))
        return decoding.decode_json(rows, schema) if schema else rows

    return views.analyze(spark, kafka, query, rows_of)
