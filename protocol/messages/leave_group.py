"""LeaveGroup takes members out of a group."""

from ottla.protocol.schema import Request, Response, Struct, field


class MemberResponse(Struct):
    member_id: str = field("string")
    group_instance_id: str | None = field("string", nullable="3+")
    error_code: int = field("int16")


class LeaveGroupResponse(Response, versions="0-5", flexible=4):
    throttle_time_ms: int = field("int32", "1+")
    error_code: int = field("int16")
    members: list[MemberResponse] = field([MemberResponse], "3+")


class MemberIdentity(Struct):
    member_id: str = field("string")
    group_instance_id: str | None = field("string", nullable="3+", default=None)
    reason: str | None = field("string", "5+", nullable="5+", default=None)


class LeaveGroupRequest(
    Request, api_key=13, versions="0-5", flexible=4, response=LeaveGroupResponse
):
    group_id: str = field("string")
    member_id: str = field("string", "0-2")
    members: list[MemberIdentity] = field([MemberIdentity], "3+")
