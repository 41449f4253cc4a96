import pytest

pytest.register_assert_rewrite(
    "compat_tests.old_clients.message_sets", "compat_tests.wire.client", "compat_tests.wire.batches"
)

from compat_tests.old_clients.message_sets import OldClient  # noqa: E402


@pytest.fixture
def client(broker):
    with OldClient(broker.address) as connection:
        yield connection


@pytest.fixture
def topic(client):
    return client.new_topic()
