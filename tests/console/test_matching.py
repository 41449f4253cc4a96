"""Which records a search wants, and that skipping batches by their bytes hides none."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ottla._client.client import TopicPartition
from ottla._client.matching import Field, Header, Key, Period, Text
from ottla._client.reading import records_of
from ottla.console.exporting import as_cell
from ottla.protocol.records.batch import build_batch
from ottla.protocol.records.record import Record

ORDER = (
    rb'{"id": 1.2345E7, "code": "42", "price": 12.50, "paid": true, "note": null, "a.b": 1,'
    rb' "city": "\u5c71\u5f62", "url": "x\/y", "items": [{"sku": "A"}, {"sku": "B", "n": [7]}],'
    rb' "m": [[1, 2], [3, 4]]}'
)
TEXTS = st.text('aZ"\\/\n{tuÉ山😀.', max_size=50)


def found(condition, *records):
    return records_of(TopicPartition("t", 0), *build_batch(records), [condition])


@pytest.mark.parametrize(
    ("path", "value", "matches"),
    [
        ("id", "12345000", True),
        ("id", "12345", False),
        ("code", "42", True),
        ("code", '"42"', True),
        ("price", "12.5", True),
        ("price", '"12.50"', False),
        ("paid", "true", True),
        ("paid", "1", False),
        ("note", "null", True),
        ("note", None, True),
        ("absent", None, False),
        ("a.b", "1", True),
        ("city", "山形", True),
        ("city", "山", False),
        ("url", "x/y", True),
        ("items.sku", "B", True),
        ("items.sku", "b", False),
        ("$.items[1].n", "7", True),
        ("items[0].sku", "B", False),
        ("items.1", None, True),
        ("items[*].sku", "'A'", True),
        ("m[0]", "3", False),
        ("m[1][0]", "3", True),
    ],
)
def test_field_is_matched_by_what_its_json_means(path, value, matches):
    others = [
        Record(0, 0, None, each) for each in (None, b"\xff", b"[" * 9999, b"1e9999999999999999999")
    ]
    assert len(found(Field(path, value), *others, Record(0, 0, None, ORDER))) == matches


@given(TEXTS, TEXTS, TEXTS, st.booleans())
def test_text_is_found_however_json_escapes_it(before, text, after, is_escaped):
    value = json.dumps(before + text + after, ensure_ascii=is_escaped).encode()
    record = Record(0, 0, b"\\", value)
    assert found(Text(text.swapcase()), record) == [record]
    wrapped = record._replace(value=b'{"a":%s}' % value)
    assert found(Field("a", f'"{before}{text}{after}"'), wrapped) == [wrapped]


@given(st.binary(min_size=1, max_size=130) | st.sampled_from([b"k" * 63, b"k" * 64]))
def test_key_and_header_of_any_length_are_found(data):
    record = Record(0, 0, data, None, ((data, data),))
    assert found(Key(data), record) == found(Header(data, data), record) == [record]


def test_keys_headers_and_times_are_matched_exactly():
    records = [
        Record(0, 10, b"ann", b"bob", ((b"a", b"1"), (b"b", None))),
        Record(1, -5, b"anna", b"ann", ((b"a", b"12"),)),
        Record(2, 20, None, None),
    ]
    for condition, offsets in [
        (Key(b"ann"), [0]),
        (Key(b"bob"), []),
        (Header(b"a", b"1"), [0]),
        (Header(b"a", None), [0, 1]),
        (Header(b"b", b""), []),
        (Period(10, 20), [0]),
        (Period(None, -4), [1]),
        (Period(20, None), [2]),
    ]:
        assert [each.offset for each in found(condition, *records)] == offsets


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("-2", "'-2"),
        ("a;=1\t+2\n-3", "a;'=1\t'+2\n'-3"),
        ("007", "'007"),
        ("1E5", "'1E5"),
        ("3-4", "'3-4"),
        ("12345678901234567890", "'12345678901234567890"),
        ("42", "42"),
        ('{"a": -1}', '{"a": -1}'),
    ],
)
def test_spreadsheet_gets_text_that_it_neither_computes_nor_converts(text, cell):
    assert as_cell(text) == cell
