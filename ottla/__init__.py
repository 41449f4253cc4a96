"""A Kafka-compatible broker.

The public Python surface is `ottla.pipeline` and `ottla.testing`. Everything else is private.
"""

__version__ = "0.1.0"
