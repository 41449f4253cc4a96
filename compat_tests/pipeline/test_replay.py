import random
import shutil
from datetime import UTC, datetime

import pyarrow.parquet
import pytest

from compat_tests.harness.topics import end_offsets
from compat_tests.test_spark import HEADERS, KEEP_OLD_RECORDS, START_MS, consume, produce
from compat_tests.wire.batches import build
from ottla.pipeline import PipelineError, replay, sink, verify

pytestmark = [pytest.mark.java, pytest.mark.xdist_group("spark")]

PARTITIONS = 3


def contents(broker, topic):
    messages = sorted(consume(broker, topic, PARTITIONS), key=lambda m: (m.partition(), m.offset()))
    return [(m.partition(), m.key(), m.value(), m.headers(), m.timestamp()[1]) for m in messages]


@pytest.fixture
def topic(broker, new_topic):
    """Its timestamps jump between three days, so that no file has a partition's order."""
    name, chance = new_topic(PARTITIONS, KEEP_OLD_RECORDS), random.Random(0)
    records = [
        {
            "partition": chance.randrange(PARTITIONS),
            "key": chance.choice([None, b"", chance.randbytes(8)]),
            "value": chance.choice([None, b"", chance.randbytes(300)]),
            "headers": chance.choice([[], HEADERS, [("timestamp", b"1")]]),
            "timestamp": START_MS + chance.randrange(3 * 86_400_000),
        }
        for _ in range(2000)
    ]
    produce(broker, name, records, codec="zstd")
    return name


def test_sink_then_replay_reproduces_a_topic_or_a_time_range(broker, at, topic, table):
    sink(topic, to=table, once=True, **at)
    original = contents(broker, topic)
    assert replay(table, to=f"{topic}-all", **at) == 2000
    assert contents(broker, f"{topic}-all") == original

    first_ms, end_ms = sorted(record[-1] for record in original)[500:1501:1000]
    since, until = (datetime.fromtimestamp(ms / 1000, UTC) for ms in (first_ms, end_ms))
    replay(table, to=f"{topic}-part", since=since, until=until.replace(tzinfo=None), **at)
    assert contents(broker, f"{topic}-part") == [r for r in original if first_ms <= r[-1] < end_ms]


def test_replay_refuses_what_it_cannot_keep_intact(broker, at, new_topic, table):
    wide, narrow = new_topic(2), new_topic(1)
    with pytest.raises(PipelineError, match="not a table"):
        replay(table, to=narrow, **at)
    sink([wide, narrow], to=table, once=True, **at)
    with pytest.raises(PipelineError, match="Pick one of the table's topics"):
        replay(table, to=narrow, **at)
    with pytest.raises(PipelineError, match=r"has 1 partition\(s\), and the table has 2"):
        replay(table, topic=wide, to=narrow, **at)
    assert replay(table, topic=narrow, to=wide, **at) == 0
    assert end_offsets(broker, wide, 2) == [0, 0]


def test_verify_names_missing_repeated_and_differing_offsets(at, client, table):
    def found():
        verdict = verify(topic.name, table, **at)
        assert verdict.ok == (verdict[1:4] == (0, 0, 0))
        return verdict[1:4], [tuple(each) for each in verdict.ranges]

    topic, files = client.new_topic(), []
    for values in ([b"a", b"b", b"c"], [None, b""]):
        client.append(topic, build(*values))
        sink(topic.name, to=table, once=True, **at)
        files += set(table.glob("topic=*/*/*.parquet")) - set(files)
    client.append(topic, build(b"newer"))
    verdict = verify(topic.name, table, **at)
    assert (verdict.ok, verdict.records, verdict.lag) == (True, 5, 1)

    copy = shutil.copy(files[0], files[0].with_name("copy.parquet"))
    assert found() == ((0, 3, 0), [("repeated", 0, 0, 2)])
    files[0].unlink()
    copy.unlink()
    rows = pyarrow.parquet.ParquetFile(files[1]).read()
    swapped = rows.set_column(rows.column_names.index("value"), "value", rows["value"][::-1])
    pyarrow.parquet.write_table(swapped, files[1])
    assert found() == ((3, 0, 2), [("missing", 0, 0, 2), ("differing", 0, 3, 4)])

    client.delete_records(topic, 6)
    assert found() == ((3, 0, 0), [])
