"""AlterConfigs, which replaces all of a resource's configs, and IncrementalAlterConfigs."""

import enum
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ottla.broker.api.alter_certificates import checked_for_tls
from ottla.broker.api.describe_configs import ResourceType, check_resource, check_topic_exists
from ottla.broker.api.dispatch import RequestContext, handles
from ottla.broker.api.needs import Each, Operation
from ottla.broker.core import Broker
from ottla.broker.settings import (
    ConfigType,
    GroupSettings,
    TopicSettings,
    inert_broker_settings,
    inert_group_settings,
    inert_topic_settings,
    validate_broker_overrides,
    validate_group_overrides,
    validate_topic_overrides,
)
from ottla.broker.settings.declaration import Setting
from ottla.broker.settings.subjects.limits import CONNECTION_LIMITS
from ottla.broker.settings.validate import broker_setting
from ottla.broker.settings.values import LIST
from ottla.controller.model.group_configs import (
    GROUP_CONFIGS,
    group_config_name,
    is_group_config_name,
)
from ottla.controller.model.metadata import (
    BROKER_CONFIGS,
    CLIENT_METRICS_CONFIGS,
    DEFAULT_ENTITY,
    TOPIC_CONFIGS,
)
from ottla.controller.model.quota_entities import escape_name
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages import alter_configs as legacy
from ottla.protocol.messages import incremental_alter_configs as incremental

logger = logging.getLogger(__name__)


class _Operation(enum.IntEnum):
    SET = 0
    DELETE = 1
    APPEND = 2
    SUBTRACT = 3


class _Edit(NamedTuple):
    name: str
    operation: int
    value: str | None


class _Resource(NamedTuple):
    type: int
    name: str
    edits: Sequence[_Edit]


@handles(legacy.AlterConfigsRequest, needs=[Each(Operation.ALTER_CONFIGS, None, "resources")])
async def alter_configs(
    broker: Broker, context: RequestContext, request: legacy.AlterConfigsRequest
) -> legacy.AlterConfigsResponse:
    resources = [
        _Resource(
            resource.resource_type,
            resource.resource_name,
            [_Edit(config.name, _Operation.SET, config.value) for config in resource.configs],
        )
        for resource in request.resources
    ]
    errors = await _alter_all(broker, resources, request.validate_only, replace=True)
    return legacy.AlterConfigsResponse(
        responses=[
            legacy.AlterConfigsResourceResponse(
                error_code=code, error_message=message, resource_type=r.type, resource_name=r.name
            )
            for r, (code, message) in zip(resources, errors, strict=True)
        ]
    )


@handles(
    incremental.IncrementalAlterConfigsRequest,
    needs=[Each(Operation.ALTER_CONFIGS, None, "resources")],
)
async def incremental_alter_configs(
    broker: Broker, context: RequestContext, request: incremental.IncrementalAlterConfigsRequest
) -> incremental.IncrementalAlterConfigsResponse:
    resources = [
        _Resource(
            resource.resource_type,
            resource.resource_name,
            [_Edit(c.name, c.config_operation, c.value) for c in resource.configs],
        )
        for resource in request.resources
    ]
    errors = await _alter_all(broker, resources, request.validate_only, replace=False)
    return incremental.IncrementalAlterConfigsResponse(
        responses=[
            incremental.AlterConfigsResourceResponse(
                error_code=code, error_message=message, resource_type=r.type, resource_name=r.name
            )
            for r, (code, message) in zip(resources, errors, strict=True)
        ]
    )


async def _alter_all(
    broker: Broker, resources: Sequence[_Resource], validate_only: bool, *, replace: bool
) -> list[tuple[ErrorCode, str | None]]:
    mentions = Counter((resource.type, resource.name) for resource in resources)
    errors: list[tuple[ErrorCode, str | None]] = []
    for resource in resources:
        try:
            if mentions[resource.type, resource.name] > 1:
                raise _invalid_request("Each resource must appear at most once.")
            _check_edits(resource.edits)
            async with broker.config_lock:
                await _alter(broker, resource, validate_only, replace)
        except KafkaError as error:
            errors.append((error.code, error.message))
        else:
            errors.append((ErrorCode.NONE, None))
    return errors


def _check_edits(edits: Sequence[_Edit]) -> None:
    if len({edit.name for edit in edits}) < len(edits):
        raise _invalid_request("Error due to duplicate config keys")
    for name, operation, value in edits:
        if not _Operation.SET <= operation <= _Operation.SUBTRACT:
            raise _invalid_request(f"Unknown operations type {operation}")
        if value is None and operation != _Operation.DELETE:
            raise _invalid_request(f"Null value not supported for : {name[:300]}")


