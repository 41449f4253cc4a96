"""Finding, reading and changing things in a browser, on one broker."""

import contextlib
import json
import re
import time

import pytest
from confluent_kafka import Consumer, Producer

from harness.brokers import OttlaBroker
from harness.commands import Ottla
from harness.groups import shares, streams
from harness.groups.client import Group
from harness.topics import committed_offsets
from harness.waiting import wait_until
from tests.console.rig import Site

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("console")]
NOON_MS = 1_706_702_400_000


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    broker = OttlaBroker(tmp_path_factory.mktemp("debugging"), shares.PROMPT | streams.PROMPT)
    site = Site(broker, "-o", "console.actions=true")
    with site.broker:
        yield site


@pytest.fixture
def ottla(site):
    return Ottla("-b", site.broker.bootstrap_servers)


@pytest.fixture
def page(browser, site):
    browser.go = lambda place: browser.open(f"{site.url}/#/{place}")
    yield browser
    assert browser.faults() == []


def offsets(page):
    return [int(row[2]) for row in page.rows()]


def see_offsets(page, wanted):
    page.wait(lambda: offsets(page) == list(wanted), f"the offsets {wanted}")


def test_records_are_paged_searched_and_rendered(page, ottla):
    special = [
        {"value": '{"id":12345678901234567890,"tags":["Needle"],"city":"\\u5c71\\"\\u202e"}'},
        {"value_base64": "AP9oaQ==", "key": "k", "headers": {"h": "1"}},
    ]
    ottla.write("events", special + [{"value": f"plain {n}"} for n in range(60)])
    page.go("records/events")
    page.see("50 shown")
    page.press("Older")
    page.see("nothing older")
    assert offsets(page) == list(range(61, -1, -1))
    page.click(".record:nth-last-child(2) summary")
    page.wait(lambda: re.match("0000  00 ff 68 69 +··hi", page.text("pre.hex")), "a hex dump")

    for field, text, offset in [
        ("key", "k", 1),
        ("field", "tags=Needle", 0),
        ("header", "h=1", 1),
        ("offset", "7", 7),
        ("text", "山", 0),
    ]:
        page.go("records/events")
        page.type(f"[name={field}]", f"{text}\n")
        see_offsets(page, [offset])
    assert "山" in page.rows()[0][4]
    page.click(".record summary")
    pretty = '{\n  "id": 12345678901234567890,\n  "tags": [\n    "Needle"\n  ],\n'
    page.see(pretty + '  "city": "山\\"\\u202e"\n}', "pre")


def test_before_finds_every_earlier_record_when_one_is_stamped_late(page, ottla):
    ottla("topics", "create", "late", "-c", "retention.ms=-1")
    minutes = [n + 240 * (n == 5) for n in range(300)]
    ottla.write("late", [{"timestamp": NOON_MS + n * 60_000, "value": n} for n in minutes])
    page.go("records/late")
    page.type("[name=before]", "2024-01-31 14:00\n")
    for shown in (50, 100):
        page.wait(lambda n=shown: offsets(page)[:1] == [119] and len(offsets(page)) == n, "a page")
        page.press("Older")
    see_offsets(page, [n for n in range(119, -1, -1) if n != 5])
    page.type("[name=from]", "soon\n")
    page.see("'soon' is not")
    page.type("[name=from]", f"{NOON_MS}\n")
    page.see("For a time, write a date")


def test_large_value_and_long_headers_are_shown_whole_and_saved(page, ottla, tmp_path):
    value, headers = "v" * 500_000 + "end", {"short": "s" * 400 + "end", "long": "l" * 9000 + "end"}
    ottla.write("large", [{"value": value, "headers": headers}])
    page.go("records/large?record=0:0")
    page.see(value, ".record .body")
    assert all(text in page.text(".record .body") for text in headers.values())
    assert page.rows()[0][4].endswith("…")
    saved = page.download(tmp_path, "large-0-0.txt", lambda: page.press("Download"))
    assert saved == value.encode()
    exported = page.download(tmp_path, "large.jsonl", lambda: page.follow("JSON Lines"))
    assert json.loads(exported)["value"] == value
    page.press("Hex")
    page.see("only the start")
    page.press("Show all")
    page.wait(lambda: re.search("7a120  65 6e 64 +end$", page.text("pre.hex")), "the last bytes")


