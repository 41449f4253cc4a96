"""Checks on the configs that clients set while the broker runs."""

from collections.abc import Mapping
from typing import Any

from ottla.broker.settings.broker import GROUP_KINDS, BrokerSettings
from ottla.broker.settings.declaration import InvalidValueError, Setting, looks_secret, quoted
from ottla.broker.settings.group import GroupSettings, group_limits, within_limits
from ottla.broker.settings.spelling import nearest
from ottla.broker.settings.subjects.security import is_live_tls, listener_setting
from ottla.broker.settings.topic import TopicSettings
from ottla.broker.settings.values import DOUBLE, LIST, int32, int64
from ottla.protocol.errors import ErrorCode, KafkaError

# DescribeConfigs cannot carry a longer string.
_MAX_VALUE_BYTES = 32_767
_SECURITY_PREFIXES = ("ssl.", "sasl.", "listener.name.", "principal.builder.")
_ONE_CLEANER = "one log is compacted at a time, with buffers that need no tuning"

KAFKA_ONLY: Mapping[str, Setting] = {
    name: Setting(name, kind, None, "A live setting of Kafka's.", live=True, inert=why)
    for why, kind, names in (
        (
            "there are no such thread pools",
            int32(1),
            "background.threads num.io.threads num.network.threads num.replica.fetchers "
            "num.recovery.threads.per.data.dir",
        ),
        (_ONE_CLEANER, int32(0), "log.cleaner.threads log.cleaner.io.buffer.size"),
        (_ONE_CLEANER, DOUBLE, "log.cleaner.io.buffer.load.factor"),
        (
            "there is one data folder",
            int64(0),
            "replica.alter.log.dirs.io.max.bytes.per.second",
        ),
        ("only the number of connections is limited", int32(0), "max.connection.creation.rate"),
        ("Java classes cannot be loaded", LIST, "metric.reporters"),
    )
    for name in names.split()
}
"""What operators' tools commonly set on a running Kafka. It is checked, stored and shown again."""


def broker_setting(name: str) -> Setting | None:
    return BrokerSettings.declared.get(name) or KAFKA_ONLY.get(name) or listener_setting(name)


def validate_topic_overrides(
    overrides: Mapping[str, str | None], over: TopicSettings | None = None
) -> dict[str, str]:
    """Return the overrides as they are to be stored, or raise KafkaError.

    `over` is what they are laid over, for the rule that relates two settings.
    """
    texts = {name: text for name, text in overrides.items() if text is not None}
    if nulls := [name for name in overrides if name not in texts]:
        raise _invalid_config(f"Null value not supported for topic configs: {_names(nulls)}")
    values = {}
    for name, text in texts.items():
        setting = TopicSettings.declared.get(name)
        if setting is None:
            raise _invalid_config(f"Unknown topic config name: {_names([name])}{_topic_hint(name)}")
        values[name] = _parse(setting, text, ErrorCode.INVALID_CONFIG)
        _check_size(name, text)
    if values.get("remote.storage.enable"):
        raise _invalid_config("remote.storage.enable must be false: ottla has no tiered storage.")
    low, high = "min.compaction.lag.ms", "max.compaction.lag.ms"
    if low in values or high in values:
        over = over or TopicSettings()
        low_ms, high_ms = (values.get(name, over.value_of(name)) for name in (low, high))
        if low_ms > high_ms:
            raise _invalid_config(f"{low} ({low_ms}) must not be above {high} ({high_ms}).")
    return texts


def validate_group_values(overrides: Mapping[str, str]) -> None:
    """Check what does not depend on a broker's limits, or raise KafkaError."""
    for name, text in overrides.items():
        if name not in GroupSettings.declared:
            raise _invalid_config(f"Unknown group config name: {_names([name])}")
        _check_size(name, text)
        _parse(GroupSettings.declared[name], text, ErrorCode.INVALID_CONFIG)


