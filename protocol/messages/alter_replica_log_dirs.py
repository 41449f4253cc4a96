"""AlterReplicaLogDirs asks a broker to keep replicas in certain folders."""

from ottla.protocol.schema import Request, Response, Struct, field


class AlterReplicaLogDirPartitionResult(Struct):
    partition_index: int = field("int32")
    error_code: int = field("int16")


class AlterReplicaLogDirTopicResult(Struct):
    topic_name: str = field("string")
    partitions: list[AlterReplicaLogDirPartitionResult] = field([AlterReplicaLogDirPartitionResult])


class AlterReplicaLogDirsResponse(Response, versions="0-2", flexible=2):
    throttle_time_ms: int = field("int32")
    results: list[AlterReplicaLogDirTopicResult] = field([AlterReplicaLogDirTopicResult])


class AlterReplicaLogDirTopic(Struct):
    name: str = field("string")
    partitions: list[int] = field(["int32"])


class AlterReplicaLogDir(Struct):
    path: str = field("string")
    topics: list[AlterReplicaLogDirTopic] = field([AlterReplicaLogDirTopic])


class AlterReplicaLogDirsRequest(
    Request, api_key=34, versions="0-2", flexible=2, response=AlterReplicaLogDirsResponse
):
    dirs: list[AlterReplicaLogDir] = field([AlterReplicaLogDir])
