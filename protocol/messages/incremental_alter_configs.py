"""IncrementalAlterConfigs changes single settings of a topic or a broker."""

from ottla.protocol.schema import Request, Response, Struct, field


class AlterConfigsResourceResponse(Struct):
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+")
    resource_type: int = field("int8")
    resource_name: str = field("string")


class IncrementalAlterConfigsResponse(Response, versions="0-1", flexible=1):
    throttle_time_ms: int = field("int32")
    responses: list[AlterConfigsResourceResponse] = field([AlterConfigsResourceResponse])


class AlterableConfig(Struct):
    name: str = field("string")
    config_operation: int = field("int8")
    value: str | None = field("string", nullable="0+")


class AlterConfigsResource(Struct):
    resource_type: int = field("int8")
    resource_name: str = field("string")
    configs: list[AlterableConfig] = field([AlterableConfig])


class IncrementalAlterConfigsRequest(
    Request, api_key=44, versions="0-1", flexible=1, response=IncrementalAlterConfigsResponse
):
    resources: list[AlterConfigsResource] = field([AlterConfigsResource])
    validate_only: bool = field("bool")
