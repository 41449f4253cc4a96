"""AlterClientQuotas sets and removes the quotas of users and client ids."""

from ottla.protocol.schema import Request, Response, Struct, field


class EntityData(Struct):
    entity_type: str = field("string")
    entity_name: str | None = field("string", nullable="0+")


class AlterClientQuotasResponse(Response, versions="0-1", flexible=1):
    class EntryData(Struct):  # Nested, because Kafka gives the request's entries the same name.
        error_code: int = field("int16")
        error_message: str | None = field("string", nullable="0+")
        entity: list[EntityData] = field([EntityData])

    throttle_time_ms: int = field("int32")
    entries: list[EntryData] = field([EntryData])


class OpData(Struct):
    key: str = field("string")
    value: float = field("float64")
    remove: bool = field("bool")


class EntryData(Struct):
    entity: list[EntityData] = field([EntityData])
    ops: list[OpData] = field([OpData])


class AlterClientQuotasRequest(
    Request, api_key=49, versions="0-1", flexible=1, response=AlterClientQuotasResponse
):
    entries: list[EntryData] = field([EntryData])
    validate_only: bool = field("bool")
