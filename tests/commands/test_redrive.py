"""`ottla groups redrive`, on dead letters that are written here as a broker writes them."""

import time

import pytest
from confluent_kafka import Producer

from harness.commands import Ottla
from ottla._client.shares import redrive
from ottla._client.transactions import Transactions
from ottla.testing import Record

pytestmark = pytest.mark.xdist_group("queues")
HEADERS = [("trace", b"7"), ("empty", None)]


class Queue:
    def __init__(self, cluster):
        self.cluster, self.ottla = cluster, Ottla("-b", cluster.bootstrap_servers)
        self.topic = self.group = cluster.create_topic(partitions=2)
        self.letters = cluster.create_topic()
        self.seeded = [
            Record(f"{p}:{n}", f"key {n}", HEADERS, partition=p) for p in (0, 1) for n in range(3)
        ]
        cluster.seed(self.topic, self.seeded)

    def give_up(self, *places, has_copy=False, group=None):
        def letter(partition, offset):
            told = {"topic": self.topic, "partition": partition, "offset": offset}
            told["group"] = group or self.group
            headers = {f"__dlq.errors.{name}": str(value) for name, value in told.items()}
            copy = (f"{partition}:{offset}", f"key {offset}") if has_copy else (None, None)
            return Record(*copy, headers)

        self.cluster.seed(self.letters, [letter(*each) for each in places])

    def redrive(self, *flags, status=0):
        arguments = "groups", "redrive", self.group, "--from", self.letters, *flags
        return self.ottla(*arguments, status=status)

    def sent_back(self):
        return [each for each in self.cluster.records(self.topic) if each.offset >= 3]

    def values(self):
        return [each.value.decode() for each in self.sent_back()]


@pytest.fixture
def queue(queues):
    return Queue(queues)


def test_each_original_goes_back_to_its_partition_once(queue):
    queue.give_up((1, 2), (0, 1), (1, 0), (1, 2))
    queue.give_up((0, 0), group="another")
    queue.cluster.seed(queue.letters, ["not a dead letter"])
    planned = [[queue.topic, "0", "1", "0", "0"], [queue.topic, "1", "2", "0", "0"]]
    assert queue.redrive("--dry-run").rows[1:] == planned
    assert "Pass --yes" in queue.redrive(status=1).errors
    assert queue.sent_back() == []

    assert "Sent 3 records back" in queue.redrive("--yes").errors
    assert "no dead letters" in queue.redrive("--yes").errors
    assert [(r.partition, r.key, r.value, list(r.headers)) for r in queue.sent_back()] == [
        (0, b"key 1", b"0:1", HEADERS),
        (1, b"key 0", b"1:0", HEADERS),
        (1, b"key 2", b"1:2", HEADERS),
    ]
    queue.give_up((0, 3))  # It has failed again.
    queue.redrive("--yes")
    assert queue.values() == ["0:1", "0:1", "1:0", "1:2"]


@pytest.mark.long
@pytest.mark.parametrize("moment", ["before", "after", "overtaken"])
@pytest.mark.parametrize("fatal_batch", [1, 2])
def test_a_run_that_ends_at_any_batch_repeats_and_loses_nothing(
    queue, monkeypatch, moment, fatal_batch
):
    queue.give_up((0, 0), (0, 2), (1, 1))
    send, batches = redrive.send_batch, []

    def send_and_die(*arguments):
        batches.append(arguments)
        if len(batches) != fatal_batch:
            return send(*arguments)
        if moment == "overtaken":  # Another run does all the work while this batch is on its way.
            queue.redrive("--yes")
        if moment != "before":
            send(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(redrive, "send_batch", send_and_die)
    queue.redrive("--yes", status=130)
    queue.redrive("--yes")
    assert queue.values() == ["0:0", "0:2", "1:1"]
    queue.ottla("topics", "trim", queue.topic, "--before", "end", "--yes")
    assert "no dead letters" in queue.redrive("--yes").errors


@pytest.mark.long
@pytest.mark.parametrize("fatal_entry", [1, 2])
def test_a_run_that_ends_while_it_writes_the_ledger_is_taken_over(queue, monkeypatch, fatal_entry):
    queue.give_up((0, 0), (1, 1))
    end, entries = Transactions._end, []

    def end_or_die(transactions, committed):
        entries.append(committed)
        if len(entries) == fatal_entry:
            raise KeyboardInterrupt
        end(transactions, committed)

    monkeypatch.setattr(Transactions, "_end", end_or_die)
    queue.redrive("--yes", status=130)
    queue.redrive("--yes")
    assert queue.values() == ["0:0", "1:1"]


@pytest.mark.long
def test_a_copy_stands_in_for_a_deleted_original_and_a_loss_needs_consent(queue):
    queue.give_up((0, 0), has_copy=True)
    queue.give_up((0, 1), (0, 2))
    queue.ottla("topics", "trim", queue.topic, "--before", 2, "--yes")
    refused = queue.redrive("--yes", status=1)
    assert refused.rows[1] == [queue.topic, "0", "1", "1", "1"]
    assert f"offset 1 of {queue.topic}-0 was deleted" in refused.errors
    assert "not its headers" in refused.errors and "--skip-lost" in refused.errors
    assert queue.sent_back() == []
    queue.redrive("--yes", "--skip-lost")
    assert [(r.value, list(r.headers)) for r in queue.sent_back()] == [
        (b"0:0", []),
        (b"0:2", HEADERS),
    ]
    assert "no dead letters" in queue.redrive("--yes").errors


@pytest.mark.long
def test_an_aborted_record_does_not_come_back_as_a_committed_one(queue):
    producer = Producer(queue.cluster.client_settings() | {"transactional.id": queue.group})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(queue.topic, "0:3", "key 3", partition=0)
    assert producer.flush(60) == 0
    producer.abort_transaction(60)
    queue.give_up((0, 3), has_copy=True)
    assert "was aborted" in queue.redrive("--yes", "--skip-lost").errors
    assert queue.sent_back() == []


@pytest.mark.long
def test_no_other_record_is_sent_from_a_topic_that_was_made_anew(queue):
    queue.give_up((0, 0), has_copy=True)
    queue.give_up((0, 1))
    queue.ottla("topics", "delete", queue.topic, "--yes")
    assert f"no partition {queue.topic}-0" in queue.redrive("--yes", status=1).errors
    later_ms = int(time.time() * 1000) + 60_000
    queue.cluster.seed(queue.topic, [Record("new", timestamp_ms=later_ms)] * 3)
    queue.redrive("--yes", "--skip-lost")
    assert queue.values() == ["0:0"]
