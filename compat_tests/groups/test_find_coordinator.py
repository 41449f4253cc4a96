import pytest

from harness.groups.requests import join_request
from harness.wire import Connection
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.find_coordinator import FindCoordinatorRequest


@pytest.mark.parametrize("version", range(7))
def test_every_version_names_the_broker(broker, group, version):
    request = FindCoordinatorRequest(key=group.name, coordinator_keys=[group.name])
    response = group.call(request, version)
    found = response.coordinators[0] if version >= 4 else response
    assert (found.error_code, found.node_id) == (ErrorCode.NONE, broker.node_id)
    assert (found.host, found.port) == broker.address


def test_a_batch_is_answered_key_by_key(group):
    keys = [group.name, "", "ü/😀"]
    response = group.call(FindCoordinatorRequest(coordinator_keys=keys))
    assert [found.key for found in response.coordinators] == keys


def test_an_unknown_key_type_is_an_invalid_request(group):
    response = group.call(FindCoordinatorRequest(key_type=9, coordinator_keys=["k"]))
    assert response.coordinators[0].error_code == ErrorCode.INVALID_REQUEST


@pytest.mark.differs("Kafka answers with retriable errors until the offsets topic is loaded")
def test_the_first_requests_to_a_fresh_broker_succeed(start_broker):
    broker = start_broker({"offsets.topic.num.partitions": None})
    with Connection(broker.address) as connection:
        assert connection.call(FindCoordinatorRequest(key="first"), 3).error_code == ErrorCode.NONE
        assert connection.call(join_request("first"), 3).error_code == ErrorCode.NONE
