"""`ottla consume --share`, and how the other commands show its group."""

import contextlib
import signal
import subprocess

import pytest

from harness.commands import OTTLA, Ottla
from harness.groups.shares import PROMPT
from harness.waiting import wait_until
from ottla.protocol.messages.share_acknowledge import AcknowledgeType
from ottla.testing import Cluster, Record

pytestmark = pytest.mark.xdist_group("queues")
LARGER_THAN_A_PIPE = 200_000


@pytest.fixture
def ottla(queues):
    return Ottla("-b", queues.bootstrap_servers)


def new_queue(cluster, records, *settings, partitions=1):
    """The topic and its group have the same name."""
    cluster.seed(name := cluster.create_topic(partitions=partitions), records)
    ottla = Ottla("-b", cluster.bootstrap_servers)
    ottla("groups", "set", name, "share.auto.offset.reset=earliest", *settings)
    return name


@contextlib.contextmanager
def worker(cluster, name, *flags):
    command = [*OTTLA, "consume", name, "--share", name, "-b", cluster.bootstrap_servers, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def test_workers_take_only_what_they_print_and_the_group_shows_the_rest(queues, ottla):
    # With two deliveries each, a record would soon be lost to workers that took more than one.
    name = new_queue(queues, list("abcde"), "share.delivery.count.limit=2")
    work = "consume", name, "--share", name
    assert [ottla(*work, "-n", 1).text for _ in range(3)] == ["a\n", "b\n", "c\n"]
    found = ottla.json("groups", "describe", name)
    assert (found["protocol"], found["lag"], found["lag_is_exact"]) == ("share", 2, True)
    assert found["settings"]["share.delivery.count.limit"] == "2"
    assert [name, "Empty", "0", "2"] in [row[:4] for row in ottla("groups", "list").rows]
    assert queues.committed_offsets(name) == {(name, 0): 3}
    assert ottla(*work, "--exit", "-f", "{offset} {value}").text == "3 d\n4 e\n"
    queues.wait_for_commit(name, name)

    assert ottla("groups", "reset", name, "--to", 4, "--yes").rows[1] == [name, "0", "5", "4"]
    assert ottla(*work, "--exit").text == "e\n"
    assert "--share" in ottla.fails(1, "consume", name, "--group", name, "--exit")
    ottla("groups", "delete", name, "--yes")
    ottla.fails(4, "groups", "describe", name)


@pytest.mark.parametrize(
    "flag", ["--from=0", "--last=1", "--until=end", "-p0", "--group=g", "--uncommitted"]
)
def test_flags_that_the_group_decides_are_refused(flag):
    assert "does not go with --share" in Ottla().fails(2, "consume", "t", "--share", "g", flag)


@pytest.mark.long
def test_reset_makes_a_share_group_and_no_worker_joins_another_kind(queues, ottla):
    queues.seed(name := queues.create_topic(), ["old", "new"])
    ottla("groups", "reset", name, "--share", "--topic", name, "--to", 1)
    assert ottla("consume", name, "--share", name, "--exit").text == "new\n"
    ottla("groups", "reset", other := f"{name}-readers", "--topic", name, "--to", 0)
    misspelt = ottla.fails(4, "groups", "set", name, "share.auto.ofset.reset=earliest")
    assert "Did you mean 'share.auto.offset.reset'" in misspelt
    assert "not a share group" in ottla.fails(1, "consume", name, "--share", other)


@pytest.mark.long
@pytest.mark.parametrize(("ending", "status"), [("signal", 130), ("closed pipe", 0)])
def test_a_blocked_worker_keeps_its_locks_and_releases_what_it_did_not_print(
    queues, ottla, ending, status
):
    records = ["first", "x" * LARGER_THAN_A_PIPE, "last"]
    name = new_queue(queues, records, "share.record.lock.duration.ms=4500")

    def renewals():
        sent = queues.requests("ShareAcknowledge", topic=name)
        return sum(each.fields["is_renew_ack"] for each in sent)

    with worker(queues, name) as process:
        wait_until(lambda: renewals() > (3 if ending == "signal" else 0), "renewals", 90)
        assert queues.committed_offsets(name) == {(name, 0): 1}
        if ending == "signal":
            queues.seed(name, ["for another"])  # Who would get older records first.
            assert ottla("consume", name, "--share", name, "-n", 1).text == "for another\n"
            process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (status, b"")
    last = queues.requests("ShareAcknowledge", topic=name)[-1]
    [released] = last.fields["topics"][0]["partitions"][0]["acknowledgement_batches"]
    assert list(released.values()) == [1, 2, [AcknowledgeType.RELEASE]]
    assert ottla("consume", name, "--share", name, "-e", "-f", "{offset}").text == "1\n2\n"


@pytest.mark.long
def test_exit_fails_rather_than_wait_for_ever_for_one_partition():
    settings = PROMPT | {"share.coordinator.state.topic.replication.factor": 2}
    with Cluster(2, settings) as cluster:
        cluster.seed(name := cluster.create_topic(partitions=2, replicas=1), ["a"])
        ottla = Ottla("-b", cluster.bootstrap_servers)
        ottla("groups", "reset", name, "--share", "--topic", name, "--to", "end")
        cluster.inject("ShareFetch", drop=True, times=None, broker=cluster.leader(name))
        assert "failed" in ottla.fails(3, "consume", name, "--share", name, "-e", "--timeout", 2)


@pytest.mark.long
def test_only_a_record_that_cannot_be_decoded_is_released(queues, ottla):
    name = new_queue(queues, [None, "has no schema", None])
    decoding = "--decode", "registry", "--registry", queues.schema_registry_url
    stopped = ottla("consume", name, "--share", name, *decoding, "-f", "{offset}{value}", status=1)
    assert stopped.text == "0\n2\n" and "It is released" in stopped.errors
    assert ottla.json("groups", "describe", name)["lag"] == 1
    assert ottla("consume", name, "--share", name, "-e", "-f", "{offset}").text == "1\n"


@pytest.mark.long
def test_a_worker_outlives_its_leaders_and_its_coordinator():
    replicated = {name: value for name, value in PROMPT.items() if name.startswith("group.")}
    with Cluster(3, replicated) as cluster:
        name = new_queue(cluster, [], partitions=3)
        with worker(cluster, name) as process:

            def work_through(word):
                wanted = {f"{word} {partition}\n".encode() for partition in range(3)}
                cluster.seed(name, [Record(f"{word} {p}", partition=p) for p in range(3)])
                while wanted:
                    line = process.stdout.readline()
                    assert line, process.stderr.read()
                    wanted.discard(line)
                cluster.wait_for_commit(name, name, 90)

            work_through("at first")
            cluster.move_leader(name)
            work_through("after a move")
            cluster.kill(cluster.coordinator(name))
            work_through("after a kill")
            process.terminate()
            assert process.wait(60) == 130
