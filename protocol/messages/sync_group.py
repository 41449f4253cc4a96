"""SyncGroup hands out the assignments that a group's leader made."""

from ottla.protocol.schema import Request, Response, Struct, field


class SyncGroupResponse(Response, versions="0-5", flexible=4):
    throttle_time_ms: int = field("int32", "1+")
    error_code: int = field("int16")
    protocol_type: str | None = field("string", "5+", nullable="5+", default=None)
    protocol_name: str | None = field("string", "5+", nullable="5+", default=None)
    assignment: bytes = field("bytes")


class SyncGroupRequestAssignment(Struct):
    member_id: str = field("string")
    assignment: bytes = field("bytes")


class SyncGroupRequest(Request, api_key=14, versions="0-5", flexible=4, response=SyncGroupResponse):
    group_id: str = field("string")
    generation_id: int = field("int32")
    member_id: str = field("string")
    group_instance_id: str | None = field("string", "3+", nullable="3+", default=None)
    protocol_type: str | None = field("string", "5+", nullable="5+", default=None)
    protocol_name: str | None = field("string", "5+", nullable="5+", default=None)
    assignments: list[SyncGroupRequestAssignment] = field([SyncGroupRequestAssignment])