def validate_group_overrides(overrides: Mapping[str, str], broker: BrokerSettings) -> None:
    """Check all of a group's configs together, or raise KafkaError."""
    validate_group_values(overrides)
    for name, text in overrides.items():
        value = GroupSettings.declared[name].parse(text)
        if within_limits(broker, name, value) != value:
            raise _invalid_config(f"{name} must be {_range(*group_limits(broker, name))}.")
    settings = GroupSettings(broker, overrides)
    for kind in GROUP_KINDS:
        interval, timeout = f"{kind}.heartbeat.interval.ms", f"{kind}.session.timeout.ms"
        if settings.value_of(interval) >= settings.value_of(timeout):
            raise _invalid_config(f"{interval} must be below {timeout}.")


def _range(low: int | None, high: int | None) -> str:
    if low is None or high is None:
        return f"at most {high} on this broker" if low is None else f"at least {low} on this broker"
    return f"from {low} to {high} on this broker"


def validate_broker_overrides(overrides: Mapping[str, str]) -> None:
    """Check live configs for a broker or for the cluster, or raise KafkaError."""
    # Kafka answers INVALID_REQUEST for a broker where it would answer INVALID_CONFIG for a topic.
    code = ErrorCode.INVALID_REQUEST
    if bare := [name for name in overrides if is_live_tls(f"listener.name.any.{name}")]:
        raise KafkaError(
            code,
            "These security configs can be dynamically updated only per-listener using the "
            f"listener prefix: [{_names(bare)}]",
        )
    if fixed := [name for name in overrides if (s := broker_setting(name)) and not s.live]:
        raise KafkaError(code, f"Cannot update these configs dynamically: [{_names(fixed)}]")
    others = [name for name in overrides if not is_live_tls(name)]
    if secure := [n for n in others if n.startswith(_SECURITY_PREFIXES) or looks_secret(n)]:
        raise KafkaError(
            code,
            f"Cannot set {_names(secure)}: such settings are read only at the start.",
        )
    for name, text in overrides.items():
        if setting := broker_setting(name):
            _parse(setting, text, code)
        _check_size(name, text)


def checked_value(setting: Setting, text: str) -> Any:
    """Return the typed value, or raise KafkaError."""
    _check_size(setting.name, text)
    return _parse(setting, text, ErrorCode.INVALID_CONFIG)


def inert_topic_settings(overrides: Mapping[str, str | None]) -> list[str]:
    """Those of a topic's overrides that do not do what they do in Kafka, for a warning."""
    return _inert(TopicSettings.declared, overrides)


def inert_group_settings(overrides: Mapping[str, str | None]) -> list[str]:
    """Those of a group's configs that do not do what they do in Kafka, for a warning."""
    return _inert(GroupSettings.declared, overrides)


def inert_broker_settings(overrides: Mapping[str, str | None]) -> list[str]:
    """Those of a broker's live configs that do not do what they do in Kafka, for a warning."""
    return [name for name in _inert(BrokerSettings.declared, overrides) if not is_live_tls(name)]


def _inert(declared: Mapping[str, Setting], overrides: Mapping[str, str | None]) -> list[str]:
    return [
        name
        for name, text in overrides.items()
        if text is not None and (name not in declared or declared[name].inert)
    ]


def _parse(setting: Setting, text: str, code: ErrorCode) -> Any:
    try:
        return setting.parse(text)
    except InvalidValueError as error:
        # Scripts match on how Kafka begins this message, which has no quotes.
        shown = quoted(text).strip("'")
        message = f"Invalid value {shown} for configuration {setting.name}: {error.reason}"
        raise KafkaError(code, message) from None


def _check_size(name: str, text: str) -> None:
    if (
        max(len(name.encode(errors="replace")), len(text.encode(errors="replace")))
        > _MAX_VALUE_BYTES
    ):
        raise _invalid_config(f"{_names([name])} is longer than {_MAX_VALUE_BYTES} bytes.")


def _topic_hint(name: str) -> str:
    setting = BrokerSettings.declared.get(name)
    meant = setting.default_for if setting else nearest(name, TopicSettings.declared)
    return f" (did you mean {meant}?)" if meant else ""


def _names(names: list[str]) -> str:
    # The reply has to fit the message in a string with a 16-bit length.
    return ", ".join(names)[:1000]


def _invalid_config(message: str) -> KafkaError:
    return KafkaError(ErrorCode.INVALID_CONFIG, message)
