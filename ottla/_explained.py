"""The failures that a command reports as one line."""


class ExplainedError(Exception):
    """Its text names the cause and, where there is one, the remedy."""
