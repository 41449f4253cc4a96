"""DescribeConfigs reads the settings of topics and brokers."""

from ottla.protocol.schema import Request, Response, Struct, field


class DescribeConfigsSynonym(Struct):
    name: str = field("string")
    value: str | None = field("string", nullable="0+")
    source: int = field("int8")


class DescribeConfigsResourceResult(Struct):
    name: str = field("string")
    value: str | None = field("string", nullable="0+")
    read_only: bool = field("bool")
    is_default: bool = field("bool", "0")
    config_source: int = field("int8", "1+", default=-1)
    is_sensitive: bool = field("bool")
    synonyms: list[DescribeConfigsSynonym] = field([DescribeConfigsSynonym], "1+")
    config_type: int = field("int8", "3+")
    documentation: str | None = field("string", "3+", nullable="0+")


class DescribeConfigsResult(Struct):
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+")
    resource_type: int = field("int8")
    resource_name: str = field("string")
    configs: list[DescribeConfigsResourceResult] = field([DescribeConfigsResourceResult])


class DescribeConfigsResponse(Response, versions="0-4", flexible=4):
    throttle_time_ms: int = field("int32")
    results: list[DescribeConfigsResult] = field([DescribeConfigsResult])


class DescribeConfigsResource(Struct):
    resource_type: int = field("int8")
    resource_name: str = field("string")
    configuration_keys: list[str] | None = field(["string"], nullable="0+")


class DescribeConfigsRequest(
    Request, api_key=32, versions="0-4", flexible=4, response=DescribeConfigsResponse
):
    resources: list[DescribeConfigsResource] = field([DescribeConfigsResource])
    include_synonyms: bool = field("bool", "1+")
    include_documentation: bool = field("bool", "3+")
