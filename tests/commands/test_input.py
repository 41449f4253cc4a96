"""Lines, JSON records and plans, as people write them."""

import codecs
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ottla._client import json_lines
from ottla.cli import record_json
from ottla.cli.lines import read_lines
from ottla.cli.plans import PlanError, read_plan
from ottla.protocol.records.record import Record

BLANK = Record(0, 5, None, None)
PLAN = '{"version":1,\r\n"partitions":[{"topic":"a","partition":0,"replicas":[2,1]%s}]}'
CHARACTERS = st.sampled_from([c.encode() for c in 'a"\\\n\0\x7f\x9bé\u202e\ufeff\U000e0001'])
maybe_bytes = st.none() | st.binary() | st.lists(CHARACTERS).map(b"".join)


class Trickle:
    def __init__(self, data):
        self._bytes = iter(data)

    def read1(self, _):
        return next((bytes([byte]) for byte in self._bytes), b"")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_lines_do_not_depend_on_how_the_bytes_arrive(encoding):
    chunks = read_lines(Trickle("é\r\n\nlast".encode(encoding)))
    assert [line for lines in chunks for line in lines] == ["é".encode(), b"", b"last"]


@given(maybe_bytes, maybe_bytes, st.lists(st.tuples(st.binary(), maybe_bytes), max_size=3))
def test_any_record_comes_back_from_one_printable_line(key, value, headers):
    record = Record(0, 7, key, value, tuple(headers))
    line = json_lines.to_line(json_lines.as_object(record))
    assert line.decode()[:-1].isprintable()
    assert record_json.from_line(line, BLANK) == (record, None)


def test_typed_record_may_use_a_date_and_an_object_of_headers():
    line = b'{"timestamp": "1970-01-01T01:00:01+01:00", "value": "v", "headers": {"a": "b"}}'
    assert record_json.from_line(line, BLANK)[0] == Record(0, 1000, None, b"v", ((b"a", b"b"),))


@pytest.mark.parametrize(
    "value",
    ['{"value": 1.10, "é": "\\u5c71", "n": [12345678901234567890.5, 1e999]}', "[]", "false"],
)
def test_value_that_is_not_a_string_is_stored_as_it_was_written(value):
    line = f' {{"headers": {{"value": "}}"}}, "value" : {value}, "key":42}}'.encode()
    record, _ = record_json.from_line(line, BLANK)
    assert (record.key, record.value) == (b"42", value.encode())


@pytest.mark.parametrize(
    ("line", "told"),
    [
        (b'{"value": "caf\xe9"}', "not UTF-8"),
        (b'{"id": 1, "value": "a"}', "leave out --json"),
        (b'{"Key": "k", "value": "a"}', "Write 'key'"),
        (b"[1]", "not a JSON object"),
        (b'{"key": "a"}', "tombstone"),
        (b'{"value": {"a": NaN}}', "no NaN"),
        (b'{"value": "", "headers": {"a": 1}}', "must be a string"),
        (b'{"value": "a", "value": "b"}', "twice"),
        (b'{"value": "a", "value_base64": "YQ=="}', "both"),
        (b'{"value_base64": "a b"}', "not base64"),
        (b'{"value": "\\ud800"}', "surrogate"),
        (b'{"value": "", "partition": true}', "whole number"),
        (b'{"value": "", "timestamp": 1.5}', "milliseconds"),
        (b'{"value": "", "timestamp": "20240131"}', "milliseconds"),
        (b'{"value": "", "headers": [["a", "b"]]}', "must be like"),
        pytest.param(b"[" * 100_000, "nested", id="deep"),
    ],
)
def test_doubtful_record_is_refused_with_the_reason(line, told):
    with pytest.raises(ValueError, match=told):
        record_json.from_line(line, BLANK)


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + (PLAN % "").encode(),
        (PLAN % "").encode("utf-16"),
        (PLAN % ',"log_dirs":["any","any"]').encode(),
    ],
)
def test_plan_is_read_as_windows_and_kafka_save_it(tmp_path, content):
    (tmp_path / "plan").write_bytes(content)
    assert read_plan(str(tmp_path / "plan")) == {("a", 0): [2, 1]}


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (PLAN % ",", "line 2"),
        (PLAN % ',"log_dirs":["/a","/b"]', "log_dirs"),
        (PLAN.replace("2,1", "1,1") % "", "twice"),
        (PLAN.replace("2,1", "") % "", "broker ids"),
        (json.dumps({"topics": []}), "no list of partitions"),
    ],
)
def test_bad_plan_is_refused_with_the_reason(tmp_path, content, told):
    (tmp_path / "plan").write_text(content)
    with pytest.raises(PlanError, match=told):
        read_plan(str(tmp_path / "plan"))