async def _alter(broker: Broker, resource: _Resource, validate_only: bool, replace: bool) -> None:
    if resource.type == ResourceType.TOPIC and not resource.name:
        raise _invalid_request("Default topic resources are not allowed.")
    check_resource(broker, resource.type, resource.name)
    match resource.type:
        case ResourceType.TOPIC:
            entity_type, name = TOPIC_CONFIGS, resource.name
            changes = _topic_changes(broker, resource, replace)
            inert = inert_topic_settings(changes)
        case ResourceType.BROKER:
            entity_type = BROKER_CONFIGS
            name = str(broker.node_id) if resource.name else DEFAULT_ENTITY
            changes = _broker_changes(broker, name, resource, replace)
            changes = await checked_for_tls(broker, name, changes, replace)
            inert = inert_broker_settings(changes)
        case ResourceType.GROUP:
            entity_type, name = GROUP_CONFIGS, group_config_name(resource.name)
            changes = _group_changes(broker, name, resource, replace)
            inert = inert_group_settings(changes)
        case ResourceType.CLIENT_METRICS:
            entity_type, name = CLIENT_METRICS_CONFIGS, escape_name(resource.name)
            changes, inert = _subscription_changes(name, resource), []
        case _:
            # The codes are those that Kafka has for an unknown logger.
            code = ErrorCode.INVALID_REQUEST if replace else ErrorCode.INVALID_CONFIG
            raise KafkaError(code, "ottla has no settings for resources of type BROKER_LOGGER.")
    if not validate_only:
        await broker.controller.alter_config(entity_type, name, changes, replace)
        if entity_type == BROKER_CONFIGS:
            await broker.certificates.refresh()
        if inert:
            logger.warning(
                "Stored for %s/%s, with no effect: %s", entity_type, name, ", ".join(inert)
            )


def _topic_changes(broker: Broker, resource: _Resource, replace: bool) -> dict[str, str | None]:
    stored = {} if replace else broker.metadata.config(TOPIC_CONFIGS, resource.name)
    changes = {
        edit.name: _new_value(edit, TopicSettings.declared.get(edit.name), stored)
        for edit in resource.edits
    }
    kept = {name: value for name, value in stored.items() if name not in changes}
    validate_topic_overrides(_without_deletions(changes), broker.settings.for_topic(kept))
    check_topic_exists(broker, resource.name)
    return changes


def _group_changes(
    broker: Broker, name: str, resource: _Resource, replace: bool
) -> dict[str, str | None]:
    if not is_group_config_name(name):
        raise _invalid_request("The group's id is too long for it to have settings.")
    stored = {} if replace else broker.metadata.config(GROUP_CONFIGS, name)
    changes = {
        edit.name: _new_value(edit, GroupSettings.declared.get(edit.name), stored)
        for edit in resource.edits
    }
    kept = {key: value for key, value in stored.items() if key in GroupSettings.declared}
    validate_group_overrides(_without_deletions({**kept, **changes}), broker.settings)
    return changes


def _subscription_changes(name: str, resource: _Resource) -> dict[str, str | None]:
    from ottla.broker.telemetry.subscriptions import Subscription

    if not is_group_config_name(name):
        raise _invalid_request("The subscription's name is too long.")
    if any(edit.operation > _Operation.DELETE for edit in resource.edits):
        message = "As in Kafka, a subscription's lists can only be set as a whole."
        raise KafkaError(ErrorCode.INVALID_CONFIG, message)
    changes = {edit.name: _new_value(edit, None, {}) for edit in resource.edits}
    Subscription(_without_deletions(changes))
    return changes


def _broker_changes(
    broker: Broker, name: str, resource: _Resource, replace: bool
) -> dict[str, str | None]:
    stored = {} if replace else broker.metadata.config(BROKER_CONFIGS, name)
    changes = {
        edit.name: _new_value(edit, broker_setting(edit.name), stored) for edit in resource.edits
    }
    validate_broker_overrides(_without_deletions(changes))
    if replace or not changes.keys().isdisjoint(CONNECTION_LIMITS):
        _refuse_lockout(broker, name, _without_deletions({**stored, **changes}))
    return changes


def _refuse_lockout(broker: Broker, name: str, config: Mapping[str, str]) -> None:
    """The other brokers' static settings are unknown here, and are taken to be like these."""
    metadata = broker.metadata
    if name == DEFAULT_ENTITY:
        layers = [(config, metadata.config(BROKER_CONFIGS, str(n))) for n in metadata.brokers]
    else:
        layers = [(metadata.config(BROKER_CONFIGS, DEFAULT_ENTITY), config)]
    if any(broker.settings.would_lock_out(*each) for each in layers):
        raise _invalid_request(
            "No client could connect after this change, not even to undo it. Keep max.connections "
            "above 0, and let an address that can reach the broker in by max.connections.per.ip "
            "or max.connections.per.ip.overrides."
        )


def _new_value(edit: _Edit, setting: Setting | None, stored: Mapping[str, str]) -> str | None:
    if edit.operation == _Operation.DELETE:
        return None
    if edit.operation == _Operation.SET:
        return edit.value
    if setting is None or setting.kind.type != ConfigType.LIST:
        raise KafkaError(
            ErrorCode.INVALID_CONFIG,
            f"Can't {_Operation(edit.operation).name} to key {edit.name[:300]} "
            "because its type is not LIST.",
        )
    # As in Kafka, an unset list starts from the built-in default, not from the broker's value.
    items = LIST.parse(stored[edit.name]) if edit.name in stored else setting.default or ()
    operands = dict.fromkeys(LIST.parse(edit.value or ""))
    if edit.operation == _Operation.APPEND:
        return ",".join(filter(None, dict.fromkeys(items) | operands))
    return ",".join(item for item in items if item and item not in operands)


def _without_deletions(changes: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in changes.items() if value is not None}


def _invalid_request(message: str) -> KafkaError:
    return KafkaError(ErrorCode.INVALID_REQUEST, message)
