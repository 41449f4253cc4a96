"""CreatePartitions adds partitions to topics."""

from ottla.protocol.schema import Request, Response, Struct, field


class CreatePartitionsTopicResult(Struct):
    name: str = field("string")
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+", default=None)


class CreatePartitionsResponse(Response, versions="0-3", flexible=2):
    throttle_time_ms: int = field("int32")
    results: list[CreatePartitionsTopicResult] = field([CreatePartitionsTopicResult])


class CreatePartitionsAssignment(Struct):
    broker_ids: list[int] = field(["int32"])


class CreatePartitionsTopic(Struct):
    name: str = field("string")
    count: int = field("int32")
    assignments: list[CreatePartitionsAssignment] | None = field(
        [CreatePartitionsAssignment], nullable="0+"
    )


class CreatePartitionsRequest(
    Request, api_key=37, versions="0-3", flexible=2, response=CreatePartitionsResponse
):
    topics: list[CreatePartitionsTopic] = field([CreatePartitionsTopic])
    timeout_ms: int = field("int32")
    validate_only: bool = field("bool")
