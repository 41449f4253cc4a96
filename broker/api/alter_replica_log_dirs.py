"""AlterReplicaLogDirs. A broker has one folder, so a replica is where it can be already."""

from collections.abc import Callable

from ottla.broker.api.dispatch import RequestContext, handles
from ottla.broker.api.needs import CLUSTER, Operation, Whole
from ottla.broker.core import Broker
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.alter_replica_log_dirs import (
    AlterReplicaLogDirPartitionResult,
    AlterReplicaLogDirsRequest,
    AlterReplicaLogDirsResponse,
    AlterReplicaLogDirTopicResult,
)


def _answer(
    request: AlterReplicaLogDirsRequest, error_of: Callable[[str, str, int], ErrorCode]
) -> AlterReplicaLogDirsResponse:
    """A partition that is named twice gets one answer, for its last folder."""
    by_topic: dict[str, dict[int, AlterReplicaLogDirPartitionResult]] = {}
    for folder in request.dirs:
        for topic in folder.topics:
            for index in topic.partitions:
                by_topic.setdefault(topic.name, {})[index] = AlterReplicaLogDirPartitionResult(
                    partition_index=index, error_code=error_of(folder.path, topic.name, index)
                )
    results = [
        AlterReplicaLogDirTopicResult(topic_name=name, partitions=list(answers.values()))
        for name, answers in by_topic.items()
    ]
    return AlterReplicaLogDirsResponse(results=results)


def _refuse(request: AlterReplicaLogDirsRequest) -> AlterReplicaLogDirsResponse:
    return _answer(request, lambda *_: ErrorCode.CLUSTER_AUTHORIZATION_FAILED)


@handles(AlterReplicaLogDirsRequest, needs=[Whole(Operation.ALTER, CLUSTER, refuse=_refuse)])
def alter_replica_log_dirs(
    broker: Broker, context: RequestContext, request: AlterReplicaLogDirsRequest
) -> AlterReplicaLogDirsResponse:
    def error_of(path: str, topic: str, index: int) -> ErrorCode:
        if path != str(broker.logs.path):
            return ErrorCode.LOG_DIR_NOT_FOUND
        if (topic, index) in broker.replicas.partitions:
            return ErrorCode.NONE
        if broker.metadata.partition(topic, index) is None:
            return ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
        # Kafka's reassignment tool then asks again, until the replica has arrived.
        return ErrorCode.REPLICA_NOT_AVAILABLE

    return _answer(request, error_of)
