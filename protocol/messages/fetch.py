"""Fetch reads record batches from partitions."""

from ottla.protocol.schema import INT32_MAX, INT64_MAX, Records, Request, Response, Struct, field


class EpochEndOffset(Struct):
    epoch: int = field("int32", default=-1)
    end_offset: int = field("int64", default=-1)


class LeaderIdAndEpoch(Struct):
    leader_id: int = field("int32", default=-1)
    leader_epoch: int = field("int32", default=-1)


class SnapshotId(Struct):
    end_offset: int = field("int64", default=-1)
    epoch: int = field("int32", default=-1)


class AbortedTransaction(Struct):
    producer_id: int = field("int64")
    first_offset: int = field("int64")


class PartitionData(Struct):
    partition_index: int = field("int32")
    error_code: int = field("int16")
    high_watermark: int = field("int64")
    last_stable_offset: int = field("int64", "4+", default=-1)
    log_start_offset: int = field("int64", "5+", default=-1)
    diverging_epoch: EpochEndOffset = field(EpochEndOffset, "12+", tag=0)
    current_leader: LeaderIdAndEpoch = field(LeaderIdAndEpoch, "12+", tag=1)
    snapshot_id: SnapshotId = field(SnapshotId, "12+", tag=2)
    aborted_transactions: list[AbortedTransaction] | None = field(
        [AbortedTransaction], "4+", nullable="4+"
    )
    preferred_read_replica: int = field("int32", "11+", default=-1)
    records: Records | None = field("records", nullable="0+")


class FetchableTopicResponse(Struct):
    topic: str = field("string", "0-12")
    topic_id: bytes = field("uuid", "13+")
    partitions: list[PartitionData] = field([PartitionData])


class NodeEndpoint(Struct):
    node_id: int = field("int32")
    host: str = field("string")
    port: int = field("int32")
    rack: str | None = field("string", nullable="16+", default=None)


class FetchResponse(Response, versions="0-18", flexible=12):
    throttle_time_ms: int = field("int32", "1+")
    error_code: int = field("int16", "7+")
    session_id: int = field("int32", "7+")
    responses: list[FetchableTopicResponse] = field([FetchableTopicResponse])
    node_endpoints: list[NodeEndpoint] = field([NodeEndpoint], "16+", tag=0)


class ReplicaState(Struct):
    replica_id: int = field("int32", default=-1)
    replica_epoch: int = field("int64", default=-1)


class FetchPartition(Struct):
    partition: int = field("int32")
    current_leader_epoch: int = field("int32", "9+", default=-1)
    fetch_offset: int = field("int64")
    last_fetched_epoch: int = field("int32", "12+", default=-1)
    log_start_offset: int = field("int64", "5+", default=-1)
    partition_max_bytes: int = field("int32")
    replica_directory_id: bytes = field("uuid", "17+", tag=0)
    high_watermark: int = field("int64", "18+", tag=1, default=INT64_MAX)


class FetchTopic(Struct):
    topic: str = field("string", "0-12")
    topic_id: bytes = field("uuid", "13+")
    partitions: list[FetchPartition] = field([FetchPartition])


class ForgottenTopic(Struct):
    topic: str = field("string", "7-12")
    topic_id: bytes = field("uuid", "13+")
    partitions: list[int] = field(["int32"])


class FetchRequest(Request, api_key=1, versions="0-18", flexible=12, response=FetchResponse):
    cluster_id: str | None = field("string", "12+", nullable="12+", tag=0, default=None)
    replica_id: int = field("int32", "0-14", default=-1)
    replica_state: ReplicaState = field(ReplicaState, "15+", tag=1)
    max_wait_ms: int = field("int32")
    min_bytes: int = field("int32")
    max_bytes: int = field("int32", "3+", default=INT32_MAX)
    isolation_level: int = field("int8", "4+")
    session_id: int = field("int32", "7+")
    session_epoch: int = field("int32", "7+", default=-1)
    topics: list[FetchTopic] = field([FetchTopic])
    forgotten_topics_data: list[ForgottenTopic] = field([ForgottenTopic], "7+")
    rack_id: str = field("string", "11+")
