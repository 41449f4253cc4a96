import typing

import pytest

from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.schema import Records, Struct, field
from tests.protocol.samples import MODULES


class Inner(Struct):
    epoch: int = field("int32", default=-1)


class Outer(Struct, versions="0"):
    names: list[str] | None = field(["string"], nullable="0+")
    inner: Inner = field(Inner)


def test_mutable_defaults_are_fresh_and_none_is_kept():
    first, second = Outer(), Outer()
    first.names.append("a")
    first.inner.epoch = 3
    assert (second.names, second.inner.epoch) == ([], -1)
    assert Outer(names=None).names is None


def test_a_misspelt_or_positional_field_is_refused():
    with pytest.raises(TypeError, match="epock"):
        Inner(epock=1)
    with pytest.raises(TypeError):
        Inner(1)
    with pytest.raises(AttributeError):
        Inner().epock = 1


def test_structs_compare_by_type_and_value():
    class Extended(Inner):
        extra: int = field("int8")

    assert Outer(inner=Inner(epoch=1)) == Outer(inner=Inner(epoch=1)) != Outer()
    assert Inner() != Extended()
    assert repr(Extended(epoch=1, extra=2)) == "Extended(epoch=1, extra=2)"


def test_annotations_agree_with_the_tables():
    types = {"bool": bool, "string": str, "bytes": bytes, "uuid": bytes, "records": Records}
    types["float64"] = float
    structs = {c for m in MODULES for c in vars(m).values() if getattr(c, "FIELDS", None)}
    assert structs
    for cls in structs:
        hints = typing.get_type_hints(cls)
        for row in cls.FIELDS:
            expected = types.get(row.kind, int) if isinstance(row.kind, str) else row.kind
            expected = list[expected] if row.is_array else expected
            expected = expected if row.nullable == "none" else expected | None
            assert hints[row.name] == expected, (cls, row.name)


def test_a_kafka_error_shows_its_code_by_name():
    error = KafkaError(ErrorCode.INVALID_CONFIG, "Unknown setting.")
    assert (error.code, error.message) == (40, "Unknown setting.")
    assert str(error) == "INVALID_CONFIG: Unknown setting."
    assert str(KafkaError(ErrorCode.NOT_COORDINATOR)) == "NOT_COORDINATOR"
