"""ElectLeaders asks for preferred or unclean leader elections."""

from ottla.protocol.schema import Request, Response, Struct, field


class PartitionResult(Struct):
    partition_id: int = field("int32")
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+")


class ReplicaElectionResult(Struct):
    topic: str = field("string")
    partition_result: list[PartitionResult] = field([PartitionResult])


class ElectLeadersResponse(Response, versions="0-2", flexible=2):
    throttle_time_ms: int = field("int32")
    error_code: int = field("int16", "1+")
    replica_election_results: list[ReplicaElectionResult] = field([ReplicaElectionResult])


class TopicPartitions(Struct):
    topic: str = field("string")
    partitions: list[int] = field(["int32"])


class ElectLeadersRequest(
    Request, api_key=43, versions="0-2", flexible=2, response=ElectLeadersResponse
):
    election_type: int = field("int8", "1+")
    topic_partitions: list[TopicPartitions] | None = field([TopicPartitions], nullable="0+")
    timeout_ms: int = field("int32", default=60000)
