"""The settings of a broker."""

import copy
import functools
import logging
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

from ottla.broker.settings.declaration import InvalidValueError, Setting, SettingError
from ottla.broker.settings.listeners import lets_a_client_in
from ottla.broker.settings.subjects.coordinators import CoordinatorSettings
from ottla.broker.settings.subjects.limits import CONNECTION_LIMITS, LimitSettings
from ottla.broker.settings.subjects.logs import LogSettings
from ottla.broker.settings.subjects.node import NodeSettings, settle_identity, settle_listeners
from ottla.broker.settings.subjects.replication import ReplicationSettings
from ottla.broker.settings.subjects.security import (
    HTTP_LISTENER,
    SecuritySettings,
    listed_users,
    listener_of,
    listener_setting,
)
from ottla.broker.settings.subjects.share_state import ShareStateSettings
from ottla.broker.settings.subjects.shares import ShareSettings
from ottla.broker.settings.subjects.streams import StreamsSettings
from ottla.broker.settings.topic import Restored, TopicSettings

logger = logging.getLogger(__name__)


class BrokerSettings(
    NodeSettings,
    ReplicationSettings,
    LimitSettings,
    LogSettings,
    CoordinatorSettings,
    ShareStateSettings,
    ShareSettings,
    StreamsSettings,
    SecuritySettings,
):
    """What applies to one broker. `load_settings` builds it from a file, variables and flags."""

    data_dir: Path
    listener_protocols: Mapping[str, str]
    """By the name of each listener."""
    static: Mapping[str, str]
    """The text that the broker was started with, by name."""
    cluster_defaults: Mapping[str, str]
    """The live configs of every broker, as far as they apply."""
    own: Mapping[str, str]
    """The live configs of this broker alone, as far as they apply."""
    _static_values: Mapping[str, Any]
    _topic_defaults: TopicSettings

    def __init__(self, given: Mapping[str, str] | None = None) -> None:
        """`given` is text under declared names. Raises SettingError."""
        static = dict(given or {})
        if listed_users(static):
            static.setdefault("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512")
        values = {name: setting.default for name, setting in self.declared.items()}
        for name, text in static.items():
            if name in self.declared:
                values[name] = self.declared[name].parse(text)
            elif for_one_listener := listener_setting(name):
                for_one_listener.parse(text)
            else:
                raise InvalidValueError(name, "", "There is no such broker setting.")
        settle_identity(values, static)
        settle_listeners(values, static)
        _check_security(values, static)
        _check_order(values, static, "group.min.session.timeout.ms", "group.max.session.timeout.ms")
        _check_groups(values, static)
        _check_order(
            values, static, "log.cleaner.min.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms"
        )
        self._assign({"static": MappingProxyType(static), "_static_values": values})
        self._layer({}, {})

    def with_dynamic(
        self, cluster_defaults: Mapping[str, str], own: Mapping[str, str]
    ) -> "BrokerSettings":
        """These live configs over the static settings, in place of any earlier live configs."""
        layered = copy.copy(self)
        layers = [_usable(cluster_defaults), _usable(own)]
        if self.would_lock_out(*layers):
            _warn_once("Ignoring the stored limits on connections, which would let no client in.")
            layers = [
                {n: t for n, t in each.items() if n not in CONNECTION_LIMITS} for each in layers
            ]
        layered._layer(*layers)
        return layered

    def would_lock_out(self, cluster_defaults: Mapping[str, str], own: Mapping[str, str]) -> bool:
        """Whether these live configs would leave no client able to connect and undo them."""
        live = _usable({**cluster_defaults, **own})
        if live.keys().isdisjoint(CONNECTION_LIMITS):
            return False
        most, most_per_ip, overrides = (
            self.declared[name].parse(live[name]) if name in live else self._static_values[name]
            for name in CONNECTION_LIMITS
        )
        return not (most and lets_a_client_in(self.listeners, most_per_ip, overrides))

    @property
    def default_replicas_may_be_fewer(self) -> bool:
        """A default that an operator set is a demand. The built-in one fits any cluster."""
        return "default.replication.factor" not in self.static

    def for_topic(self, overrides: Mapping[str, str]) -> TopicSettings:
        """A topic's settings. What was stored may come from anywhere, so it never raises."""
        if not overrides:
            return self._topic_defaults
        values = {name: self._topic_defaults.value_of(name) for name in TopicSettings.declared}
        for name, text in overrides.items():
            setting = TopicSettings.declared.get(name)
            if setting is None:
                _warn_once(f"Ignoring the stored topic setting {name!r}, which is unknown.")
            elif _is_valid(setting, text):
                values[name] = setting.parse(text)
        return TopicSettings(values, self._topic_defaults.restored)

    def _layer(self, cluster_defaults: Mapping[str, str], own: Mapping[str, str]) -> None:
        values = dict(self._static_values)
        for name, text in {**cluster_defaults, **own}.items():
            if name in self.declared:
                values[name] = self.declared[name].parse(text)
        self._assign(values)
        self._assign(
            {
                "cluster_defaults": MappingProxyType(cluster_defaults),
                "own": MappingProxyType(own),
                "_topic_defaults": _topic_defaults(values),
            }
        )


