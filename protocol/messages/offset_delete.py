"""OffsetDelete forgets some of a group's stored positions."""

from ottla.protocol.schema import Request, Response, Struct, field


class OffsetDeleteResponsePartition(Struct):
    partition_index: int = field("int32")
    error_code: int = field("int16")


class OffsetDeleteResponseTopic(Struct):
    name: str = field("string")
    partitions: list[OffsetDeleteResponsePartition] = field([OffsetDeleteResponsePartition])


class OffsetDeleteResponse(Response, versions="0"):
    error_code: int = field("int16")
    throttle_time_ms: int = field("int32")
    topics: list[OffsetDeleteResponseTopic] = field([OffsetDeleteResponseTopic])


class OffsetDeleteRequestPartition(Struct):
    partition_index: int = field("int32")


class OffsetDeleteRequestTopic(Struct):
    name: str = field("string")
    partitions: list[OffsetDeleteRequestPartition] = field([OffsetDeleteRequestPartition])


class OffsetDeleteRequest(Request, api_key=47, versions="0", response=OffsetDeleteResponse):
    group_id: str = field("string")
    topics: list[OffsetDeleteRequestTopic] = field([OffsetDeleteRequestTopic])
