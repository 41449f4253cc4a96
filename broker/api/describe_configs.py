"""DescribeConfigs."""

import enum
import re

from ottla.broker.api.dispatch import RequestContext, handles
from ottla.broker.api.needs import Each, Operation
from ottla.broker.api.topic_rules import name_fault
from ottla.broker.core import Broker
from ottla.broker.settings import (
    ConfigEntry,
    ConfigSource,
    describe_broker,
    describe_cluster_defaults,
    describe_group,
    describe_topic,
)
from ottla.broker.settings.describe import describe_subscription
from ottla.controller.model.group_configs import GROUP_CONFIGS, group_config_name
from ottla.controller.model.metadata import CLIENT_METRICS_CONFIGS, TOPIC_CONFIGS
from ottla.controller.model.quota_entities import escape_name
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.describe_configs import (
    DescribeConfigsRequest,
    DescribeConfigsResource,
    DescribeConfigsResourceResult,
    DescribeConfigsResponse,
    DescribeConfigsResult,
    DescribeConfigsSynonym,
)


class ResourceType(enum.IntEnum):
    TOPIC = 2
    BROKER = 4
    BROKER_LOGGER = 8
    CLIENT_METRICS = 16
    GROUP = 32


@handles(DescribeConfigsRequest, needs=[Each(Operation.DESCRIBE_CONFIGS, None, "resources")])
def describe_configs(
    broker: Broker, context: RequestContext, request: DescribeConfigsRequest
) -> DescribeConfigsResponse:
    results = []
    for resource in request.resources:
        result = DescribeConfigsResult(
            resource_type=resource.resource_type, resource_name=resource.resource_name
        )
        try:
            entries = _entries(broker, resource)
        except KafkaError as error:
            result.error_code, result.error_message = error.code, error.message
        else:
            wanted = set(resource.configuration_keys or ())
            result.configs = [
                _result(entry, resource, request)
                for entry in entries
                if not wanted or entry.name in wanted
            ]
        results.append(result)
    return DescribeConfigsResponse(results=results)


def check_resource(broker: Broker, resource_type: int, name: str) -> None:
    """Refuse a type or a name that this broker cannot answer for."""
    match resource_type:
        case ResourceType.TOPIC:
            if fault := name_fault(name):
                raise KafkaError(
                    ErrorCode.INVALID_TOPIC_EXCEPTION, f"Topic name is invalid: {fault}"
                )
        case ResourceType.BROKER if not name:
            pass
        case ResourceType.BROKER | ResourceType.BROKER_LOGGER:
            if not re.fullmatch(r"\+?[0-9]{1,10}", name) or int(name) != broker.node_id:
                raise KafkaError(
                    ErrorCode.INVALID_REQUEST,
                    f"Unexpected broker id, expected {broker.node_id}, but received {name[:300]!r}",
                )
        case ResourceType.CLIENT_METRICS | ResourceType.GROUP:
            if not name:
                raise KafkaError(
                    ErrorCode.INVALID_REQUEST, "The resource's name must not be empty."
                )
        case _:
            raise KafkaError(ErrorCode.INVALID_REQUEST, f"Unknown resource type {resource_type}")


def check_topic_exists(broker: Broker, name: str) -> None:
    if name not in broker.metadata.topics:
        raise KafkaError(
            ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, f"The topic '{name}' does not exist."
        )


def _entries(broker: Broker, resource: DescribeConfigsResource) -> list[ConfigEntry]:
    name = resource.resource_name
    check_resource(broker, resource.resource_type, name)
    match resource.resource_type:
        case ResourceType.TOPIC:
            check_topic_exists(broker, name)
            return describe_topic(broker.settings, broker.metadata.config(TOPIC_CONFIGS, name))
        case ResourceType.BROKER if name:
            return [_for_this_cluster(broker, entry) for entry in describe_broker(broker.settings)]
        case ResourceType.BROKER:
            return describe_cluster_defaults(broker.settings)
        case ResourceType.GROUP:
            stored = broker.metadata.config(GROUP_CONFIGS, group_config_name(name))
            return describe_group(broker.settings, stored)
        case ResourceType.CLIENT_METRICS:
            from ottla.broker.telemetry.subscriptions import SubscriptionSettings

            stored = broker.metadata.config(CLIENT_METRICS_CONFIGS, escape_name(name))
            return describe_subscription(SubscriptionSettings.declared, stored)
        case _:
            # Loggers have no settings here, which is not an error.
            return []


def _for_this_cluster(broker: Broker, entry: ConfigEntry) -> ConfigEntry:
    """Tools create topics with the replication factor that they read here."""
    settings = broker.settings
    if entry.name != "default.replication.factor" or not settings.default_replicas_may_be_fewer:
        return entry
    wanted = settings.default_replication_factor
    value = str(min(wanted, len(broker.metadata.current_brokers(wanted)) or 1))
    return entry._replace(value=value, synonyms=[s._replace(value=value) for s in entry.synonyms])


def _result(
    entry: ConfigEntry, resource: DescribeConfigsResource, request: DescribeConfigsRequest
) -> DescribeConfigsResourceResult:
    # To version 0, a topic's value is a default unless the topic itself sets it.
    if resource.resource_type == ResourceType.TOPIC:
        is_default = entry.source != ConfigSource.DYNAMIC_TOPIC_CONFIG
    else:
        is_default = entry.source == ConfigSource.DEFAULT_CONFIG
    return DescribeConfigsResourceResult(
        name=entry.name,
        value=entry.value,
        read_only=entry.read_only,
        is_default=is_default,
        config_source=entry.source,
        is_sensitive=entry.is_sensitive,
        synonyms=[
            DescribeConfigsSynonym(name=name, value=value, source=source)
            for name, value, source in (entry.synonyms if request.include_synonyms else ())
        ],
        config_type=entry.type,
        documentation=entry.documentation if request.include_documentation else None,
    )
