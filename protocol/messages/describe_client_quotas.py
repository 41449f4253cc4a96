"""DescribeClientQuotas lists the quotas whose users and client ids match a filter."""

from ottla.protocol.schema import Request, Response, Struct, field


class EntityData(Struct):
    entity_type: str = field("string")
    entity_name: str | None = field("string", nullable="0+")


class ValueData(Struct):
    key: str = field("string")
    value: float = field("float64")


class EntryData(Struct):
    entity: list[EntityData] = field([EntityData])
    values: list[ValueData] = field([ValueData])


class DescribeClientQuotasResponse(Response, versions="0-1", flexible=1):
    throttle_time_ms: int = field("int32")
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+")
    entries: list[EntryData] | None = field([EntryData], nullable="0+")


class ComponentData(Struct):
    entity_type: str = field("string")
    match_type: int = field("int8")
    match: str | None = field("string", nullable="0+")


class DescribeClientQuotasRequest(
    Request, api_key=48, versions="0-1", flexible=1, response=DescribeClientQuotasResponse
):
    components: list[ComponentData] = field([ComponentData])
    strict: bool = field("bool")
