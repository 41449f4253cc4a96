"""OffsetFetch reads a group's stored positions."""

from ottla.protocol.schema import Request, Response, Struct, field


class OffsetFetchResponsePartition(Struct):
    partition_index: int = field("int32")
    committed_offset: int = field("int64")
    committed_leader_epoch: int = field("int32", "5-7", default=-1)
    metadata: str | None = field("string", nullable="0-7")
    error_code: int = field("int16")


class OffsetFetchResponseTopic(Struct):
    name: str = field("string")
    partitions: list[OffsetFetchResponsePartition] = field([OffsetFetchResponsePartition])


class OffsetFetchResponsePartitions(Struct):
    partition_index: int = field("int32")
    committed_offset: int = field("int64")
    committed_leader_epoch: int = field("int32", default=-1)
    metadata: str | None = field("string", nullable="8+")
    error_code: int = field("int16")


class OffsetFetchResponseTopics(Struct):
    name: str = field("string", "8-9")
    topic_id: bytes = field("uuid", "10+")
    partitions: list[OffsetFetchResponsePartitions] = field([OffsetFetchResponsePartitions])


class OffsetFetchResponseGroup(Struct):
    group_id: str = field("string")
    topics: list[OffsetFetchResponseTopics] = field([OffsetFetchResponseTopics])
    error_code: int = field("int16")


class OffsetFetchResponse(Response, versions="0-10", flexible=6):
    throttle_time_ms: int = field("int32", "3+")
    topics: list[OffsetFetchResponseTopic] = field([OffsetFetchResponseTopic], "0-7")
    error_code: int = field("int16", "2-7")
    groups: list[OffsetFetchResponseGroup] = field([OffsetFetchResponseGroup], "8+")


class OffsetFetchRequestTopic(Struct):
    name: str = field("string")
    partition_indexes: list[int] = field(["int32"])


class OffsetFetchRequestTopics(Struct):
    name: str = field("string", "8-9")
    topic_id: bytes = field("uuid", "10+")
    partition_indexes: list[int] = field(["int32"])


class OffsetFetchRequestGroup(Struct):
    group_id: str = field("string")
    member_id: str | None = field("string", "9+", nullable="9+", default=None)
    member_epoch: int = field("int32", "9+", default=-1)
    topics: list[OffsetFetchRequestTopics] | None = field([OffsetFetchRequestTopics], nullable="8+")


class OffsetFetchRequest(
    Request, api_key=9, versions="0-10", flexible=6, response=OffsetFetchResponse
):
    group_id: str = field("string", "0-7")
    topics: list[OffsetFetchRequestTopic] | None = field(
        [OffsetFetchRequestTopic], "0-7", nullable="2-7"
    )
    groups: list[OffsetFetchRequestGroup] = field([OffsetFetchRequestGroup], "8+")
    require_stable: bool = field("bool", "7+")
