"""DescribeAcls lists the ACLs that match a filter."""

from ottla.protocol.schema import Request, Response, Struct, field


class AclDescription(Struct):
    principal: str = field("string")
    host: str = field("string")
    operation: int = field("int8")
    permission_type: int = field("int8")


class DescribeAclsResource(Struct):
    resource_type: int = field("int8")
    resource_name: str = field("string")
    pattern_type: int = field("int8", "1+", default=3)
    acls: list[AclDescription] = field([AclDescription])


class DescribeAclsResponse(Response, versions="0-3", flexible=2):
    throttle_time_ms: int = field("int32")
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+")
    resources: list[DescribeAclsResource] = field([DescribeAclsResource])


class DescribeAclsRequest(
    Request, api_key=29, versions="0-3", flexible=2, response=DescribeAclsResponse
):
    resource_type_filter: int = field("int8")
    resource_name_filter: str | None = field("string", nullable="0+")
    pattern_type_filter: int = field("int8", "1+", default=3)
    principal_filter: str | None = field("string", nullable="0+")
    host_filter: str | None = field("string", nullable="0+")
    operation: int = field("int8")
    permission_type: int = field("int8")
