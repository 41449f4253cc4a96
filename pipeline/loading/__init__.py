"""Files as JSON records, and their way into a topic. None of it needs Spark."""
