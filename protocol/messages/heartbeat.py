"""Heartbeat keeps a member in its group, and tells it of a rebalance."""

from ottla.protocol.schema import Request, Response, field


class HeartbeatResponse(Response, versions="0-4", flexible=4):
    throttle_time_ms: int = field("int32", "1+")
    error_code: int = field("int16")


class HeartbeatRequest(Request, api_key=12, versions="0-4", flexible=4, response=HeartbeatResponse):
    group_id: str = field("string")
    generation_id: int = field("int32")
    member_id: str = field("string")
    group_instance_id: str | None = field("string", "3+", nullable="3+", default=None)
