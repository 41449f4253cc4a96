"""Jobs between topics, tables and files. Importing this package does not need pyspark."""

from ottla.pipeline.errors import PipelineError
from ottla.pipeline.jobs.load import load
from ottla.pipeline.jobs.replay import replay
from ottla.pipeline.jobs.sink import sink
from ottla.pipeline.jobs.sql import sql
from ottla.pipeline.jobs.verify import verify
from ottla.pipeline.spark.session import spark_session

__all__ = ["PipelineError", "load", "replay", "sink", "spark_session", "sql", "verify"]
