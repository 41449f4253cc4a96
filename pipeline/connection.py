"""What every job starts with: a Spark session of its own, and the Kafka cluster."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, TypedDict

from ottla.pipeline.errors import explaining
from ottla.pipeline.kafka import DEFAULT_SERVERS, Kafka, require_reachable
from ottla.pipeline.spark.session import Value, as_text, open_session

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

logger = logging.getLogger("ottla.pipeline")

# Spark logs a stack trace for each failure, which the job then explains anyway.
_QUIET = {"spark.log.level": "OFF"}
_PREFERRED = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.variant.allowDuplicateKeys": "true",
    # Without these writers, each batch is sorted by topic and date first.
    "spark.sql.maxConcurrentOutputFileWriters": "4",
    "parquet.block.size": str(32 << 20),
}


class Connection(TypedDict, total=False):
    """The keywords that all jobs take."""

    bootstrap_servers: str
    client_settings: Mapping[str, Value]
    master: str | None
    conf: Mapping[str, Value]


@contextmanager
def connect(job: str, connection: Connection) -> Iterator[tuple[SparkSession, Kafka]]:
    if unknown := set(connection) - set(Connection.__annotations__):
        raise TypeError(f"{job}() got an unexpected keyword argument {unknown.pop()!r}")
    servers = connection.get("bootstrap_servers", DEFAULT_SERVERS)
    settings = {key: as_text(value) for key, value in connection.get("client_settings", {}).items()}
    require_reachable(servers)
    conf = {key: as_text(value) for key, value in connection.get("conf", {}).items()}
    defaults = _QUIET | {"spark.app.name": f"ottla {job}"}
    shared = open_session(None, connection.get("master"), conf, defaults)
    with _without_stack_traces(), explaining():
        # A session of its own, so that the caller's keeps its settings and views.
        spark = shared.newSession()
        context, preferred = spark.sparkContext, dict(_PREFERRED)
        if str(context.master).startswith("local"):
            preferred["spark.sql.shuffle.partitions"] = str(context.defaultParallelism)
        started_with = dict(context.getConf().getAll())
        for key, value in (preferred | conf).items():
            is_wanted = spark.conf.isModifiable(key) if key in conf else key not in started_with
            if is_wanted:
                spark.conf.set(key, value)
        with closing(Kafka(spark, servers, settings)) as kafka:
            yield spark, kafka


@contextmanager
def _without_stack_traces() -> Iterator[None]:
    """PySpark logs each error that it raises, and py4j also logs Ctrl-C."""

    def is_wanted(record: logging.LogRecord) -> bool:
        return record.name == "root" and "py4j" not in record.pathname

    from pyspark.logger import PySparkLogger

    loggers = [logging.getLogger(name) for name in ("root", "py4j.clientserver")]
    loggers += [PySparkLogger.getLogger(f"{api}QueryContextLogger") for api in ("SQL", "DataFrame")]
    for each in loggers:
        each.addFilter(is_wanted)
    try:
        yield
    finally:
        for each in loggers:
            each.removeFilter(is_wanted)
