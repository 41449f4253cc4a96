"""DeleteAcls removes the ACLs that match any of some filters."""

from ottla.protocol.schema import Request, Response, Struct, field


class DeleteAclsMatchingAcl(Struct):
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+")
    resource_type: int = field("int8")
    resource_name: str = field("string")
    pattern_type: int = field("int8", "1+", default=3)
    principal: str = field("string")
    host: str = field("string")
    operation: int = field("int8")
    permission_type: int = field("int8")


class DeleteAclsFilterResult(Struct):
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+")
    matching_acls: list[DeleteAclsMatchingAcl] = field([DeleteAclsMatchingAcl])


class DeleteAclsResponse(Response, versions="0-3", flexible=2):
    throttle_time_ms: int = field("int32")
    filter_results: list[DeleteAclsFilterResult] = field([DeleteAclsFilterResult])


class DeleteAclsFilter(Struct):
    resource_type_filter: int = field("int8")
    resource_name_filter: str | None = field("string", nullable="0+")
    pattern_type_filter: int = field("int8", "1+", default=3)
    principal_filter: str | None = field("string", nullable="0+")
    host_filter: str | None = field("string", nullable="0+")
    operation: int = field("int8")
    permission_type: int = field("int8")


class DeleteAclsRequest(
    Request, api_key=31, versions="0-3", flexible=2, response=DeleteAclsResponse
):
    filters: list[DeleteAclsFilter] = field([DeleteAclsFilter])
