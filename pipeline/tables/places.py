"""Where a table is, and in which format: a folder, a URL, or a name in an Iceberg catalog."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from ottla.pipeline import files
from ottla.pipeline.errors import PipelineError
from ottla.pipeline.spark import jars
from ottla.pipeline.storage import Folder, LocalFolder, open_folder
from ottla.pipeline.tables import delta, iceberg
from ottla.pipeline.tables.output import CHECKPOINT_FOLDER, STATE_FILE

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

FORMATS = ("parquet", "delta", "iceberg")


class Place:
    """`connect` takes it, finds out what is there, and loads the jars for that."""

    def __init__(self, location: files.PathLike, format: str | None = None) -> None:
        if format not in (None, *FORMATS):
            raise PipelineError(f"A table's format must be one of {', '.join(FORMATS)}.")
        self._location = location
        self.format = format
        self.folder: Folder | None = None
        """None for a table in a catalog."""
        if not os.fspath(location):
            raise PipelineError("The table's name is empty.")
        if not files.is_url(location):
            self.folder = LocalFolder(files.local_path(location))
        elif format == "parquet":
            raise PipelineError(
                f"Plain Parquet relies on atomic renames, so it needs a local or mounted folder. "
                f"For {location}, pass --format delta or --format iceberg."
            )

    def __str__(self) -> str:
        return str(self.folder or self._location)

    @property
    def name(self) -> str:
        return str(self).rstrip("/").rpartition("/")[2]

    def prepare(self, spark: SparkSession) -> SparkSession:
        if catalog := self._catalog(spark):
            self.folder, found = None, "iceberg"
            if str(spark.conf.get(f"{catalog}.warehouse", "")).startswith("s3a://"):
                jars.require(spark, jars.S3A)
        else:
            self.folder = open_folder(spark, self._location)
            found = _format_in(self.folder) or self.format or _default_format(self.folder)
        if self.format not in (None, found):
            raise PipelineError(
                f"{self} has the format {found}. Leave out --format, or name a new table."
            )
        self.format = found
        if found == "parquet":
            if not isinstance(self.folder, LocalFolder):
                raise PipelineError(f"{self} is plain Parquet, which works only in a local folder.")
            return spark
        return delta.prepare(spark) if found == "delta" else iceberg.prepare(spark)

    def require_apart(self, checkpoint: Folder) -> None:
        within = self.folder.path_to(checkpoint) if self.folder else None
        if within is not None and not within.startswith(("_", ".")):
            raise PipelineError(
                f"Readers would take the checkpoint {checkpoint} for data. "
                "Start its name with _, or put it outside the output."
            )

    def require_nothing_foreign(self) -> None:
        """Of a folder in which a Delta or Iceberg table is to be created."""
        if self.folder is None or _format_in(self.folder):
            return
        own = (".", files.LOCK_FILE, CHECKPOINT_FOLDER, "lost+found")
        for name in self.folder.names():
            is_begun = name == iceberg.METADATA_FOLDER and _is_empty_folder(self.folder, name)
            if not (name.startswith(own) or is_begun):
                raise PipelineError(
                    f"{self} holds {name!r} but no table, so it is not known what is in it. "
                    "Write to a new or empty folder."
                )

    def _catalog(self, spark: SparkSession) -> str | None:
        """The setting that defines the table's catalog, if this is a name in one."""
        name = self._location
        if not isinstance(name, str) or "/" in name or not re.match(r"[\w-]+\.", name):
            return None
        setting = f"spark.sql.catalog.{name.partition('.')[0]}"
        if spark.conf.get(setting, None) not in (None, "builtin"):
            return setting
        if self.format == "iceberg" and name.count(".") > 1 and not Path(name).exists():
            raise PipelineError(
                f"There is no catalog for {name}. Define it with --conf {setting}=..., "
                f"or write ./{name} for a folder."
            )
        return None


def _format_in(folder: Folder) -> str | None:
    names = folder.names()
    if STATE_FILE in names:
        return "parquet"
    if delta.LOG_FOLDER in names:
        return "delta"
    if any(name.endswith(".metadata.json") for name in folder.names(iceberg.METADATA_FOLDER)):
        return "iceberg"
    return None


def _default_format(folder: Folder) -> str:
    return "parquet" if isinstance(folder, LocalFolder) else "delta"


def _is_empty_folder(folder: Folder, name: str) -> bool:
    return all(each.startswith(".") for each in folder.names(name))
