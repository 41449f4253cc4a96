"""Writes a DataFrame to a topic, in order within each task."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from ottla.pipeline.kafka import Kafka

_PRODUCER_DEFAULTS = {
    "kafka.acks": "all",
    "kafka.enable.idempotence": "true",
    "kafka.batch.size": str(256 << 10),
    "kafka.linger.ms": "20",
    # Leaves it to the broker to say what is too large.
    "kafka.max.request.size": str(32 << 20),
}


def produce(kafka: Kafka, records: DataFrame, topic: str, interceptor: str | None = None) -> None:
    options = _PRODUCER_DEFAULTS | kafka.client_options | {"topic": topic}
    if interceptor:
        key = "kafka.interceptor.classes"
        options[key] = ",".join(filter(None, [interceptor, options.get(key)]))
    records.write.format("kafka").options(**options).save()
