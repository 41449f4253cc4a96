"""CreateAcls adds ACLs."""

from ottla.protocol.schema import Request, Response, Struct, field


class AclCreationResult(Struct):
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+")


class CreateAclsResponse(Response, versions="0-3", flexible=2):
    throttle_time_ms: int = field("int32")
    results: list[AclCreationResult] = field([AclCreationResult])


class AclCreation(Struct):
    resource_type: int = field("int8")
    resource_name: str = field("string")
    resource_pattern_type: int = field("int8", "1+", default=3)
    principal: str = field("string")
    host: str = field("string")
    operation: int = field("int8")
    permission_type: int = field("int8")


class CreateAclsRequest(
    Request, api_key=30, versions="0-3", flexible=2, response=CreateAclsResponse
):
    creations: list[AclCreation] = field([AclCreation])
