"""Fixtures for the tests that speak the protocol directly."""

import pytest

from compat_tests.transactions.producer import Producer
from compat_tests.wire.client import Client


@pytest.fixture
def client(broker):
    with Client(broker.address) as connection:
        yield connection


@pytest.fixture
def topic(client):
    return client.new_topic(partitions=2)


@pytest.fixture
def raises_epoch():
    return False


@pytest.fixture
def producer(client, raises_epoch):
    return Producer(client, raises_epoch).start()
