"""ListGroups names the groups that a broker coordinates."""

from ottla.protocol.schema import Request, Response, Struct, field


class ListedGroup(Struct):
    group_id: str = field("string")
    protocol_type: str = field("string")
    group_state: str = field("string", "4+")
    group_type: str = field("string", "5+")


class ListGroupsResponse(Response, versions="0-5", flexible=3):
    throttle_time_ms: int = field("int32", "1+")
    error_code: int = field("int16")
    groups: list[ListedGroup] = field([ListedGroup])


class ListGroupsRequest(
    Request, api_key=16, versions="0-5", flexible=3, response=ListGroupsResponse
):
    states_filter: list[str] = field(["string"], "4+")
    types_filter: list[str] = field(["string"], "5+")
