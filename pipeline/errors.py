class SparkSetupError(RuntimeError):
    """Spark cannot start with its Kafka connector. The message says what to do."""
