"""Subscriptions to clients' metrics, the requests that clients make, and ListConfigResources."""

import pytest

from compat_tests.wire.test_configs import (
    APPEND,
    BROKER,
    CLIENT_METRICS,
    DELETE,
    FROM_DEFAULT,
    GROUP,
    LOGGER,
    SET,
    TOPIC,
    Configs,
)
from harness.requests.telemetry import Pusher
from harness.waiting import wait_until
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.api_versions import ApiVersionsRequest
from ottla.protocol.messages.list_config_resources import ListConfigResourcesRequest

FROM_SUBSCRIPTION = 7
THROTTLED = ErrorCode.THROTTLING_QUOTA_EXCEEDED


@pytest.fixture
def configs(broker):
    with Configs(broker.address) as connection:
        yield connection


@pytest.fixture
def name(unique_name):
    return unique_name()


@pytest.fixture
def pusher(broker, name):
    with Pusher(broker.address, client_id=name) as connection:
        yield connection


@pytest.fixture
def subscribe(configs, name):
    """By default, for this test's client alone."""
    made = []

    def store(suffix="", match="", **settings):
        made.append(name + suffix)
        texts = {key.replace("_", "."): str(value) for key, value in settings.items()}
        texts["match"] = f"client_id={name}{match}"
        assert configs.replace(CLIENT_METRICS, made[-1], texts) == 0

    yield store
    for each in made:
        configs.replace(CLIENT_METRICS, each, {})


def listed(configs, *kinds, version=1):
    response = configs.call(ListConfigResourcesRequest(resource_types=list(kinds)), version)
    found = [(each.resource_type, each.resource_name) for each in response.config_resources]
    return response.error_code or found


def test_telemetry_is_not_offered_while_nothing_receives_it(client):
    assert client.advertised_versions().keys() & {71, 72, 74} == {74}


def test_a_subscription_is_stored_described_listed_and_removed(configs, name):
    def described():
        entries = configs.describe(CLIENT_METRICS, name).values()
        return {entry.name: (entry.value, entry.config_source) for entry in entries}

    name += "/with % odd <text>"
    defaults = dict.fromkeys(["metrics", "match"], ("", FROM_DEFAULT))
    defaults["interval.ms"] = "300000", FROM_DEFAULT
    assert described() == defaults
    assert configs.alter(CLIENT_METRICS, name, ("match", SET, "client_id=nobody")) == 0
    assert configs.alter(CLIENT_METRICS, name, ("metrics", SET, "a. , b")) == 0
    assert configs.alter(CLIENT_METRICS, name, ("metrics", APPEND, "c")) == ErrorCode.INVALID_CONFIG
    configs.wait_for(CLIENT_METRICS, name, "metrics", "a.,b")
    assert described()["match"] == ("client_id=nobody", FROM_SUBSCRIPTION)
    assert (CLIENT_METRICS, name) in listed(configs, version=0)

    removals = ("metrics", DELETE, None), ("match", DELETE, None)
    assert configs.alter(CLIENT_METRICS, name, *removals) == 0
    wait_until(lambda: (CLIENT_METRICS, name) not in listed(configs), "the subscription to go")
    assert described() == defaults


def test_a_bad_subscription_is_refused_and_not_stored(configs, name):
    expected = {
        ("interval", "1000"): ErrorCode.INVALID_REQUEST,
        ("interval.ms", "99"): ErrorCode.INVALID_REQUEST,
        ("interval.ms", "3600001"): ErrorCode.INVALID_REQUEST,
        ("interval.ms", "soon"): ErrorCode.INVALID_CONFIG,
        ("metrics", "a,,b"): ErrorCode.INVALID_CONFIG,
        ("match", "client_id"): ErrorCode.INVALID_CONFIG,
        ("match", "client_id="): ErrorCode.INVALID_CONFIG,
        ("match", "client_id=a=b"): ErrorCode.INVALID_CONFIG,
        ("match", "client_id=("): ErrorCode.INVALID_CONFIG,
        ("match", "user=ann"): ErrorCode.INVALID_CONFIG,
    }
    assert {
        (key, text): configs.alter(CLIENT_METRICS, name, (key, SET, text)) for key, text in expected
    } == expected
    assert configs.alter(CLIENT_METRICS, "", ("metrics", SET, "*")) == ErrorCode.INVALID_REQUEST
    assert configs.alter(CLIENT_METRICS, name, ("metrics", SET, "*"), validate_only=True) == 0
    assert (CLIENT_METRICS, name) not in listed(configs)


