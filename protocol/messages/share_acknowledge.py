"""ShareAcknowledge tells a leader what became of the records that a worker holds."""

from enum import IntEnum

from ottla.protocol.schema import Request, Response, Struct, field


class AcknowledgeType(IntEnum):
    GAP = 0
    """The offset holds no record."""
    ACCEPT = 1
    RELEASE = 2
    REJECT = 3
    RENEW = 4


class LeaderIdAndEpoch(Struct):
    leader_id: int = field("int32")
    leader_epoch: int = field("int32")


class PartitionData(Struct):
    partition_index: int = field("int32")
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+", default=None)
    current_leader: LeaderIdAndEpoch = field(LeaderIdAndEpoch)


class ShareAcknowledgeTopicResponse(Struct):
    topic_id: bytes = field("uuid")
    partitions: list[PartitionData] = field([PartitionData])


class NodeEndpoint(Struct):
    node_id: int = field("int32")
    host: str = field("string")
    port: int = field("int32")
    rack: str | None = field("string", nullable="0+", default=None)


class ShareAcknowledgeResponse(Response, versions="1-2", flexible=0):
    throttle_time_ms: int = field("int32")
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+", default=None)
    acquisition_lock_timeout_ms: int = field("int32", "2+")
    responses: list[ShareAcknowledgeTopicResponse] = field([ShareAcknowledgeTopicResponse])
    node_endpoints: list[NodeEndpoint] = field([NodeEndpoint])


class AcknowledgementBatch(Struct):
    first_offset: int = field("int64")
    last_offset: int = field("int64")
    acknowledge_types: list[int] = field(["int8"])
    """One for all of these offsets, or one for each."""


class AcknowledgePartition(Struct):
    partition_index: int = field("int32")
    acknowledgement_batches: list[AcknowledgementBatch] = field([AcknowledgementBatch])


class AcknowledgeTopic(Struct):
    topic_id: bytes = field("uuid")
    partitions: list[AcknowledgePartition] = field([AcknowledgePartition])


class ShareAcknowledgeRequest(
    Request, api_key=79, versions="1-2", flexible=0, response=ShareAcknowledgeResponse
):
    group_id: str | None = field("string", nullable="0+", default=None)
    member_id: str | None = field("string", nullable="0+")
    share_session_epoch: int = field("int32")
    is_renew_ack: bool = field("bool", "2+")
    topics: list[AcknowledgeTopic] = field([AcknowledgeTopic])
