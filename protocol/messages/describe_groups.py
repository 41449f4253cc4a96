"""DescribeGroups shows groups with their members and assignments."""

from ottla.protocol.schema import INT32_MIN, Request, Response, Struct, field


class DescribedGroupMember(Struct):
    member_id: str = field("string")
    group_instance_id: str | None = field("string", "4+", nullable="4+", default=None)
    client_id: str = field("string")
    client_host: str = field("string")
    member_metadata: bytes = field("bytes")
    member_assignment: bytes = field("bytes")


class DescribedGroup(Struct):
    error_code: int = field("int16")
    error_message: str | None = field("string", "6+", nullable="6+", default=None)
    group_id: str = field("string")
    group_state: str = field("string")
    protocol_type: str = field("string")
    protocol_data: str = field("string")
    members: list[DescribedGroupMember] = field([DescribedGroupMember])
    authorized_operations: int = field("int32", "3+", default=INT32_MIN)


class DescribeGroupsResponse(Response, versions="0-6", flexible=5):
    throttle_time_ms: int = field("int32", "1+")
    groups: list[DescribedGroup] = field([DescribedGroup])


class DescribeGroupsRequest(
    Request, api_key=15, versions="0-6", flexible=5, response=DescribeGroupsResponse
):
    groups: list[str] = field(["string"])
    include_authorized_operations: bool = field("bool", "3+")
