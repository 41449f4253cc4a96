"""ShareFetch acquires records for a share group's worker, and may acknowledge earlier ones."""

from ottla.protocol.messages.share_acknowledge import (
    AcknowledgementBatch,
    LeaderIdAndEpoch,
    NodeEndpoint,
)
from ottla.protocol.schema import INT32_MAX, Records, Request, Response, Struct, field

BATCH_OPTIMIZED, RECORD_LIMIT = 0, 1
"""The values of `share_acquire_mode`."""
OPENING_EPOCH, CLOSING_EPOCH = 0, -1
"""The values of `share_session_epoch` that begin and end a session."""


class AcquiredRecords(Struct):
    first_offset: int = field("int64")
    last_offset: int = field("int64")
    delivery_count: int = field("int16")


class PartitionData(Struct):
    partition_index: int = field("int32")
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+", default=None)
    acknowledge_error_code: int = field("int16")
    acknowledge_error_message: str | None = field("string", nullable="0+", default=None)
    current_leader: LeaderIdAndEpoch = field(LeaderIdAndEpoch)
    records: Records | None = field("records", nullable="0")
    acquired_records: list[AcquiredRecords] = field([AcquiredRecords])


class ShareFetchableTopicResponse(Struct):
    topic_id: bytes = field("uuid")
    partitions: list[PartitionData] = field([PartitionData])


class ShareFetchResponse(Response, versions="1-2", flexible=0):
    throttle_time_ms: int = field("int32")
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+", default=None)
    acquisition_lock_timeout_ms: int = field("int32")
    responses: list[ShareFetchableTopicResponse] = field([ShareFetchableTopicResponse])
    node_endpoints: list[NodeEndpoint] = field([NodeEndpoint])


class FetchPartition(Struct):
    partition_index: int = field("int32")
    acknowledgement_batches: list[AcknowledgementBatch] = field([AcknowledgementBatch])


class FetchTopic(Struct):
    topic_id: bytes = field("uuid")
    partitions: list[FetchPartition] = field([FetchPartition])


class ForgottenTopic(Struct):
    topic_id: bytes = field("uuid")
    partitions: list[int] = field(["int32"])


class ShareFetchRequest(
    Request, api_key=78, versions="1-2", flexible=0, response=ShareFetchResponse
):
    group_id: str | None = field("string", nullable="0+", default=None)
    member_id: str | None = field("string", nullable="0+")
    share_session_epoch: int = field("int32")
    max_wait_ms: int = field("int32")
    min_bytes: int = field("int32")
    max_bytes: int = field("int32", default=INT32_MAX)
    max_records: int = field("int32")
    batch_size: int = field("int32")
    share_acquire_mode: int = field("int8", "2+")
    is_renew_ack: bool = field("bool", "2+")
    topics: list[FetchTopic] = field([FetchTopic])
    """The partitions that join the session, and those with acknowledgements."""
    forgotten_topics_data: list[ForgottenTopic] = field([ForgottenTopic])
