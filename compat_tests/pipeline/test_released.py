"""Tables and checkpoints as version 1 left them go on working.

released/1 is what that release made of FIRST_RECORDS, with `sink --decode json` and with QUERY.
"""

import base64
import json
import shutil
from pathlib import Path

import pyarrow.dataset
import pytest

from compat_tests.test_spark import KEEP_OLD_RECORDS, START_MS, produce
from ottla.pipeline import sink, sql, verify

pytestmark = [pytest.mark.java, pytest.mark.xdist_group("spark")]

TOPIC = "Released"
QUERY = f"SELECT id FROM {TOPIC}"
SETTINGS = KEEP_OLD_RECORDS | {"message.timestamp.after.max.ms": 2**63 - 1}
FIRST_RECORDS = [
    {"value": '{"id":1,"price":10,"value":"own"}', "timestamp": START_MS},
    {"value": '{"id":2,"price":20}', "timestamp": START_MS * 1000},
]


def test_a_table_and_a_querys_checkpoint_of_version_1_go_on(at, broker, client, tmp_path):
    topic = client.new_topic(SETTINGS, name=TOPIC)
    produce(broker, TOPIC, FIRST_RECORDS)
    shutil.copytree(Path(__file__).parent / "released" / "1", tmp_path, dirs_exist_ok=True)
    table, result = tmp_path / "table", tmp_path / "result"
    for note in (table / "_table.json", result / "_checkpoint" / "ottla-job.json"):
        stored = json.loads(note.read_text())
        assert stored["version"] == 1
        note.write_text(json.dumps(stored | {"topic_ids": {TOPIC: topic_id_text(topic)}}))
    assert verify(TOPIC, table, **at)[:4] == (2, 0, 0, 0)

    produce(broker, TOPIC, [{"value": '{"id":3,"price":19.99,"note":"x"}'}])
    assert sink(TOPIC, to=table, decode="json", once=True, **at) == (1, 0)
    columns = ["id", "price", "json_value", "note"]
    rows = pyarrow.dataset.dataset(table).to_table(columns).sort_by("id").to_pylist()
    assert [tuple(row.values()) for row in rows] == [
        (1, 10, "own", None),
        (2, 20, None, None),
        (3, 19.99, None, "x"),
    ]
    assert verify(TOPIC, table, **at)[:4] == (3, 0, 0, 0)

    sql(QUERY, to=result, follow=True, once=True, **at)
    assert sorted(pyarrow.dataset.dataset(result).to_table()["id"].to_pylist()) == [1, 2, 3]


def topic_id_text(topic):
    return base64.urlsafe_b64encode(topic.id).decode().rstrip("=")
