"""Has the executors write Parquet files, and makes sure that the driver has all of them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ottla.pipeline import files
from ottla.pipeline.errors import PipelineError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


def write_parquet(frame: DataFrame, path: Path, folder_columns: Sequence[str] = ()) -> int:
    """Returns the number of rows. Pass that to `require_all`."""
    from pyspark.sql import Observation
    from pyspark.sql import functions as f

    observation = Observation()
    writer = frame.observe(observation, f.count(f.lit(1)).alias("rows")).write
    writer.partitionBy(*folder_columns).parquet(files.for_writing(path))
    return int(observation.get["rows"])


def read_back(spark: SparkSession, frame: DataFrame, path: Path) -> DataFrame:
    return spark.read.schema(frame.schema).parquet(files.for_reading(path))


def require_all(written: int, found: int, path: Path) -> None:
    if written != found:
        raise PipelineError(
            f"Spark wrote {written:,} rows, but {found:,} arrived in {path.parent}. The driver "
            "and all executors must share that folder, under the same path."
        )


def write_checked(
    spark: SparkSession, frame: DataFrame, path: Path, folder_columns: Sequence[str] = ()
) -> int:
    count = write_parquet(frame, path, folder_columns)
    require_all(count, read_back(spark, frame, path).count() if count else 0, path)
    return count
