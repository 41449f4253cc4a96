"""Metadata: the brokers, and who leads each partition. Asking for a topic may create it."""

import functools
import logging

import trio

from ottla.broker.api.cluster_view import ClusterView
from ottla.broker.api.dispatch import RequestContext, handles
from ottla.broker.api.needs import CLUSTER, TOPIC, InHandler, Operation
from ottla.broker.api.topic_rules import (
    RESERVED_NAME,
    check_new_partitions,
    missing_topic_error,
    name_fault,
)
from ottla.broker.core import Broker
from ottla.broker.security.access import UNRESTRICTED, Access
from ottla.controller.model.commands import CreateTopics, NewTopic
from ottla.controller.model.metadata import (
    INTERNAL_TOPICS,
    NO_LEADER,
    PartitionState,
    Topic,
)
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.metadata import (
    MetadataRequest,
    MetadataRequestTopic,
    MetadataResponse,
    MetadataResponseBroker,
    MetadataResponsePartition,
    MetadataResponseTopic,
)
from ottla.protocol.schema import ZERO_ID

logger = logging.getLogger(__name__)

# A client needs its metadata most when the controller is away, so creation must not hold it up.
AUTO_CREATION_TIMEOUT_S = 2
_FIRST_VERSION_WITH_LISTENER_ERROR = 6
_FIRST_VERSION_WITH_LOOKUP_BY_ID = 12


@handles(
    MetadataRequest,
    needs=[InHandler(Operation.DESCRIBE, TOPIC), InHandler(Operation.CREATE, TOPIC)],
)
async def metadata(
    broker: Broker, context: RequestContext, request: MetadataRequest
) -> MetadataResponse:
    # Version 0 has no null list.
    asked = request.topics if request.topics or context.version > 0 else None
    if asked and (error := _request_error(asked, context.version)):
        return _refusal(asked, error)

    access = context.access
    creates = request.allow_auto_topic_creation and broker.settings.auto_create_topics_enable
    found, missing = _look_up(broker, asked)
    refused: list[MetadataResponseTopic] = []
    if access is not UNRESTRICTED:
        found, missing, refused = _sift(access, asked, found, missing, creates)
    view = ClusterView(broker, context.listener_name)
    topics = [_describe_topic(topic, view, context.version) for topic in found] + missing
    response = MetadataResponse(
        brokers=[
            MetadataResponseBroker(node_id=info.node_id, host=host, port=port, rack=info.rack)
            for info in view.brokers.values()
            for host, port in [info.endpoints[context.listener_name]]
        ],
        cluster_id=broker.cluster_id,
        controller_id=view.admin_broker_id(broker.node_id),
        topics=topics + refused,
    )
    if request.include_cluster_authorized_operations:
        response.cluster_authorized_operations = access.operations(CLUSTER)
    if request.include_topic_authorized_operations:
        for topic in topics:
            if topic.name is not None:
                topic.topic_authorized_operations = access.operations(TOPIC, topic.name)

    # As in Kafka, this reply still calls the new topics unknown, and the client asks again.
    if missing and creates:
        await _auto_create(broker, [topic.name for topic in missing if topic.name])
    return response


def _request_error(asked: list[MetadataRequestTopic], version: int) -> ErrorCode:
    has_ids = any(topic.topic_id != ZERO_ID for topic in asked)
    lacks_names = any(topic.name is None for topic in asked)
    if version < _FIRST_VERSION_WITH_LOOKUP_BY_ID and (has_ids or lacks_names):
        return ErrorCode.INVALID_REQUEST
    return ErrorCode.UNKNOWN_SERVER_ERROR if lacks_names and not has_ids else ErrorCode.NONE


def _refusal(asked: list[MetadataRequestTopic], error: ErrorCode) -> MetadataResponse:
    topics = [
        MetadataResponseTopic(error_code=error, name=topic.name or "", topic_id=topic.topic_id)
        for topic in asked
    ]
    return MetadataResponse(topics=topics, error_code=error)


def _look_up(
    broker: Broker, asked: list[MetadataRequestTopic] | None
) -> tuple[list[Topic], list[MetadataResponseTopic]]:
    """Returns the topics that exist, and the answers for those that do not."""
    by_name, by_id = broker.metadata.topics, broker.metadata.topics_by_id
    if asked is None:
        return list(by_name.values()), []
    if ids := dict.fromkeys(topic.topic_id for topic in asked if topic.topic_id != ZERO_ID):
        return [by_id[id_] for id_ in ids if id_ in by_id], [
            MetadataResponseTopic(error_code=ErrorCode.UNKNOWN_TOPIC_ID, name=None, topic_id=id_)
            for id_ in ids
            if id_ not in by_id
        ]
    names = dict.fromkeys(topic.name or "" for topic in asked)
    return [by_name[name] for name in names if name in by_name], [
        MetadataResponseTopic(
            error_code=missing_topic_error(name), name=name, is_internal=name in INTERNAL_TOPICS
        )
        for name in names
        if name not in by_name
    ]


