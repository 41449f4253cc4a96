"""Kafka's group settings that have nothing to act on in ottla."""

import pytest

from ottla.broker.settings import BrokerSettings, inert_group_settings, validate_group_overrides
from ottla.protocol.errors import KafkaError

WITHOUT_EFFECT = {
    "streams.num.warmup.replicas": "20",
    "streams.assignor.offload.enable": "false",
    "consumer.assignor.offload.enable": "false",
    "share.assignor.offload.enable": "false",
}


def test_they_are_accepted_and_named_in_a_warning():
    overrides = WITHOUT_EFFECT | {"streams.num.standby.replicas": "1"}
    validate_group_overrides(overrides, BrokerSettings({}))
    assert inert_group_settings(overrides) == list(WITHOUT_EFFECT)


@pytest.mark.parametrize("name", WITHOUT_EFFECT)
def test_their_values_are_checked(name):
    with pytest.raises(KafkaError, match=name):
        validate_group_overrides({name: "21"}, BrokerSettings({}))
