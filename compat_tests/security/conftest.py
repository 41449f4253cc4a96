import pytest

from harness.given import NEEDS_CONTROL
from harness.secured import SecuredBroker

USERS = ("nobody", "alice", "bob")


@pytest.fixture(scope="package")
def secured(pytestconfig, tmp_path_factory):
    """One SASL_SSL broker for all tests. `nobody` never gets a permission."""
    choice = pytestconfig.getoption("--broker")
    if choice not in ("ottla", "kafka"):
        pytest.skip(NEEDS_CONTROL)
    settings = {
        "connections.max.reauth.ms": 3_600_000,
        "transaction.state.log.num.partitions": 1,
        "offsets.topic.num.partitions": 1,
        "share.coordinator.state.topic.num.partitions": 1,
        "share.coordinator.state.topic.replication.factor": 1,
        "share.coordinator.state.topic.min.isr": 1,
    }
    folder = tmp_path_factory.mktemp("secured")
    with SecuredBroker(choice == "kafka", folder, "SASL_SSL", USERS, settings) as running:
        yield running
