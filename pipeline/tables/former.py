"""Local tables and checkpoints, for the jobs that do not take a Place yet."""

from __future__ import annotations

import json
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ottla.pipeline import files
from ottla.pipeline.errors import PipelineError
from ottla.pipeline.kafka import Offsets, parse_offsets
from ottla.pipeline.tables.output import STATE_FILE
from ottla.pipeline.tables.parquet import ParquetTable
from ottla.pipeline.tables.state import TableState
from ottla.pipeline.tables.table import FILE_COLUMN

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_NOTE = "ottla-job.json"
_SOURCE_LINES = slice(2, None)  # After the format's version and the batch's settings.


class Checkpoint:
    def __init__(self, path: Path, note: dict[str, Any]) -> None:
        self.path = path
        self.note = note
        """`job` and `id`, and whatever else the job saves."""

    def save(self) -> None:
        files.write_state(self.path / _NOTE, self.note)


@contextmanager
def open_checkpoint(path: Path, job: dict[str, Any]) -> Iterator[Checkpoint]:
    """`job` holds what must not change from one run to the next."""
    path.mkdir(parents=True, exist_ok=True)
    note = files.read_state(path / _NOTE)
    if note is None and set(os.listdir(path)) - {"_lock", f"{_NOTE}.tmp"}:
        raise PipelineError(
            f"{path} holds files that are not this job's checkpoint. Name a new or empty folder."
        )
    if note and (theirs := note.get("job")) and theirs != job:
        key = next(key for key in [*job, *theirs] if theirs.get(key) != job.get(key))
        raise PipelineError(
            f"{path} is the checkpoint of another job, whose {key} is {theirs.get(key)!r}. "
            "Name another checkpoint folder."
        )
    with files.locked(path):
        if not note:
            # The folder is ottla's, but open to any job until one has run a batch.
            files.write_state(path / _NOTE, {})
            shutil.rmtree(path / "spark", ignore_errors=True)
        yield Checkpoint(path, note or {"job": job, "id": uuid.uuid4().hex})


def end_offsets(spark_folder: Path, batch_id: int) -> Offsets:
    """Where that batch ends. For a topic that is read twice, the lower."""
    found: Offsets = {}
    for line in (spark_folder / "offsets" / str(batch_id)).read_text().splitlines()[_SOURCE_LINES]:
        source = json.loads(line[line.index("{") :]) if "{" in line else {}
        for topic, partitions in parse_offsets(source).items():
            known = found.setdefault(topic, partitions)
            known.update({p: min(offset, known.get(p, offset)) for p, offset in partitions.items()})
    return found


def last_batch_id(spark_folder: Path) -> int | None:
    """Of the last batch that was finished."""
    names = [path.name for path in spark_folder.glob("commits/*")]
    return max((int(name) for name in names if name.isdecimal()), default=None)


def require_hidden(checkpoint: Path, table: Path) -> None:
    is_inside = checkpoint.is_relative_to(table)
    if is_inside and not "/".join(checkpoint.relative_to(table).parts).startswith(("_", ".")):
        raise PipelineError(
            f"Parquet readers would take the checkpoint {checkpoint} for data. "
            "Start its name with _, or put it outside the output."
        )


def read_table_state(path: Path, topics: Sequence[str] = ()) -> TableState:
    """Raises unless this is a table, and has these topics."""
    stored = files.read_state(path / STATE_FILE)
    if stored is None or stored.get("job") != "sink":
        raise PipelineError(f"{path} is not a table that `ottla pipeline sink` wrote.")
    state = TableState.parse(stored)
    for topic in topics:
        if topic not in state.topic_ids:
            held = ", ".join(state.topic_ids) or "none"
            raise PipelineError(f"{path} has no topic {topic!r}. It has: {held}.")
    return state


def read_raw(spark: SparkSession, path: Path, topic: str) -> DataFrame:
    return ParquetTable(spark, path).records(topic).drop(FILE_COLUMN)
