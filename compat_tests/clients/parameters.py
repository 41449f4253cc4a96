"""Runs a test once for each client."""

import pytest

_MARKS = {
    "kafka-python": (),
    "confluent-kafka": (),
    "aiokafka": (),
    "kcat": pytest.mark.kcat,
    "java": pytest.mark.java,
}


def for_each_client(*, but=()):
    """Sets the `client` fixture to each client in turn, but for those that lack the feature."""
    names = [pytest.param(name, marks=marks) for name, marks in _MARKS.items() if name not in but]
    return pytest.mark.parametrize("client", names, indirect=True)
