"""A table back into a topic."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Unpack

from ottla.pipeline import files, stamping
from ottla.pipeline.connection import Connection, connect, logger
from ottla.pipeline.errors import PipelineError
from ottla.pipeline.kafka import Kafka, Topic, total
from ottla.pipeline.producing import produce
from ottla.pipeline.streams import report_progress
from ottla.pipeline.tables.former import read_raw, read_table_state

_REPORT_S = 2
_CREATION_ATTEMPTS, _CREATION_PAUSE_S = 50, 0.1


def replay(
    table: files.PathLike,
    *,
    to: str,
    topic: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    **connection: Unpack[Connection],
) -> int:
    """Writes the table's rows to the topic `to`, at least once, and returns how many.

    `topic` picks one of several in the table. `since` is included and `until` is not; without a
    time zone they are in UTC.
    """
    path = files.local_path(table)
    state = read_table_state(path, [topic] if topic else [])
    if not topic and len(state.topic_ids) != 1:
        held = ", ".join(state.topic_ids) or "none"
        raise PipelineError(f"Pick one of the table's topics with --topic. It has: {held}.")
    source = topic or next(iter(state.topic_ids))
    if since and until and _micros(since) >= _micros(until):
        raise PipelineError("The time range is empty: --since is not before --until.")
    with connect("replay", connection) as (spark, kafka):
        from pyspark.sql import functions as f

        rows = read_raw(spark, path, source)
        if since:
            rows = rows.where(f.col("timestamp") >= f.timestamp_micros(f.lit(_micros(since))))
        if until:
            rows = rows.where(f.col("timestamp") < f.timestamp_micros(f.lit(_micros(until))))
        count = rows.count()
        target = _prepare_target(kafka, to, len(state.next_offsets[source]))
        stamping.install_interceptor(spark)
        # One task has all of a partition, so that its order holds.
        in_order = rows.repartition("partition").sortWithinPartitions("partition", "offset")
        headers = stamping.headers_with_timestamp().alias("headers")
        with _reporting(kafka, {to: target}, count):
            records = in_order.select("partition", "key", "value", headers)
            produce(kafka, records, to, stamping.INTERCEPTOR)
    return count


def _micros(moment: datetime) -> int:
    aware = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (aware - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)


def _prepare_target(kafka: Kafka, name: str, partition_count: int) -> Topic:
    # Retention would remove records with old timestamps as soon as they arrive.
    config = {"retention.ms": "-1", "message.timestamp.type": "CreateTime"}
    if kafka.create_topic(name, partition_count, config):
        logger.info(
            "Created %s with %d partition(s), which keep records for ever.", name, partition_count
        )
        for _ in range(_CREATION_ATTEMPTS):
            with contextlib.suppress(PipelineError):  # Brokers hear of it one by one.
                return kafka.describe([name])[name]
            time.sleep(_CREATION_PAUSE_S)
    target = kafka.describe([name])[name]
    if target.partition_count < partition_count:
        raise PipelineError(
            f"{name} has {target.partition_count} partition(s), and the table has "
            f"{partition_count}. Add partitions, or name a topic that does not exist yet."
        )
    if kafka.topic_setting(name, "message.timestamp.type") != "CreateTime":
        logger.warning("%s stamps records as they arrive, so their timestamps are lost.", name)
    return target


@contextlib.contextmanager
def _reporting(kafka: Kafka, target: dict[str, Topic], count: int) -> Iterator[None]:
    def report() -> None:
        while not done.wait(_REPORT_S):
            with contextlib.suppress(PipelineError):
                if sent := total(kafka.latest(target)) - before:
                    report_progress(sent, time.monotonic() - began, max(count - sent, 0))

    before, began, done = total(kafka.latest(target)), time.monotonic(), threading.Event()
    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    try:
        yield
    finally:
        done.set()
        reporter.join()