def _sift(
    access: Access,
    asked: list[MetadataRequestTopic] | None,
    found: list[Topic],
    missing: list[MetadataResponseTopic],
    creates: bool,
) -> tuple[list[Topic], list[MetadataResponseTopic], list[MetadataResponseTopic]]:
    """Also returns the refusals, which do not tell whether a topic exists, or an id's name."""
    if asked is None:
        return [t for t in found if access.allows(Operation.DESCRIBE, TOPIC, t.name)], [], []
    is_by_id = any(topic.topic_id != ZERO_ID for topic in asked)
    needs_create = creates and not access.allows(Operation.CREATE, CLUSTER)
    code = ErrorCode.TOPIC_AUTHORIZATION_FAILED
    shown, absent, refused = [], [], []
    for topic in found:
        if access.grants(Operation.DESCRIBE, TOPIC, topic.name):
            shown.append(topic)
        elif is_by_id:
            refused.append(
                MetadataResponseTopic(error_code=code, name=None, topic_id=topic.topic_id)
            )
        else:
            refused.append(MetadataResponseTopic(error_code=code, name=topic.name))
    for answer in missing:
        if (name := answer.name) is None or (
            access.grants(Operation.DESCRIBE, TOPIC, name)
            and (not needs_create or access.grants(Operation.CREATE, TOPIC, name))
        ):
            absent.append(answer)
        else:
            refused.append(MetadataResponseTopic(error_code=code, name=name))
    if not is_by_id:  # Or their order would tell.
        refused.sort(key=lambda answer: answer.name or "")
    return shown, absent, refused


def _describe_topic(topic: Topic, view: ClusterView, version: int) -> MetadataResponseTopic:
    return MetadataResponseTopic(
        name=topic.name,
        topic_id=topic.topic_id,
        is_internal=topic.is_internal,
        partitions=[
            _describe_partition(index, state, view, version)
            for index, state in enumerate(topic.partitions)
        ],
    )


def _describe_partition(
    index: int, state: PartitionState, view: ClusterView, version: int
) -> MetadataResponsePartition:
    answer = MetadataResponsePartition(
        partition_index=index,
        leader_id=view.leader_id(state),
        leader_epoch=state.leader_epoch,
        replica_nodes=list(state.replicas),
        isr_nodes=list(state.isr),
        offline_replicas=view.offline(state.replicas),
    )
    # A version 0 client expects to find every replica in the list of brokers.
    if version == 0 and answer.offline_replicas:
        answer.replica_nodes, answer.isr_nodes = view.online(state.replicas), view.online(state.isr)
        answer.error_code = ErrorCode.REPLICA_NOT_AVAILABLE
    if answer.leader_id == NO_LEADER:
        answer.error_code = ErrorCode.LEADER_NOT_AVAILABLE
        if version >= _FIRST_VERSION_WITH_LISTENER_ERROR and view.leader_lacks_listener(state):
            answer.error_code = ErrorCode.LISTENER_NOT_FOUND
    return answer


async def _auto_create(broker: Broker, names: list[str]) -> None:
    """Failures are only logged, since the reply has no room for them."""
    names = [name for name in names if not name_fault(name) and name != RESERVED_NAME]
    try:
        check_new_partitions(len(names) * broker.settings.num_partitions)
    except KafkaError as error:
        _warn_once(f"Did not create {len(names)} topics on first use. {error}")
        return
    settings, new_id = broker.settings, broker.controller.new_topic_id
    counts = settings.num_partitions, settings.default_replication_factor
    may_be_fewer = settings.default_replicas_may_be_fewer
    own = [name for name in dict.fromkeys(names) if name not in INTERNAL_TOPICS]
    topics = tuple(NewTopic(name, new_id(), *counts, None, {}, may_be_fewer) for name in own)
    errors: dict[str, KafkaError] = {}
    with trio.move_on_after(AUTO_CREATION_TIMEOUT_S):
        errors = (await broker.controller.change_topics(CreateTopics(topics), 0)).topic_errors
        for name in sorted(INTERNAL_TOPICS.intersection(names)):
            try:
                await broker.internal_topics.ensure(name)
            except KafkaError as error:
                errors[name] = error
    for name, refusal in errors.items():
        if refusal.code != ErrorCode.TOPIC_ALREADY_EXISTS:
            _warn_once(f"Did not create topic {name} on first use. {refusal}")


# A client that waits for a topic asks for it several times a second.
@functools.lru_cache(maxsize=1024)
def _warn_once(message: str) -> None:
    logger.warning("%s", message)
