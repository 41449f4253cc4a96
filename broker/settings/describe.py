"""Settings as DescribeConfigs and CreateTopics report them."""

import enum
from collections.abc import Mapping
from typing import NamedTuple

from ottla.broker.settings.broker import FALLBACKS, BrokerSettings
from ottla.broker.settings.declaration import InvalidValueError, Setting
from ottla.broker.settings.group import GroupSettings, group_fallback
from ottla.broker.settings.listeners import join_listeners
from ottla.broker.settings.topic import TopicSettings
from ottla.broker.settings.validate import broker_setting
from ottla.broker.settings.values import ConfigType, render

_UNKNOWN = "Has no effect in ottla: there is no such setting."


class ConfigSource(enum.IntEnum):
    DYNAMIC_TOPIC_CONFIG = 1
    DYNAMIC_BROKER_CONFIG = 2
    DYNAMIC_DEFAULT_BROKER_CONFIG = 3
    STATIC_BROKER_CONFIG = 4
    DEFAULT_CONFIG = 5
    CLIENT_METRICS_CONFIG = 7
    DYNAMIC_GROUP_CONFIG = 8


class ConfigSynonym(NamedTuple):
    name: str
    value: str | None
    source: ConfigSource


class ConfigEntry(NamedTuple):
    name: str
    value: str | None
    source: ConfigSource
    read_only: bool
    is_sensitive: bool
    type: ConfigType
    synonyms: list[ConfigSynonym]
    """Every value that bears on this one, strongest first."""
    documentation: str


def describe_topic(settings: BrokerSettings, overrides: Mapping[str, str]) -> list[ConfigEntry]:
    defaults = settings.for_topic({})
    entries = []
    for name, setting in sorted(TopicSettings.declared.items()):
        value = render(defaults.value_of(name))
        synonyms = _synonyms(settings, FALLBACKS[name][0]) if name in FALLBACKS else []
        if (own := _override(setting, overrides)) is not None:
            value = own
            synonyms.insert(0, ConfigSynonym(name, value, ConfigSource.DYNAMIC_TOPIC_CONFIG))
        elif setting.internal:
            continue
        entries.append(_entry(setting, value, synonyms, read_only=False))
    # Stored by something else, such as an older Kafka. Tools delete only what they are shown.
    for name in sorted(overrides.keys() - TopicSettings.declared.keys()):
        entries.append(_unknown(name, [ConfigSource.DYNAMIC_TOPIC_CONFIG], read_only=False))
    return entries


def describe_group(settings: BrokerSettings, overrides: Mapping[str, str]) -> list[ConfigEntry]:
    defaults = GroupSettings(settings, {})
    entries = []
    for name, setting in sorted(GroupSettings.declared.items()):
        value = render(defaults.value_of(name))
        if fallback := group_fallback(name):
            synonyms = _synonyms(settings, fallback)
        else:
            synonyms = [ConfigSynonym(name, value, ConfigSource.DEFAULT_CONFIG)]
        if (own := _override(setting, overrides)) is not None:
            value = own
            synonyms.insert(0, ConfigSynonym(name, value, ConfigSource.DYNAMIC_GROUP_CONFIG))
        elif setting.internal:
            continue
        entries.append(_entry(setting, value, synonyms, read_only=False))
    return entries


def describe_subscription(
    declared: Mapping[str, Setting], overrides: Mapping[str, str]
) -> list[ConfigEntry]:
    entries = []
    for name, setting in sorted(declared.items()):
        value, synonyms = render(setting.default), []
        if (own := _override(setting, overrides)) is not None:
            value, synonyms = own, [ConfigSynonym(name, own, ConfigSource.CLIENT_METRICS_CONFIG)]
        entries.append(_entry(setting, value, synonyms, read_only=False))
    return entries


def describe_broker(settings: BrokerSettings) -> list[ConfigEntry]:
    names = {name for name, setting in settings.declared.items() if not setting.internal}
    names.update(settings.static, settings.cluster_defaults, settings.own)
    return [_broker_entry(settings, name) for name in sorted(names)]


