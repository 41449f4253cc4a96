"""ConsumerGroupDescribe shows groups of the `consumer` protocol, with their epochs and targets."""

from ottla.protocol.schema import INT32_MIN, Request, Response, Struct, field


class TopicPartitions(Struct):
    topic_id: bytes = field("uuid")
    topic_name: str = field("string")
    partitions: list[int] = field(["int32"])


class Assignment(Struct):
    topic_partitions: list[TopicPartitions] = field([TopicPartitions])


class Member(Struct):
    member_id: str = field("string")
    instance_id: str | None = field("string", nullable="0+", default=None)
    rack_id: str | None = field("string", nullable="0+", default=None)
    member_epoch: int = field("int32")
    client_id: str = field("string")
    client_host: str = field("string")
    subscribed_topic_names: list[str] = field(["string"])
    subscribed_topic_regex: str | None = field("string", nullable="0+", default=None)
    assignment: Assignment = field(Assignment)
    target_assignment: Assignment = field(Assignment)
    member_type: int = field("int8", "1+", default=-1)


class DescribedGroup(Struct):
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+", default=None)
    group_id: str = field("string")
    group_state: str = field("string")
    group_epoch: int = field("int32")
    assignment_epoch: int = field("int32")
    assignor_name: str = field("string")
    members: list[Member] = field([Member])
    authorized_operations: int = field("int32", default=INT32_MIN)


class ConsumerGroupDescribeResponse(Response, versions="0-1", flexible=0):
    throttle_time_ms: int = field("int32")
    groups: list[DescribedGroup] = field([DescribedGroup])


class ConsumerGroupDescribeRequest(
    Request, api_key=69, versions="0-1", flexible=0, response=ConsumerGroupDescribeResponse
):
    group_ids: list[str] = field(["string"])
    include_authorized_operations: bool = field("bool")
