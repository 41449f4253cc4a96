"""CreateTopics. What needs the cluster's state, such as placement, is left to the controller."""

import logging
from collections import Counter
from functools import cache, partial
from typing import NamedTuple

from ottla.broker.api.dispatch import RequestContext, handles
from ottla.broker.api.needs import TOPIC, Each, InHandler, Operation
from ottla.broker.api.topic_rules import (
    RESERVED_NAME,
    check_new_partitions,
    name_fault,
)
from ottla.broker.core import Broker
from ottla.broker.settings import (
    BrokerSettings,
    describe_topic,
    inert_topic_settings,
    validate_topic_overrides,
)
from ottla.controller.model.commands import Assignment, CreateTopics, NewTopic
from ottla.controller.model.metadata import INTERNAL_TOPICS
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.create_topics import (
    CreatableTopic,
    CreatableTopicConfigs,
    CreatableTopicResult,
    CreateTopicsRequest,
    CreateTopicsResponse,
)

logger = logging.getLogger(__name__)

_UNSET = -1


class _Layout(NamedTuple):
    partition_count: int
    replication_factor: int
    assignment: Assignment | None = None


@handles(
    CreateTopicsRequest,
    needs=[
        Each(Operation.CREATE, TOPIC, "topics", or_on_cluster=Operation.CREATE),
        InHandler(Operation.DESCRIBE_CONFIGS, TOPIC),
    ],
)
async def create_topics(
    broker: Broker, context: RequestContext, request: CreateTopicsRequest
) -> CreateTopicsResponse:
    mentions = Counter(topic.name for topic in request.topics)
    wanted = [topic for topic in request.topics if mentions[topic.name] == 1]
    try:
        check_new_partitions(sum(max(_partition_count(t, broker.settings), 0) for t in wanted))
    except KafkaError as error:
        return CreateTopicsResponse(topics=[_failure(name, error) for name in mentions])

    errors: dict[str, KafkaError] = {}
    new: dict[str, NewTopic] = {}
    for topic in wanted:
        try:
            new[topic.name] = _new_topic(broker, topic)
        except KafkaError as error:
            # Clients that create a topic "if it is not there" look for this error before any other.
            message = f"Topic '{topic.name}' already exists."
            exists = topic.name in broker.metadata.topics
            errors[topic.name] = (
                KafkaError(ErrorCode.TOPIC_ALREADY_EXISTS, message) if exists else error
            )
    command = CreateTopics(tuple(new.values()), request.validate_only)
    outcome = await broker.controller.change_topics(command, request.timeout_ms)
    errors |= outcome.topic_errors

    results, factors = [], outcome.replication_factors or {}
    configs_of = cache(partial(_effective_configs, broker.settings))
    for name in (topic.name for topic in wanted):
        if name in errors:
            results.append(_failure(name, errors[name]))
            continue
        created, result = new[name], CreatableTopicResult(name=name, error_message=None)
        result.topic_id = created.topic_id
        inert = ", ".join(inert_topic_settings(created.config))
        if inert and not request.validate_only:
            logger.warning("Topic %s has settings without effect in ottla: %s", name, inert)
        if context.access.allows(Operation.DESCRIBE_CONFIGS, TOPIC, name):
            result.num_partitions, result.replication_factor = (
                created.partition_count,
                factors[name],
            )
            result.configs = configs_of(frozenset(created.config.items()))
        else:
            result.topic_config_error_code = ErrorCode.TOPIC_AUTHORIZATION_FAILED
        results.append(result)
    duplicate = KafkaError(ErrorCode.INVALID_REQUEST, "Duplicate topic name.")
    results += [_failure(name, duplicate) for name, count in mentions.items() if count > 1]
    return CreateTopicsResponse(topics=results)


def _new_topic(broker: Broker, topic: CreatableTopic) -> NewTopic:
    settings = broker.settings
    _check_name(topic.name)
    overrides = {entry.name: entry.value for entry in topic.configs}
    config = validate_topic_overrides(overrides, settings.for_topic({}))
    layout = _manual_layout(topic) if topic.assignments else _counted_layout(topic, settings)
    may_be_fewer = topic.replication_factor == _UNSET and settings.default_replicas_may_be_fewer
    return NewTopic(topic.name, broker.controller.new_topic_id(), *layout, config, may_be_fewer)


def _check_name(name: str) -> None:
    if fault := name_fault(name):
        raise KafkaError(ErrorCode.INVALID_TOPIC_EXCEPTION, f"Topic name is invalid: {fault}")
    if name == RESERVED_NAME or name in INTERNAL_TOPICS:
        raise KafkaError(
            ErrorCode.INVALID_REQUEST,
            f"Creation of internal topic {name} is prohibited. "
            "The broker creates the internal topics that it needs.",
        )


def _partition_count(topic: CreatableTopic, settings: BrokerSettings) -> int:
    if topic.assignments:
        return len(topic.assignments)
    return settings.num_partitions if topic.num_partitions == _UNSET else topic.num_partitions


def _counted_layout(topic: CreatableTopic, settings: BrokerSettings) -> _Layout:
    partition_count, replicas = _partition_count(topic, settings), topic.replication_factor
    if replicas == _UNSET:
        replicas = settings.default_replication_factor
    if replicas < 1:
        raise KafkaError(
            ErrorCode.INVALID_REPLICATION_FACTOR,
            f"The replication factor is {replicas}. Give 1 or more, or -1 for the default.",
        )
    if partition_count < 1:
        raise KafkaError(
            ErrorCode.INVALID_PARTITIONS,
            f"The partition count is {partition_count}. Give 1 or more, or -1 for the default.",
        )
    return _Layout(partition_count, replicas)


def _manual_layout(topic: CreatableTopic) -> _Layout:
    if topic.num_partitions != _UNSET or topic.replication_factor != _UNSET:
        raise KafkaError(
            ErrorCode.INVALID_REQUEST,
            "With a manual assignment, set the number of partitions and the replication factor "
            "to -1.",
        )
    ordered = sorted(topic.assignments, key=lambda entry: entry.partition_index)
    if [entry.partition_index for entry in ordered] != list(range(len(ordered))):
        raise KafkaError(
            ErrorCode.INVALID_REPLICA_ASSIGNMENT,
            "A manual assignment must list each partition once, counting from 0 without gaps.",
        )
    assignment = tuple(tuple(entry.broker_ids) for entry in ordered)
    return _Layout(len(assignment), len(assignment[0]), assignment)


def _effective_configs(
    settings: BrokerSettings, config: frozenset[tuple[str, str]]
) -> list[CreatableTopicConfigs]:
    return [
        CreatableTopicConfigs(
            name=entry.name,
            value=entry.value,
            read_only=entry.read_only,
            config_source=entry.source,
            is_sensitive=entry.is_sensitive,
        )
        for entry in describe_topic(settings, dict(config))
    ]


def _failure(name: str, error: KafkaError) -> CreatableTopicResult:
    return CreatableTopicResult(name=name, error_code=error.code, error_message=error.message)