def describe_cluster_defaults(settings: BrokerSettings) -> list[ConfigEntry]:
    source = ConfigSource.DYNAMIC_DEFAULT_BROKER_CONFIG
    return [
        _entry(setting, text, [ConfigSynonym(name, text, source)], read_only=False)
        if (setting := broker_setting(name))
        else _unknown(name, [source])
        for name, text in sorted(_cluster_defaults(settings).items())
    ]


def _cluster_defaults(settings: BrokerSettings) -> dict[str, str]:
    """What was set live for all brokers, and the one default that a Kafka cluster always has."""
    # Kafka stores it at the first start. Not here: that would overrule a later, stricter start.
    name = "min.insync.replicas"
    at_start = settings.static.get(name, str(settings.declared[name].default))
    return {name: at_start, **settings.cluster_defaults}


def _override(setting: Setting, overrides: Mapping[str, str]) -> str | None:
    """The topic's or group's own value, if it has one that applies."""
    try:
        return render(setting.parse(overrides[setting.name])) if setting.name in overrides else None
    except InvalidValueError:
        return None


def _layers(settings: BrokerSettings) -> list[tuple[ConfigSource, Mapping[str, str]]]:
    return [
        (ConfigSource.DYNAMIC_BROKER_CONFIG, settings.own),
        (ConfigSource.DYNAMIC_DEFAULT_BROKER_CONFIG, _cluster_defaults(settings)),
        (ConfigSource.STATIC_BROKER_CONFIG, settings.static),
    ]


def _synonyms(settings: BrokerSettings, setting: Setting) -> list[ConfigSynonym]:
    family = FALLBACKS[setting.default_for] if setting.default_for else [setting]
    found = [
        ConfigSynonym(member.name, texts[member.name], source)
        for source, texts in _layers(settings)
        for member in family
        if member.name in texts
    ]
    found += [
        ConfigSynonym(member.name, render(member.default), ConfigSource.DEFAULT_CONFIG)
        for member in family
        if member.default is not None
    ]
    # Kafka starts the list at the setting's own name. So retention.ms counts as a default even
    # when log.retention.hours is in the file, and tools that look for drift rely on that.
    names = [synonym.name for synonym in found]
    return found[names.index(setting.name) :] if setting.name in names else []


def _broker_entry(settings: BrokerSettings, name: str) -> ConfigEntry:
    setting = broker_setting(name)
    if setting is None:
        return _unknown(name, [source for source, texts in _layers(settings) if name in texts])
    synonyms = _synonyms(settings, setting)
    if name not in settings.declared:
        value = synonyms[0].value if synonyms else None
    elif name in ("listeners", "advertised.listeners"):
        value = join_listeners(settings.value_of(name))
    else:
        value = render(settings.value_of(name))
    return _entry(setting, value, synonyms, read_only=not setting.live)


def _entry(
    setting: Setting, value: str | None, synonyms: list[ConfigSynonym], *, read_only: bool
) -> ConfigEntry:
    if setting.is_secret:
        value, synonyms = None, [synonym._replace(value=None) for synonym in synonyms]
    return ConfigEntry(
        name=setting.name,
        value=value,
        source=synonyms[0].source if synonyms else ConfigSource.DEFAULT_CONFIG,
        read_only=read_only,
        is_sensitive=setting.is_secret,
        type=setting.kind.type,
        synonyms=synonyms,
        documentation=setting.documentation,
    )


def _unknown(name: str, sources: list[ConfigSource], *, read_only: bool = True) -> ConfigEntry:
    """Nothing says that this is not a secret, so its value is withheld, as in Kafka."""
    synonyms = [ConfigSynonym(name, None, source) for source in sources]
    return ConfigEntry(
        name, None, sources[0], read_only, True, ConfigType.UNKNOWN, synonyms, _UNKNOWN
    )