def test_address_holds_the_search_and_the_record(page, ottla):
    ottla.write("linked", [{"key": f"k{n % 2} &?#", "value": f"value {n}"} for n in range(200)])
    page.go("records/linked")
    page.type("[name=key]", "k0 &?#\n")
    see_offsets(page, range(198, 98, -2))
    page.click(".record summary")
    page.see("value 198", ".record .body")
    page.driver.refresh()
    page.see("value 198", ".record .body")
    page.follow("What follows")
    see_offsets(page, [198, 199])
    page.driver.back()
    page.see("value 198", ".record .body")
    assert page.run("return document.forms[0].key.value") == "k0 &?#"
    page.driver.back()
    page.wait(lambda: not page.text(".record .body"), "the record to close")
    page.driver.back()
    see_offsets(page, range(199, 149, -1))

    page.go("records/linked?record=0:3")
    page.see("value 3", ".linked .body")
    page.go("records/linked?record=0:200")
    page.see("no committed record at offset 200")


def test_search_shows_its_progress_and_can_be_stopped(page, site, ottla):
    def takes_several_requests():
        ottla("produce", "hay", stdin=b'{"b":[%s1]}\n' % (b"2," * 200) * 15_000)
        first = site.view("records", topic="hay", field="b.a=1")
        return first["remaining"] > 2 * first["searched"] and first["remaining"] + first["searched"]

    total = f"{wait_until(takes_several_requests, 'enough records', 120):,}"
    page.go("records/hay?offset=0")
    page.see("1 shown")
    stop_at_first_progress = """
        new MutationObserver((_, observer) => {
          if (!(document.querySelector("progress")?.value > 0)) return;
          observer.disconnect();
          document.querySelector(".status button").click();
        }).observe(document.body, { subtree: true, childList: true });
        location.hash = "#/records/hay?field=b.a%3D1";
    """
    page.run(stop_at_first_progress)
    page.wait(lambda: re.match(f"Stopped.*[1-9].* of {total}", page.text(".status")), "a stop")
    page.press("Go on")
    page.see("No record matches")
    assert f"from all {total} offsets" in page.text(".status")


def test_live_tail_hides_nothing_and_leaves_an_open_record_in_place(page, site, ottla):
    ottla("produce", "tailed", stdin=b"first\n")
    page.go("records/tailed")
    page.click("[name=live]")
    page.see("Following")
    producer = Producer({"bootstrap.servers": site.broker.bootstrap_servers, "linger.ms": 0})
    for number in range(400):
        producer.produce("tailed", f"{number}")
        time.sleep(0.025 * (number < 100))  # 40 a second, and then a burst.
    assert producer.flush(60) == 0
    see_offsets(page, range(400, -1, -1))

    page.click(".record summary")
    page.see("399", ".record .body")
    top = "return document.querySelector('.record[open]').getBoundingClientRect().top"
    before = page.run(top)
    ottla("produce", "tailed", stdin=b"x\n" * 30)
    page.see("Show 30 new")
    assert page.run(top) == before
    page.press("Show 30 new")
    see_offsets(page, range(430, -1, -1))

    ottla("topics", "delete", "tailed", "--yes")
    ottla("produce", "tailed", stdin=b"anew\n" * 500)
    page.see("made anew")
    see_offsets(page, range(499, -1, -1))


