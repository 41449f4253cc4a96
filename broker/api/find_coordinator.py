"""FindCoordinator: the leader of the partition that holds a key, such as a group's id."""

import contextlib
import re

from ottla.broker.api.dispatch import RequestContext, handles
from ottla.broker.api.needs import CLUSTER, GROUP, TRANSACTIONAL_ID, InHandler, Operation
from ottla.broker.core import Broker
from ottla.broker.security.access import REFUSALS
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.find_coordinator import (
    Coordinator,
    FindCoordinatorRequest,
    FindCoordinatorResponse,
)

_GROUP, _TRANSACTION, _SHARE = 0, 1, 2
_FIRST_BATCHED_VERSION = 4
_FIRST_VERSION_WITH_SHARES = 6
_SHARE_KEY = r"(?s)(.+):[A-Za-z0-9_-]{22}:[-+]?[0-9]{1,10}"


@handles(
    FindCoordinatorRequest,
    needs=[
        InHandler(Operation.DESCRIBE, GROUP),
        InHandler(Operation.DESCRIBE, TRANSACTIONAL_ID),
        InHandler(Operation.CLUSTER_ACTION, CLUSTER),
    ],
)
async def find_coordinator(
    broker: Broker, context: RequestContext, request: FindCoordinatorRequest
) -> FindCoordinatorResponse:
    is_batched = context.version >= _FIRST_BATCHED_VERSION
    keys = request.coordinator_keys if is_batched else [request.key]
    if request.key_type in (_GROUP, _TRANSACTION):
        kind = GROUP if request.key_type == _GROUP else TRANSACTIONAL_ID
        coordinator = broker.groups if request.key_type == _GROUP else broker.transactions
        refused = {key for key in keys if not context.access.grants(Operation.DESCRIBE, kind, key)}
        if not refused.issuperset(keys):
            with contextlib.suppress(KafkaError):
                await coordinator.ensure_topic()
        found = [
            _failure(key, REFUSALS[kind], "No ACL allows that.")
            if key in refused
            else _coordinator(broker, context, key, coordinator.leader_of(key))
            for key in keys
        ]
    elif request.key_type == _SHARE:
        found = await _share_coordinators(broker, context, keys)
    else:
        message = f"There is no key type {request.key_type}."
        found = [_failure(key, ErrorCode.INVALID_REQUEST, message) for key in keys]
    if is_batched:
        return FindCoordinatorResponse(coordinators=found)
    return FindCoordinatorResponse(
        error_code=found[0].error_code,
        error_message=found[0].error_message,
        node_id=found[0].node_id,
        host=found[0].host,
        port=found[0].port,
    )


async def _share_coordinators(
    broker: Broker, context: RequestContext, keys: list[str]
) -> list[Coordinator]:
    """Kafka's brokers ask this, and no client does. The group alone decides the answer."""
    if context.version < _FIRST_VERSION_WITH_SHARES:
        message = f"That key type needs version {_FIRST_VERSION_WITH_SHARES}."
        return [_failure(key, ErrorCode.INVALID_REQUEST, message) for key in keys]
    if not context.access.grants(Operation.CLUSTER_ACTION, CLUSTER):
        return [_failure(key, REFUSALS[CLUSTER], "No ACL allows that.") for key in keys]
    matches = [re.fullmatch(_SHARE_KEY, key) for key in keys]
    coordinator = broker.coordinators.share_states.coordinator
    if any(matches):
        with contextlib.suppress(KafkaError):
            await coordinator.ensure_topic()
    return [
        _coordinator(broker, context, key, coordinator.leader_of(match[1]))
        if match
        else _failure(key, ErrorCode.INVALID_REQUEST, "The key is not GROUP:TOPIC_ID:PARTITION.")
        for key, match in zip(keys, matches, strict=True)
    ]


def _coordinator(broker: Broker, context: RequestContext, key: str, leader: int) -> Coordinator:
    info = broker.metadata.brokers.get(leader)
    if info is not None and (endpoint := info.endpoints.get(context.listener_name)):
        return Coordinator(key=key, node_id=leader, host=endpoint.host, port=endpoint.port)
    return _failure(key, ErrorCode.COORDINATOR_NOT_AVAILABLE, "The coordinator is not available.")


def _failure(key: str, error: ErrorCode, message: str) -> Coordinator:
    return Coordinator(key=key, node_id=-1, port=-1, error_code=error, error_message=message)
