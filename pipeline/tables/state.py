"""The table that `sink` writes: its columns, and what its state file says."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ottla.pipeline import files
from ottla.pipeline.errors import PipelineError
from ottla.pipeline.kafka import Offsets, parse_offsets
from ottla.pipeline.positions import Gap
from ottla.pipeline.tables.output import STATE_FILE

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

FOLDER_COLUMNS = ["topic", "date"]
_RAW_SCHEMA = (
    "partition int, offset bigint, timestamp timestamp, key binary, value binary, "
    "headers array<struct<key: string, value: binary>>, topic string"
)


@dataclass
class TableState:
    job: str = "sink"
    decode: str | None = None
    schema: str | None = None
    """Of the decoded fields, in Spark's JSON form."""
    topic_ids: dict[str, str] = field(default_factory=dict)
    first_offsets: Offsets = field(default_factory=dict)
    next_offsets: Offsets = field(default_factory=dict)
    """Every committed record below these is in the table, but for `gaps`."""
    records: dict[str, int] = field(default_factory=dict)
    gaps: list[Gap] = field(default_factory=list)
    rejected: int = 0
    new_fields: list[str] = field(default_factory=list)

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> TableState:
        """Returns a copy."""
        try:
            state = cls(**{key: value for key, value in stored.items() if key != "pending"})
            state.first_offsets = parse_offsets(stored["first_offsets"])
            state.next_offsets = parse_offsets(stored["next_offsets"])
            state.gaps = [Gap(**gap) for gap in stored["gaps"]]
        except (TypeError, KeyError, ValueError, AttributeError):
            raise PipelineError(f"{STATE_FILE} is damaged. Restore it from a copy.") from None
        return cls(**{**asdict(state), "gaps": state.gaps})

    def stored(self) -> dict[str, Any]:
        return asdict(self)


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
    """One topic's rows, without decoded columns."""
    folder = path / f"topic={topic}"
    if not folder.is_dir():
        nothing = spark.range(0).selectExpr(f"from_json('', '{_RAW_SCHEMA}') AS row")
        return nothing.select("row.*")
    reader = spark.read.schema(_RAW_SCHEMA).option("basePath", files.for_writing(path))
    return reader.parquet(files.for_reading(folder)).drop("date")


def committed_reach(path: Path, topic: str) -> dict[int, int]:
    """With a commit whose files are still being moved into place."""
    stored = files.read_state(path / STATE_FILE) or {}
    newest = stored["pending"]["state"] if "pending" in stored else stored
    return TableState.parse(newest).next_offsets[topic]


def stray_files(path: Path) -> Iterator[Path]:
    for file in path.rglob("*.parquet"):
        parts = file.relative_to(path).parts
        is_placed = [part.partition("=")[0] for part in parts[:-1]] == FOLDER_COLUMNS
        if not (is_placed or parts[0].startswith(("_", "."))):
            yield file
