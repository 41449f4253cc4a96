"""ShareGroupDescribe shows share groups, with their members and what each is assigned."""

from ottla.protocol.schema import INT32_MIN, Request, Response, Struct, field


class TopicPartitions(Struct):
    topic_id: bytes = field("uuid")
    topic_name: str = field("string")
    partitions: list[int] = field(["int32"])


class Assignment(Struct):
    topic_partitions: list[TopicPartitions] = field([TopicPartitions])


class Member(Struct):
    member_id: str = field("string")
    rack_id: str | None = field("string", nullable="0+", default=None)
    member_epoch: int = field("int32")
    client_id: str = field("string")
    client_host: str = field("string")
    subscribed_topic_names: list[str] = field(["string"])
    assignment: Assignment = field(Assignment)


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


class ShareGroupDescribeResponse(Response, versions="1", flexible=0):
    throttle_time_ms: int = field("int32")
    groups: list[DescribedGroup] = field([DescribedGroup])


class ShareGroupDescribeRequest(
    Request, api_key=77, versions="1", flexible=0, response=ShareGroupDescribeResponse
):
    group_ids: list[str] = field(["string"])
    include_authorized_operations: bool = field("bool")