def test_group_that_has_never_committed_has_an_unknown_lag(page, site, ottla):
    ottla("produce", "unread", stdin=b"x\n" * 3000)
    settings = {"group.id": "silent", "enable.auto.commit": False}
    consumer = Consumer({"bootstrap.servers": site.broker.bootstrap_servers, **settings})
    with contextlib.closing(consumer):
        consumer.subscribe(["unread"])
        wait_until(lambda: consumer.poll(0.02) or consumer.assignment(), "an assignment", 60)
        page.go("groups")
        page.wait(
            lambda: ["silent", "stable", "1", "unknown", "\u2013", "classic"] in page.rows(),
            "the group",
        )
        page.follow("silent")
        page.see("committed nothing in 1 of 1")
        assert page.text(".latest") == "unknown"
        unknown = "ottla_group_lag_unknown_partitions", "silent", "unread"
        metrics = wait_until(lambda: unknown in (found := site.metrics()) and found, "the metric")
        assert metrics[unknown] == 1 and ("ottla_group_lag_records", *unknown[1:]) not in metrics


def test_transaction_that_holds_readers_back_is_named(page, site, ottla):
    ottla("produce", "held", stdin=b"plain\n")
    producers = []
    for name in ("stuck", "later"):
        settings = {"transactional.id": name, "transaction.timeout.ms": 600_000}
        producer = Producer({"bootstrap.servers": site.broker.bootstrap_servers, **settings})
        producer.list_topics("held", timeout=60)
        producer.init_transactions(60)
        producer.begin_transaction()
        producer.produce("held", name)
        assert producer.flush(60) == 0
        producers.append(producer)
    page.go("records/held")
    page.see("Transaction stuck holds readers of held-0 back at offset 1")
    assert offsets(page) == [0]
    page.follow("JSON Lines")
    page.see("The export would be incomplete: transaction 'stuck'")
    assert site.request("/_console/export?topic=held&format=csv&before=1").status == 200
    page.follow("See what waits")
    see_offsets(page, [1, 2])
    page.follow("Transactions")
    wanted = [["stuck", "holds readers back", "held-0"], ["later", "ongoing", "held-0"]]
    page.wait(lambda: [row[:3] for row in page.rows("Open")] == wanted, "both transactions")
    producers[0].abort_transaction(60)
    page.wait(
        lambda: [row[:2] for row in page.rows("Readers")] == [["held-0", "later"]], "the next"
    )
    producers[1].commit_transaction(60)
    page.see("No transaction is open")


def test_topic_is_made_written_to_and_deleted_and_its_group_moved(page, site, ottla):
    page.go("topics")
    page.press("Create a topic")
    page.type("dialog [name=partitions]", "2")
    page.type("dialog [name=topic]", "made\n")
    page.press("Configure")
    page.type("dialog [name=value]", "7200000\n")
    page.see("may delete records", "dialog")
    assert ottla.json("topics", "describe", "made")["configs"] == {}
    page.press("Save anyway")
    page.see("7200000", "main")

    page.follow("Records")
    page.see(f"ottla produce made -b {site.broker.bootstrap_servers}")
    page.press("Write a record")
    for name, text in {
        "value": "é\nline",
        "headers": "a=b=c",
        "partition": "1",
        "key": "k\n",
    }.items():
        page.type(f"dialog [name={name}]", text)
    see_offsets(page, [0])
    page.click(".record summary")
    ottla("topics", "create", "retries")
    for target in ("made", "retries"):
        page.press("Send again")
        page.type("dialog [name=topic]", f"{target}\n")
        page.wait(lambda: not page.text("dialog"), "the dialog to close")
    written = ottla.records("made") + ottla.records("retries")
    assert [
        (each["partition"], each["key"], each["value"], each["headers"]) for each in written
    ] == [(partition, "k", "é\nline", [{"key": "a", "value": "b=c"}]) for partition in (1, 1, 0)]

    ottla("groups", "reset", "movers", "--topic", "made", "-p", 1, "--to", "end")
    page.go("groups/movers")
    page.press("Move")
    page.type("dialog [name=to]", "beginning\n")
    page.see("repeats 2", "dialog")
    assert committed_offsets(site.broker, "movers") == {("made", 1): 2}
    page.press("Move")
    page.see("Moved movers")
    assert committed_offsets(site.broker, "movers") == {("made", 0): 0, ("made", 1): 0}

    page.go("topics/made")
    page.press("Delete")
    page.see("for good", "dialog")
    page.press("Delete")
    page.see("Deleted made")
    assert "made" not in ottla("topics", "list").text


