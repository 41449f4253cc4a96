import json
import shutil

import pyarrow.parquet
import pytest

from compat_tests.harness.topics import end_offsets
from compat_tests.harness.waiting import wait_until
from compat_tests.test_spark import PATIENCE_S, consume
from compat_tests.wire.batches import Record, build
from ottla.pipeline import PipelineError, sql

pytestmark = [pytest.mark.java, pytest.mark.xdist_group("spark")]

WINDOWS = (
    "SELECT unix_seconds(window.start) AS start, sum(amount) AS total "
    "FROM `{}` GROUP BY window(at, '10 seconds')"
)
BY_EVENT_TIME = {"follow": True, "once": True, "watermark": "5 seconds", "event_time": "at"}


def add(client, topic, *events):
    client.append(topic, build(*(json.dumps(event).encode() for event in events)))


@pytest.fixture
def orders(client, unique_name):
    topic = client.new_topic(name=unique_name("orders.eu"))
    add(client, topic, *({"at": n, "user": "ab"[n % 2], "amount": n} for n in (1, 2, 3, 12)))
    return topic


def test_a_query_joins_topics_and_prints_in_each_format(at, client, orders, capsys):
    users = client.new_topic()
    client.append(users, build(Record(b"Ann,\x1b[2J", b"b"), Record(b"\xff", b"a")))
    query = (
        f"WITH u AS (SELECT string(key) AS user, value AS name FROM `{users.name}`) "
        f"SELECT name, sum(amount) AS total, null AS none FROM `{orders.name}` JOIN u USING (user) "
        "GROUP BY name ORDER BY total"
    )

    def printed(form):
        sql(query, format=form, **at)
        return capsys.readouterr().out.splitlines()

    assert printed("table") == [
        "name         total  none",
        "-----------  -----  ----",
        "Ann,\\x1b[2J  4      NULL",
        "0xFF         14     NULL",
    ]
    assert list(map(json.loads, printed("json"))) == [
        {"name": "Ann,\x1b[2J", "total": 4, "none": None},
        {"name": "0xFF", "total": 14, "none": None},
    ]
    assert printed("csv") == ["name,total,none", '"Ann,\x1b[2J",4,', "0xFF,14,"]


def test_a_result_goes_to_a_topic_or_a_new_folder(broker, at, orders, table):
    sql(f"SELECT * FROM `{orders.name}` WHERE amount > 3", to=f"{orders.name}-big", **at)
    [message] = consume(broker, f"{orders.name}-big")
    assert json.loads(message.value()) == {"at": 12, "user": "a", "amount": 12}
    query = f"SELECT user AS key, sum(amount) AS total FROM `{orders.name}` GROUP BY 1 ORDER BY 1"
    sql(query, to=f"{orders.name}-sums", **at)
    assert {m.key(): json.loads(m.value()) for m in consume(broker, f"{orders.name}-sums")} == {
        b"a": {"key": "a", "total": 14},
        b"b": {"key": "b", "total": 4},
    }
    sql(query, to=table, **at)
    assert sorted(pyarrow.parquet.read_table(table)["total"].to_pylist()) == [4, 14]
    with pytest.raises(PipelineError, match="holds the result of a query"):
        sql(query, to=table, **at)


def test_windows_reach_a_folder_once_each_across_restarts(at, client, orders, table):
    def windows():
        sql(WINDOWS.format(orders.name), to=table, **BY_EVENT_TIME, **at)
        return sorted(tuple(row.values()) for row in pyarrow.parquet.read_table(table).to_pylist())

    add(client, orders, {"at": 16, "amount": 100})
    assert windows() == [(0, 6)]
    # As if it had been killed after the folder took its last batch, and before Spark noted that.
    commits = table / "_checkpoint" / "spark" / "commits"
    for path in commits.glob(f"*{max(int(path.name) for path in commits.glob('[0-9]*'))}*"):
        path.unlink()
    add(client, orders, {"at": 17, "amount": 1000})
    assert windows() == [(0, 6)]
    add(client, orders, {"at": 4, "amount": 1_000_000}, {"at": 30, "amount": 1})
    assert windows() == [(0, 6), (10, 1112)]

    with pytest.raises(PipelineError, match="another job, whose query is"):
        sql(f"SELECT offset FROM `{orders.name}`", to=table, **BY_EVENT_TIME, **at)
    shutil.rmtree(table / "_checkpoint")
    with pytest.raises(PipelineError, match="rows would be missed or repeated"):
        windows()


def test_a_running_count_streams_to_a_topic(broker, at, client, orders, tmp_path, in_background):
    target = client.new_topic().name
    query = f"SELECT count(*) AS orders FROM `{orders.name}`"
    job = in_background(sql, query, to=target, follow=True, checkpoint=tmp_path / "state", **at)
    for count in (1, 2):
        wait_until(
            lambda count=count: job.done() or end_offsets(broker, target) >= [count],
            "a result",
            PATIENCE_S,
        )
        add(client, orders, {})
    job.stop()
    assert [m.value() for m in consume(broker, target)][:2] == [b'{"orders":4}', b'{"orders":5}']


def test_a_stream_stops_at_lost_records_or_records_the_gap(at, client, orders, tmp_path, capsys):
    def offsets(**more):
        job = {"follow": True, "once": True, "checkpoint": tmp_path / "state", **at, **more}
        sql(f"SELECT offset FROM `{orders.name}`", format="csv", **job)
        return capsys.readouterr().out.split()

    assert offsets() == ["offset", "0", "1", "2", "3"]
    add(client, orders, {}, {}, {})
    client.delete_records(orders, 6)
    with pytest.raises(PipelineError, match="from offset 4 to 5"):
        offsets()
    assert offsets(skip_lost=True) == ["offset", "6"]
    [gap] = json.loads((tmp_path / "state" / "ottla-job.json").read_text())["gaps"]
    assert (gap["first_offset"], gap["last_offset"]) == (4, 5)
    client.delete_topic(orders)
    client.new_topic(name=orders.name)
    with pytest.raises(PipelineError, match="deleted and created again"):
        offsets()


@pytest.mark.parametrize(
    ("query", "options", "message"),
    [
        ("SELEC 1", {}, r"Syntax error at or near 'SELEC'.*line 1"),
        ("SELECT amont FROM `{}`", {}, r"`amont` cannot be resolved. Did you mean .*`amount`"),
        ("SELECT * FROM no_such_topic", {}, "There is no topic 'no_such_topic'"),
        ("SELECT 1 / (amount - 1) FROM `{}`", {}, r"\[DIVIDE_BY_ZERO\]"),
        ("SELECT 1", {"follow": True}, "nothing to follow"),
        ("SELECT * FROM `{}`", {"watermark": "1 second"}, "need --follow"),
        ("SELECT * FROM `{}`", {"follow": True, "watermark": "soon"}, "soon"),
        ("SELECT count(*) FROM `{}`", {"follow": True, "to": "out/"}, "--watermark"),
    ],
)
def test_a_bad_query_gets_one_line(at, orders, monkeypatch, tmp_path, query, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(PipelineError, match=message) as failure:
        sql(query.format(orders.name), **options, **at)
    assert "\n" not in str(failure.value)


def test_topics_that_differ_only_in_case_are_not_mixed_up(at, client, orders):
    client.new_topic(name=orders.name.upper())
    with pytest.raises(PipelineError, match="cannot tell the topics"):
        sql(f"SELECT * FROM `{orders.name}`", **at)
