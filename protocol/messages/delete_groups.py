"""DeleteGroups removes empty groups."""

from ottla.protocol.schema import Request, Response, Struct, field


class DeletableGroupResult(Struct):
    group_id: str = field("string")
    error_code: int = field("int16")
    error_message: str | None = field("string", "3+", nullable="3+", default=None)


class DeleteGroupsResponse(Response, versions="0-3", flexible=2):
    throttle_time_ms: int = field("int32")
    results: list[DeletableGroupResult] = field([DeletableGroupResult])


class DeleteGroupsRequest(
    Request, api_key=42, versions="0-3", flexible=2, response=DeleteGroupsResponse
):
    groups_names: list[str] = field(["string"])
