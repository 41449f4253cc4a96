"""ListPartitionReassignments shows the moves of replicas that are under way."""

from ottla.protocol.schema import Request, Response, Struct, field


class OngoingPartitionReassignment(Struct):
    partition_index: int = field("int32")
    replicas: list[int] = field(["int32"])
    adding_replicas: list[int] = field(["int32"])
    removing_replicas: list[int] = field(["int32"])


class OngoingTopicReassignment(Struct):
    name: str = field("string")
    partitions: list[OngoingPartitionReassignment] = field([OngoingPartitionReassignment])


class ListPartitionReassignmentsResponse(Response, versions="0", flexible=0):
    throttle_time_ms: int = field("int32")
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+")
    topics: list[OngoingTopicReassignment] = field([OngoingTopicReassignment])


class ListPartitionReassignmentsTopics(Struct):
    name: str = field("string")
    partition_indexes: list[int] = field(["int32"])


class ListPartitionReassignmentsRequest(
    Request, api_key=46, versions="0", flexible=0, response=ListPartitionReassignmentsResponse
):
    timeout_ms: int = field("int32", default=60000)
    topics: list[ListPartitionReassignmentsTopics] | None = field(
        [ListPartitionReassignmentsTopics], nullable="0+", default=None
    )
