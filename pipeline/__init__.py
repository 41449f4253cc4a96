"""Spark jobs. Importing this package does not need pyspark."""

from ottla.pipeline.session import spark_session

__all__ = ["spark_session"]
