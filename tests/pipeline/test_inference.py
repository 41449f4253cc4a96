import pytest

from ottla.pipeline.inference import infer_schema, json_objects


def types_of(*objects):
    return {field["name"]: field["type"] for field in infer_schema(list(objects))["fields"]}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2, "n/a"], "long"),
        ([1, 2.5], "double"),
        ([1, 2**63], "decimal(38,0)"),
        ([1, "one"], "string"),
        ([True, None, None], "boolean"),
        ([None], "string"),
        ([{}], "string"),
        ([[], [1]], {"type": "array", "elementType": "long", "containsNull": True}),
    ],
)
def test_a_field_gets_the_type_of_most_of_its_values(values, expected):
    assert types_of(*({"field": value} for value in values)) == {"field": expected}


def test_names_that_no_column_can_have_are_left_out():
    assert list(types_of({"ID": 1, "": 1, "\n": 1}, {"id": 1}, {"id": 1})) == ["id"]


def test_only_objects_count():
    values = [b'{"a": 1}', b"[]", b"{", b"\xff", b"[" * 100_000]
    assert json_objects(values) == [{"a": 1}]
