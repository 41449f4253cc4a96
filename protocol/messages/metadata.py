"""Metadata finds brokers, topics and partition leaders."""

from ottla.protocol.schema import INT32_MIN, Request, Response, Struct, field


class MetadataResponseBroker(Struct):
    node_id: int = field("int32")
    host: str = field("string")
    port: int = field("int32")
    rack: str | None = field("string", "1+", nullable="1+", default=None)


class MetadataResponsePartition(Struct):
    error_code: int = field("int16")
    partition_index: int = field("int32")
    leader_id: int = field("int32")
    leader_epoch: int = field("int32", "7+", default=-1)
    replica_nodes: list[int] = field(["int32"])
    isr_nodes: list[int] = field(["int32"])
    offline_replicas: list[int] = field(["int32"], "5+")


class MetadataResponseTopic(Struct):
    error_code: int = field("int16")
    name: str | None = field("string", nullable="12+")
    topic_id: bytes = field("uuid", "10+")
    is_internal: bool = field("bool", "1+")
    partitions: list[MetadataResponsePartition] = field([MetadataResponsePartition])
    topic_authorized_operations: int = field("int32", "8+", default=INT32_MIN)


class MetadataResponse(Response, versions="0-13", flexible=9):
    throttle_time_ms: int = field("int32", "3+")
    brokers: list[MetadataResponseBroker] = field([MetadataResponseBroker])
    cluster_id: str | None = field("string", "2+", nullable="2+", default=None)
    controller_id: int = field("int32", "1+", default=-1)
    topics: list[MetadataResponseTopic] = field([MetadataResponseTopic])
    cluster_authorized_operations: int = field("int32", "8-10", default=INT32_MIN)
    error_code: int = field("int16", "13+")


class MetadataRequestTopic(Struct):
    topic_id: bytes = field("uuid", "10+")
    name: str | None = field("string", nullable="10+")


class MetadataRequest(Request, api_key=3, versions="0-13", flexible=9, response=MetadataResponse):
    topics: list[MetadataRequestTopic] | None = field([MetadataRequestTopic], nullable="1+")
    allow_auto_topic_creation: bool = field("bool", "4+", default=True)
    include_cluster_authorized_operations: bool = field("bool", "8-10")
    include_topic_authorized_operations: bool = field("bool", "8+")