def test_resources_are_listed_by_type(broker, configs, topic, name):
    group, node = f"{name} é/", str(broker.node_id)
    assert configs.alter(GROUP, group, ("consumer.session.timeout.ms", SET, "50000")) == 0
    wait_until(lambda: (GROUP, group) in listed(configs, GROUP), "the group's settings")
    assert {(TOPIC, topic.name), (GROUP, group), (BROKER, node)} <= set(listed(configs))
    assert listed(configs, BROKER, LOGGER, BROKER) == [(LOGGER, node), (BROKER, node)]
    assert {kind for kind, _ in listed(configs, TOPIC)} == {TOPIC}
    assert listed(configs, TOPIC, 3) == ErrorCode.UNSUPPORTED_VERSION


def test_a_new_client_gets_an_id_and_may_not_ask_again_early(pusher):
    answer = pusher.ask()
    assert (answer.error_code, answer.requested_metrics, answer.delta_temporality) == (0, [], True)
    assert (answer.push_interval_ms, answer.telemetry_max_bytes) == (300_000, 1 << 20)
    assert answer.accepted_compression_types == [4, 3, 1, 2]
    assert answer.client_instance_id != bytes(16)
    again = pusher.ask()
    assert (again.error_code, again.client_instance_id) == (THROTTLED, bytes(16))


def test_a_client_is_asked_for_all_that_its_subscriptions_want(pusher, subscribe):
    pusher.call(ApiVersionsRequest(client_software_name="lib", client_software_version="1.2"), 3)
    port = pusher.socket.getsockname()[1]
    subscribe("-1", ",client_software_name=l.b,client_software_version=1.*", metrics="a,b")
    subscribe("-2", ",client_software_name=li", metrics="whole.values.only", interval_ms=100)
    address = f",client_source_address=127.0.0.1,client_source_port={port}"
    subscribe("-3", address, metrics="b,c", interval_ms=7000)
    assert pusher.wait_until_wanted("a", "b", "c").push_interval_ms == 7000
    subscribe("-4", metrics="*")
    pusher.wait_until_wanted("*")


def test_pushes_out_of_turn_are_refused(pusher, subscribe):
    subscribe(metrics="*")
    pusher.wait_until_wanted("*")
    assert pusher.push(client_instance_id=bytes(16)) == ErrorCode.INVALID_REQUEST
    assert [pusher.push(), pusher.push()] == [0, THROTTLED]
    assert pusher.push(terminating=True) == 0
    assert pusher.push(terminating=True) == ErrorCode.INVALID_REQUEST

    pusher.ask_as_new()
    assert pusher.push(compression_type=9) == ErrorCode.UNSUPPORTED_COMPRESSION_TYPE
    assert pusher.ask().error_code == 0
    pusher.ask_as_new()
    assert pusher.push(bytes((1 << 20) + 1)) == ErrorCode.TELEMETRY_TOO_LARGE


def test_a_push_learns_that_the_subscription_has_changed(broker, pusher, subscribe, name):
    subscribe(metrics="a")
    pusher.wait_until_wanted("a")
    assert pusher.push() == 0
    subscribe(metrics="b")
    with Pusher(broker.address, client_id=name) as other:
        other.wait_until_wanted("b")
    assert pusher.push() == ErrorCode.UNKNOWN_SUBSCRIPTION_ID
    assert pusher.ask().requested_metrics == ["b"]
