"""A Kafka-compatible broker.

The public Python surface is `ottla.pipeline.spark_session`. Everything else is private.
"""

__version__ = "0.1.0"
