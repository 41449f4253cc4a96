"""ApiVersions asks which versions of each API a broker speaks."""

from ottla.protocol.schema import Request, Response, Struct, field


class ApiVersion(Struct):
    api_key: int = field("int16")
    min_version: int = field("int16")
    max_version: int = field("int16")


class SupportedFeatureKey(Struct):
    name: str = field("string")
    min_version: int = field("int16")
    max_version: int = field("int16")


class FinalizedFeatureKey(Struct):
    name: str = field("string")
    max_version_level: int = field("int16")
    min_version_level: int = field("int16")


class ApiVersionsResponse(Response, versions="0-5", flexible=3):
    error_code: int = field("int16")
    api_keys: list[ApiVersion] = field([ApiVersion])
    throttle_time_ms: int = field("int32", "1+")
    supported_features: list[SupportedFeatureKey] = field([SupportedFeatureKey], "3+", tag=0)
    finalized_features_epoch: int = field("int64", "3+", tag=1, default=-1)
    finalized_features: list[FinalizedFeatureKey] = field([FinalizedFeatureKey], "3+", tag=2)
    zk_migration_ready: bool = field("bool", "3+", tag=3)


class ApiVersionsRequest(
    Request, api_key=18, versions="0-5", flexible=3, response=ApiVersionsResponse
):
    client_software_name: str = field("string", "3+")
    client_software_version: str = field("string", "3+")
    cluster_id: str | None = field("string", "5+", nullable="5+", default=None)
    node_id: int = field("int32", "5+", default=-1)