def test_share_group_is_shown_configured_and_moved(page, site, ottla):
    ottla("produce", "jobs", stdin=b"a\nb\nc\n")
    ottla("groups", "reset", "workers", "--share", "--topic", "jobs", "--to", 1)
    page.go("groups/workers")
    page.wait(lambda: [r[3:6] for r in page.rows("Offsets")] == [["1", "3", "2"]], "the lag")
    page.press("Configure")
    page.run("document.querySelector('dialog select').value = 'errors.deadletterqueue.topic.name'")
    page.type("dialog [name=value]", "dlq.jobs\n")
    page.see("ottla groups redrive workers")
    assert ["errors.deadletterqueue.topic.name", "dlq.jobs", "group"] in page.rows("Settings")
    page.press("Move")
    page.type("dialog [name=to]", "beginning\n")
    page.see("forgets what was finished", "dialog")
    page.press("Move")
    page.see("Moved workers")
    wait_until(lambda: site.metrics()["ottla_group_lag_records", "workers", "jobs"] == 3, "the lag")
    assert site.metrics()["ottla_group_info", "workers", "share", "Empty"] == 1


def test_streams_group_shows_its_tasks_or_why_it_has_none(page, site, ottla):
    with contextlib.closing(Group(site.broker, "counter")) as group:
        thread = streams.Thread(group, streams.topology(streams.subtopology("0", "words"))).join()
        page.go("groups/counter")
        page.wait(lambda: thread.acknowledge() and "gets no tasks" in page.text(), "the notice")
        ottla("topics", "create", "words", "-p", 2)

        def shown():
            return thread.acknowledge() and [row[4] for row in page.rows("Members") if row[4:]]

        page.wait(lambda: shown() == ["0_0, 0_1"], "the tasks")
        tasks = "ottla_group_tasks", "counter", "active"
        wait_until(lambda: thread.acknowledge() and site.metrics().get(tasks) == 2, "the tasks")
        thread.leave()


def test_phone_shows_the_key_the_value_and_the_lag(page, ottla):
    name = "a-topic-with-a-rather-long-name.and-a-suffix"
    ottla.write(name, [{"key": "the-key", "value": "the-value"}] * 1234)
    ottla("groups", "reset", name, "--topic", name, "--to", 0)
    is_on_screen = """
        const cells = [...document.querySelectorAll("td, summary > span")];
        const cell = cells.find((each) => each.textContent === arguments[0] && each.offsetWidth);
        return cell?.getBoundingClientRect().right <= 375 && cell.scrollWidth <= cell.clientWidth
          && document.documentElement.scrollWidth <= 375;
    """
    with page.on_phone():
        for place, texts in [
            (f"records/{name}", ["the-key", "the-value"]),
            ("groups", ["1,234"]),
            (f"groups/{name}", ["1,234"]),
        ]:
            page.go(place)
            for text in texts:
                page.wait(lambda text=text: page.run(is_on_screen, text), f"{text} on screen")


def test_keyboard_focus_survives_a_refresh(page, ottla):
    ottla("topics", "create", "focus-b")
    page.go("topics?filter=focus")
    page.see("focus-b")
    page.run("document.querySelector('td a').focus()")
    ottla("topics", "create", "focus-a")
    page.see("focus-a")
    assert page.run("return document.activeElement.textContent") == "focus-b"