GROUP_KINDS = [
    name.split(".")[1]
    for name in BrokerSettings.declared
    if name.startswith("group.") and name.endswith(".min.heartbeat.interval.ms")
]
"""Those whose timeouts the broker sets: consumer, share and so on."""


def _fallbacks() -> dict[str, list[Setting]]:
    fallbacks: dict[str, list[Setting]] = {}
    for setting in BrokerSettings.declared.values():
        if setting.default_for:
            fallbacks.setdefault(setting.default_for, []).append(setting)
    return fallbacks


FALLBACKS: Mapping[str, list[Setting]] = _fallbacks()
"""For a topic setting, the broker settings that give its default, strongest first."""


def _topic_defaults(values: Mapping[str, Any]) -> TopicSettings:
    defaults = {}
    for name, fallbacks in FALLBACKS.items():
        setting = next(s for s in fallbacks if values[s.name] is not None)
        value = values[setting.name]
        defaults[name] = value if setting.scale == 1 else value * setting.scale
    defaults["retention.ms"] = max(defaults["retention.ms"], -1)
    restored = values["log.retention.restored.at.ms"], values["log.retention.restored.age.ms"]
    return TopicSettings(defaults, Restored(*restored))


def _check_security(values: Mapping[str, Any], static: Mapping[str, str]) -> None:
    names = list(values["listener_protocols"])
    if values["http.ssl.enable"]:
        if HTTP_LISTENER in names:
            raise SettingError("With http.ssl.enable, no listener can be named HTTP. Rename it.")
        names.append(HTTP_LISTENER)
    for name in static:
        if (listener := listener_of(name)) and listener not in names:
            raise SettingError(f"{name} is for none of the listeners: {', '.join(names)}.")
    for name in ("zookeeper.set.acl", "zookeeper.ssl.client.enable"):
        if values[name] and not values["zookeeper.connect"]:
            raise InvalidValueError(name, static[name], "It needs zookeeper.connect.")


def _check_order(values: Mapping[str, Any], static: Mapping[str, str], low: str, high: str) -> None:
    if values[low] <= values[high]:
        return
    if low in static:
        raise InvalidValueError(low, static[low], f"It must be at most {high} ({values[high]}).")
    raise InvalidValueError(high, static[high], f"It must be at least {low} ({values[low]}).")


def limit_names(name: str) -> tuple[str, str]:
    """What would hold `group.KIND.NAME` from below and from above."""
    _, kind, stem = name.split(".", 2)
    stem = stem.removeprefix("num.")
    return f"group.{kind}.min.{stem}", f"group.{kind}.max.{stem}"


def _check_groups(values: Mapping[str, Any], static: Mapping[str, str]) -> None:
    prefixes = tuple(f"group.{kind}." for kind in GROUP_KINDS)
    for name in values:
        if name.startswith(prefixes):
            low, high = limit_names(name)
            if low in values:
                _check_order(values, static, low, name)
            if high in values:
                _check_order(values, static, name, high)
    for kind in GROUP_KINDS:
        interval, timeout = (
            f"group.{kind}.heartbeat.interval.ms",
            f"group.{kind}.session.timeout.ms",
        )
        if values[interval] >= values[timeout]:
            name = interval if interval in static else timeout
            raise InvalidValueError(name, static[name], f"{interval} must be below {timeout}.")
    _check_order(values, static, "group.share.max.size", "group.share.max.share.sessions")


def _usable(stored: Mapping[str, str]) -> dict[str, str]:
    """Drop what cannot apply. Undeclared names stay, so that tools can see and delete them."""
    usable = {}
    for name, text in stored.items():
        setting = BrokerSettings.declared.get(name)
        if setting and not setting.live:
            _warn_once(f"Ignoring the stored broker setting {name}, which is read only at start.")
        elif not setting or _is_valid(setting, text):
            usable[name] = text
    return usable


def _is_valid(setting: Setting, text: str) -> bool:
    try:
        setting.parse(text)
    except InvalidValueError as error:
        _warn_once(f"Ignoring a stored setting. {error}")
        return False
    return True


# Stored settings are read again for every partition and every description.
@functools.lru_cache(maxsize=1000)
def _warn_once(message: str) -> None:
    logger.warning("%s", message)
