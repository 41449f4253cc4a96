"""Broker, topic and group settings.

Each is declared once, with its type, default and help: a broker's in subjects/, a topic's in
topic.py. `load_settings` reads the file, the variables and the flags into immutable
`BrokerSettings`, and `LiveSettings` lays over them what was changed through the controller.
Validation, DescribeConfigs and the reference page all come from the declarations.
"""

from ottla.broker.settings.broker import BrokerSettings
from ottla.broker.settings.declaration import SettingError
from ottla.broker.settings.describe import (
    ConfigEntry,
    ConfigSource,
    ConfigSynonym,
    describe_broker,
    describe_cluster_defaults,
    describe_group,
    describe_topic,
)
from ottla.broker.settings.flags import listen_overrides
from ottla.broker.settings.group import GroupSettings
from ottla.broker.settings.listeners import Listener
from ottla.broker.settings.live import LiveSettings
from ottla.broker.settings.load import load_settings
from ottla.broker.settings.topic import TopicSettings
from ottla.broker.settings.validate import (
    inert_broker_settings,
    inert_group_settings,
    inert_topic_settings,
    validate_broker_overrides,
    validate_group_overrides,
    validate_topic_overrides,
)
from ottla.broker.settings.values import ConfigType

__all__ = [
    "BrokerSettings",
    "ConfigEntry",
    "ConfigSource",
    "ConfigSynonym",
    "ConfigType",
    "GroupSettings",
    "Listener",
    "LiveSettings",
    "SettingError",
    "TopicSettings",
    "describe_broker",
    "describe_cluster_defaults",
    "describe_group",
    "describe_topic",
    "inert_broker_settings",
    "inert_group_settings",
    "inert_topic_settings",
    "listen_overrides",
    "load_settings",
    "validate_broker_overrides",
    "validate_group_overrides",
    "validate_topic_overrides",
]
