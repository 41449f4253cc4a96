"""ListConfigResources names the things that have settings. Version 0 knows only client metrics."""

from ottla.protocol.schema import Request, Response, Struct, field


class ConfigResource(Struct):
    resource_name: str = field("string")
    resource_type: int = field("int8", "1+", default=16)


class ListConfigResourcesResponse(Response, versions="0-1", flexible=0):
    throttle_time_ms: int = field("int32")
    error_code: int = field("int16")
    config_resources: list[ConfigResource] = field([ConfigResource])


class ListConfigResourcesRequest(
    Request, api_key=74, versions="0-1", flexible=0, response=ListConfigResourcesResponse
):
    resource_types: list[int] = field(["int8"], "1+")
