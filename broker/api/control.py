"""The private request by which other brokers reach the controller in this one.

Their commands are held to the rules of the public requests that they stand for, since what the
controller stores, every broker reads back at each start.
"""

from collections.abc import Mapping, Sequence

import trio

from ottla.broker.api.acls import check_acl, check_filter
from ottla.broker.api.alter_client_quotas import stored_quota
from ottla.broker.api.dispatch import RequestContext, handles
from ottla.broker.api.needs import CLUSTER, Operation, Whole
from ottla.broker.api.topic_rules import RESERVED_NAME, name_fault
from ottla.broker.cluster.controller_link import FEED_WAIT_S
from ottla.broker.core import Broker
from ottla.broker.settings import validate_broker_overrides, validate_topic_overrides
from ottla.broker.settings.validate import validate_group_values
from ottla.controller.active.feed import NotControllerError
from ottla.controller.model import commands, wire
from ottla.controller.model.commands import FollowFeed
from ottla.controller.model.group_configs import GROUP_CONFIGS
from ottla.controller.model.metadata import (
    BROKER_CONFIGS,
    CLIENT_METRICS_CONFIGS,
    INTERNAL_TOPICS,
    TOPIC_CONFIGS,
)
from ottla.controller.model.quota_entities import MAX_ESCAPED_NAME_LENGTH, USER_CONFIGS
from ottla.controller.model.wire import ControlRequest, ControlResponse
from ottla.controller.store.interface import InvalidPathError
from ottla.controller.store.validation import validate_path
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.schema import INT64_MAX, ZERO_ID
from ottla.protocol.security.scram import SCRAM_MECHANISMS, Credential
from ottla.protocol.wire import MAX_STRING_BYTES

_MAX_PRODUCER_ID_BLOCK = 1_000_000


@handles(ControlRequest, needs=[Whole(Operation.CLUSTER_ACTION, CLUSTER)], is_advertised=False)
async def control(
    broker: Broker, context: RequestContext, request: ControlRequest
) -> ControlResponse:
    if request.cluster_id != broker.cluster_id:
        return ControlResponse(error_code=ErrorCode.INCONSISTENT_CLUSTER_ID)
    message, controller = wire.from_request(request), broker.controller.link.local
    try:
        if controller is None:
            raise NotControllerError
        if not isinstance(message, FollowFeed):
            _check_command(message)
            return ControlResponse(payload=wire.dump(await controller.execute(message)))
        with trio.move_on_after(FEED_WAIT_S):
            return ControlResponse(payload=wire.dump(await controller.feed.after(message)))
        return ControlResponse(payload=wire.dump(()))
    except NotControllerError:
        return ControlResponse(error_code=ErrorCode.NOT_CONTROLLER)
    except KafkaError as error:
        return ControlResponse(error_code=error.code, error_message=error.message)


def _check_command(command: commands.Command) -> None:
    """What needs the cluster's state, such as whether a replica exists, is the controller's."""
    _check_values(command)
    match command:
        case commands.CreateTopics():
            _check_distinct([topic.name for topic in command.topics])
            _check_distinct([topic.topic_id for topic in command.topics])
            for topic in command.topics:
                _check_new_topic(topic)
        case commands.CreatePartitions():
            _check_distinct([growth.name for growth in command.topics])
            if any(growth.name in INTERNAL_TOPICS for growth in command.topics):
                raise _invalid("An internal topic cannot get more partitions.")
        case commands.AlterConfig():
            _check_config(command)
        case commands.CreateAcls():
            for acl in command.acls:
                check_acl(acl)
        case commands.DeleteAcls():
            for each in command.filters:
                check_filter(each)
        case commands.AllocateProducerIds():
            if not 0 < command.block_size <= _MAX_PRODUCER_ID_BLOCK:
                raise _invalid(f"A block has 1 to {_MAX_PRODUCER_ID_BLOCK} producer ids.")
        case commands.AlterIsr():
            if any(len(set(each.isr)) < len(each.isr) for each in command.proposals):
                raise _invalid("An ISR names a broker twice.")


def _check_values(value: object) -> None:
    """JSON can carry numbers and texts that Kafka's protocol cannot."""
    if isinstance(value, tuple | dict):
        for item in value.items() if isinstance(value, dict) else value:
            _check_values(item)
    elif isinstance(value, int) and abs(value) > INT64_MAX:
        raise _invalid("A number does not fit in 64 bits.")
    elif isinstance(value, str):
        encoded = value.encode(errors="ignore")
        if len(encoded) > MAX_STRING_BYTES or encoded.decode() != value:
            raise _invalid(f"A text is not UTF-8 of at most {MAX_STRING_BYTES} bytes.")


def _check_distinct(topics: Sequence[object]) -> None:
    if len(set(topics)) < len(topics):
        raise _invalid("A command names a topic twice.")


def _check_new_topic(command: commands.NewTopic) -> None:
    if name_fault(command.name) or command.name == RESERVED_NAME:
        raise KafkaError(ErrorCode.INVALID_TOPIC_EXCEPTION)
    if len(command.topic_id) != len(ZERO_ID) or command.topic_id == ZERO_ID:
        raise _invalid(f"A topic id has {len(ZERO_ID)} bytes, which are not all zero.")
    if command.assignment is None and command.partition_count < 1:
        raise KafkaError(ErrorCode.INVALID_PARTITIONS, "A topic needs a partition.")
    validate_topic_overrides(command.config)


def _check_config(command: commands.AlterConfig) -> None:
    try:
        validate_path(f"/{command.name}")
    except InvalidPathError:
        raise _invalid("No znode can have that name.") from None
    if len(command.name) > MAX_ESCAPED_NAME_LENGTH:
        raise _invalid(f"A name has at most {MAX_ESCAPED_NAME_LENGTH} characters.")
    values = {name: text for name, text in command.changes.items() if text is not None}
    if command.entity_type == TOPIC_CONFIGS:
        validate_topic_overrides(values)
    elif command.entity_type == BROKER_CONFIGS:
        validate_broker_overrides(values)
    elif command.entity_type == GROUP_CONFIGS:
        validate_group_values(values)
    elif command.entity_type == CLIENT_METRICS_CONFIGS:
        from ottla.broker.telemetry.subscriptions import Subscription

        Subscription(values)
    else:
        _check_quotas_and_keys(values, may_have_keys=command.entity_type == USER_CONFIGS)


def _check_quotas_and_keys(values: Mapping[str, str], may_have_keys: bool) -> None:
    for name, text in values.items():
        try:
            if may_have_keys and name in SCRAM_MECHANISMS:
                Credential.parse(text)
            else:
                stored_quota(name, float(text))
        except ValueError:
            raise _invalid(f"The value of {name[:300]} cannot be read.") from None


def _invalid(message: str) -> KafkaError:
    return KafkaError(ErrorCode.INVALID_REQUEST, message)
