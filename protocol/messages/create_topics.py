"""CreateTopics makes topics."""

from ottla.protocol.schema import Request, Response, Struct, field


class CreatableTopicConfigs(Struct):
    name: str = field("string")
    value: str | None = field("string", nullable="5+")
    read_only: bool = field("bool")
    config_source: int = field("int8", default=-1)
    is_sensitive: bool = field("bool")


class CreatableTopicResult(Struct):
    name: str = field("string")
    topic_id: bytes = field("uuid", "7+")
    error_code: int = field("int16")
    error_message: str | None = field("string", "1+", nullable="0+")
    topic_config_error_code: int = field("int16", "5+", tag=0)
    num_partitions: int = field("int32", "5+", default=-1)
    replication_factor: int = field("int16", "5+", default=-1)
    configs: list[CreatableTopicConfigs] | None = field(
        [CreatableTopicConfigs], "5+", nullable="5+"
    )


class CreateTopicsResponse(Response, versions="0-7", flexible=5):
    throttle_time_ms: int = field("int32", "2+")
    topics: list[CreatableTopicResult] = field([CreatableTopicResult])


class CreatableReplicaAssignment(Struct):
    partition_index: int = field("int32")
    broker_ids: list[int] = field(["int32"])


class CreatableTopicConfig(Struct):
    name: str = field("string")
    value: str | None = field("string", nullable="0+")


class CreatableTopic(Struct):
    name: str = field("string")
    num_partitions: int = field("int32")
    replication_factor: int = field("int16")
    assignments: list[CreatableReplicaAssignment] = field([CreatableReplicaAssignment])
    configs: list[CreatableTopicConfig] = field([CreatableTopicConfig])


class CreateTopicsRequest(
    Request, api_key=19, versions="0-7", flexible=5, response=CreateTopicsResponse
):
    topics: list[CreatableTopic] = field([CreatableTopic])
    timeout_ms: int = field("int32", default=60000)
    validate_only: bool = field("bool", "1+")
