"""The reply that refuses a request with a given error, for any API, made from the field tables."""

from collections.abc import Iterable
from typing import Any

from ottla.protocol.errors import ErrorCode
from ottla.protocol.schema import Field, Request, Response, Struct

_ERROR_FIELDS = ("error_code", "partition_error_code")
_SAME_MEANING = [
    {"name", "topic"},
    {"partition", "partition_index", "partition_id", "index"},
]
_COPIED = {"topic_id", "group_id", "member_id", "transactional_id", "producer_id"}
_COPIED |= {"resource_type", "resource_name", "entity_type", "entity_name"}
_UNKNOWN = {"base_offset", "high_watermark", "low_watermark", "committed_offset", "node_id"}
_PARTITION_ERRORS = {
    ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
    ErrorCode.UNKNOWN_TOPIC_ID,
    ErrorCode.TOPIC_AUTHORIZATION_FAILED,
    ErrorCode.UNSTABLE_OFFSET_COMMIT,
    ErrorCode.GROUP_SUBSCRIBED_TO_TOPIC,
}
_SESSION_ERRORS = {ErrorCode.FETCH_SESSION_ID_NOT_FOUND, ErrorCode.INVALID_FETCH_SESSION_EPOCH}
_FETCH = 1


def refusal(request: Request, version: int, code: ErrorCode) -> Response:
    """Where a reply has codes at several levels, it goes where Kafka would put it."""
    is_deep = (
        code not in _SESSION_ERRORS if request.API_KEY == _FETCH else code in _PARTITION_ERRORS
    )
    response: Response = _refuse(request.RESPONSE, request, version, code, is_deep)
    return response


def refused_entries(
    results: Field, refused: Iterable[tuple[Any, ErrorCode]], version: int
) -> list[Any]:
    """Entries for a reply's `results`, one for each of these entries of a request."""
    return [_refuse(results.kind, asked, version, code, True) for asked, code in refused]


def struct_arrays(cls: type[Struct], version: int) -> list[Field]:
    return [
        row
        for row in cls.FIELDS
        if row.is_array and not isinstance(row.kind, str) and row.exists_in(version)
    ]


def results_of(cls: type[Struct], version: int) -> Field | None:
    """The array whose entries have errors of their own."""
    for row in struct_arrays(cls, version):
        assert not isinstance(row.kind, str)
        if _error_field(row.kind, version) or results_of(row.kind, version):
            return row
    return None


def _error_field(cls: type[Struct], version: int) -> str | None:
    names = (row.name for row in cls.FIELDS if row.exists_in(version))
    return next((name for name in names if name in _ERROR_FIELDS), None)


def _refuse(cls: Any, asked: Any, version: int, code: ErrorCode, is_deep: bool) -> Any:
    answer = cls()
    _identify(answer, asked, version)
    error_field, results = _error_field(cls, version), results_of(cls, version)
    items = _items_of(asked, version) if results and (is_deep or not error_field) else None
    if results and items:
        entries = [_refuse(results.kind, item, version, code, is_deep) for item in items]
        setattr(answer, results.name, entries)
    elif error_field:
        setattr(answer, error_field, code)
    return answer


def _items_of(asked: Any, version: int) -> list[Any] | None:
    rows = getattr(asked, "FIELDS", ())
    row = next((row for row in rows if row.is_array and row.exists_in(version)), None)
    return None if row is None else getattr(asked, row.name)


def _identify(answer: Struct, asked: Any, version: int) -> None:
    """Says what the entry is about."""
    for row in answer.FIELDS:
        if row.name in _UNKNOWN or row.kind == "records":
            setattr(answer, row.name, b"" if row.kind == "records" else -1)
    if not isinstance(asked, Struct):
        kind = "string" if isinstance(asked, str) else "int32"
        rows = (row for row in answer.FIELDS if row.kind == kind and row.name != "error_message")
        setattr(answer, next(rows).name, asked)
        return
    given = {row.name for row in asked.FIELDS if row.exists_in(version)}
    for row in answer.FIELDS:
        names = next((each for each in _SAME_MEANING if row.name in each), {row.name} & _COPIED)
        if names & given:
            setattr(answer, row.name, getattr(asked, (names & given).pop()))
        elif row.name == "entity" and not isinstance(row.kind, str):
            for part in getattr(asked, row.name):
                getattr(answer, row.name).append(copy := row.kind())
                _identify(copy, part, version)
