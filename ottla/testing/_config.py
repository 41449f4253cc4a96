"""The settings that a test cluster's brokers get."""

import contextlib
import warnings
from collections.abc import Mapping, Sequence

from ottla._launcher import OWN_SETTINGS

Config = Mapping[str, str | int | float | bool | Sequence[str]]

# Nothing waits for the disk, failures are noticed soon, and a first group or transaction is quick.
_DEFAULTS = {
    "write.caching": "true",
    "disk.reserve.bytes": "0",
    "zookeeper.session.timeout.ms": "3000",
    "replica.lag.time.max.ms": "3000",
    "offsets.topic.num.partitions": "3",
    "transaction.state.log.num.partitions": "3",
    "share.coordinator.state.topic.num.partitions": "3",
}


def broker_settings(broker_count: int, config: Config | None) -> dict[str, str]:
    given = as_text(config)
    for name in set(given).intersection([*OWN_SETTINGS, "zookeeper.connect"]):
        raise ValueError(f"A test cluster sets {name} itself.")
    if given:
        _require_effect(given)
    return _DEFAULTS | {"default.replication.factor": str(min(broker_count, 3))} | given


def as_text(config: Config | None) -> dict[str, str]:
    return {name: _text_of(name, value) for name, value in (config or {}).items()}


def _text_of(name: str, value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    if value is None:
        raise ValueError(f"{name} is None. Give it a value, or leave it out.")
    return str(value)


def _require_effect(given: dict[str, str]) -> None:
    """`ottla serve` only logs these, but nobody reads the log of a test that passes."""
    from ottla.broker.settings import BrokerSettings, load_settings
    from ottla.broker.settings.broker import FALLBACKS
    from ottla.broker.settings.declaration import SettingError
    from ottla.broker.settings.spelling import nearest
    from ottla.broker.settings.validate import broker_setting

    # A name that is near none of ours may be one of Kafka's that ottla has no use for.
    for name in (each for each in given if broker_setting(each) is None):
        meant = nearest(name, [*BrokerSettings.declared, *FALLBACKS])
        if meant and meant in FALLBACKS:  # A topic's setting, which brokers know by another name.
            meant = FALLBACKS[meant][0].name
        cut_short = (each for each in BrokerSettings.declared if each.startswith(f"{name}."))
        if meant := meant or next(cut_short, None):
            raise ValueError(f"ottla has no broker setting {name!r}. Did you mean {meant}?")
    with contextlib.suppress(SettingError):  # The brokers judge values, with all their settings.
        if ignored := load_settings(None, {}, given)[1]:
            warnings.warn(f"These settings have no effect: {'; '.join(ignored)}.", stacklevel=4)
