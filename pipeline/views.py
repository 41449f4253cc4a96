"""Makes a view of each topic that a query names."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from ottla.pipeline import decoding
from ottla.pipeline.errors import PipelineError
from ottla.pipeline.kafka import Kafka, Topic

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_SAMPLED_OFFSETS = 20_000


def analyze(
    spark: SparkSession, kafka: Kafka, query: str, rows_of: Callable[[str], DataFrame]
) -> DataFrame:
    """Spark says which table it misses, so no SQL is parsed here."""
    from pyspark.errors import AnalysisException

    names, registered = kafka.topic_names(), set()
    while True:
        try:
            return spark.sql(query)
        except AnalysisException as error:
            missed = (error.getMessageParameters() or {}).get("relationName")
            if not missed or not str(error).lstrip().startswith("[TABLE_OR_VIEW_NOT_FOUND]"):
                raise
        parts = re.findall(r"`((?:[^`]|``)*)`", missed)
        name = ".".join(parts)
        fold = str if spark.conf.get("spark.sql.caseSensitive") == "true" else str.lower
        alike = [each for each in names if fold(each) == fold(name)]
        if not alike:
            raise kafka.unknown_topic(name)
        if len(alike) > 1:
            raise PipelineError(
                f"SQL cannot tell the topics {' and '.join(alike)} apart. "
                "Pass --conf spark.sql.caseSensitive=true."
            )
        if len(parts) > 1 or name in registered:
            raise PipelineError(f"Put the topic's name in backticks: `{name}`.")
        registered.add(name)
        rows_of(alike[0]).createOrReplaceTempView(f"`{name}`")


def recent_schema(kafka: Kafka, name: str, topic: Topic) -> str | None:
    """None unless most of the newest values are JSON objects."""
    earliest, latest = kafka.earliest({name: topic})[name], kafka.latest({name: topic})[name]
    count = max(_SAMPLED_OFFSETS // topic.partition_count, 100)
    start = {p: min(max(earliest[p], end - count), end) for p, end in latest.items()}
    return decoding.sample_schema(kafka, {name: start}, {name: latest}, min_share=0.5)
