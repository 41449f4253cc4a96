"""The names that the sink uses until it grows its schema."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ottla.pipeline.decoding.columns import decode
from ottla.pipeline.decoding.growth import grown, survey
from ottla.pipeline.decoding.schema import Schema
from ottla.pipeline.kafka import Kafka, Offsets

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def parse_schema(text: str) -> str:
    return Schema.given(text).stored()


def sample_schema(kafka: Kafka, start: Offsets, end: Offsets, min_share: float) -> str | None:
    tally = survey(kafka.read(start, end), Schema())
    is_json = tally.fields and tally.counts["struct"] > min_share * tally.total
    return grown(Schema(), tally).stored() if is_json else None


def decode_json(frame: DataFrame, schema_json: str) -> DataFrame:
    return decode(frame, Schema.parse(schema_json))
