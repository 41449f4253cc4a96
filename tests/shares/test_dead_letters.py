"""No dead letter is reported as written before it is safe, whatever is in its way."""

import trio

from harness.requests import batches
from ottla.broker.coordinators.shares.dead_letters.letters import Dead, letters_for
from ottla.controller.model import commands
from ottla.controller.model.group_configs import GROUP_CONFIGS, group_config_name
from ottla.protocol.records.batch import build_batch
from ottla.protocol.records.markers import Marker
from tests.replication.cluster import content_of, in_cluster, until

DLQ = "dlq.t"
ENABLED = {"errors_deadletterqueue_group_enable": "true"}


async def configure(cluster, name=DLQ):
    config = {
        "errors.deadletterqueue.topic.name": name,
        "errors.deadletterqueue.copy.record.enable": "true",
    }
    await cluster.command(commands.AlterConfig(GROUP_CONFIGS, group_config_name("g"), config, True))


def send(cluster, first_offset, last_offset, is_wanted=lambda: True):
    """Returns a list that is filled once they are written."""
    done, dead = [], (cluster.replica(1), first_offset, last_offset, 1, True)
    cluster[1].coordinators.dead_letters.send("g", *dead, is_wanted, lambda: done.append(True))
    return done


def letters(cluster):
    log = cluster.replica(cluster.state(DLQ).leader, DLQ).log
    found = batches.records_in(content_of(log))
    return [(int(dict(r.headers)[b"__dlq.errors.offset"]), r.value) for r in found]


@in_cluster
async def test_letters_wait_for_their_replicas_and_follow_the_leader(cluster):
    await cluster.create(1)
    await cluster.create(2, 3, topic=DLQ, **ENABLED)
    await configure(cluster)
    await cluster.write(1, "a", "b", "c", "d", codec="gzip")
    await cluster.cut_fetches(3)
    late, early = send(cluster, 3, 3), send(cluster, 0, 1)
    await trio.sleep(1)
    assert not late + early
    await cluster.kill(2)
    cluster.release("Fetch", 3)
    await until(lambda: late and early)
    assert letters(cluster) == [(0, b"a"), (1, b"b"), (3, b"d")]


@in_cluster
async def test_letters_wait_for_a_topic_that_may_take_them_and_say_why(cluster, caplog):
    await cluster.create(1)
    await cluster.create(1, topic="dlq.closed")
    await cluster.create(1, topic="other", **ENABLED)
    await cluster.write(1, "a", "b")
    await configure(cluster)
    wanted = [True]
    done, dropped = send(cluster, 0, 0), send(cluster, 1, 1, lambda: bool(wanted))
    for name, advice in [("other", "start with 'dlq.'"), ("dlq.closed", "Set "), (DLQ, "Create")]:
        await configure(cluster, name)
        await trio.sleep(2)
        assert advice in caplog.text
    assert not done
    wanted.clear()
    await cluster.create(1, topic=DLQ, **ENABLED)
    await until(lambda: done)
    assert (letters(cluster), dropped) == ([(0, b"a")], [])

    await configure(cluster, "dlq.missing")
    done = send(cluster, 1, 1)
    await configure(cluster, "")
    await until(lambda: done)


@in_cluster
async def test_a_record_that_is_gone_or_too_large_still_gets_its_letter(cluster):
    await cluster.create(1)
    await cluster.create(1, topic=DLQ, max_message_bytes=1000, compression_type="lz4", **ENABLED)
    await configure(cluster)
    await cluster.write(1, "gone")
    values = ["a" * 600, "b" * 900, "c" * 5000, "d" * 600, "e"]
    await cluster.write(1, *values)
    cluster.replica(1).log.advance_start(1)
    done = send(cluster, 0, 5)
    await until(lambda: done)
    assert letters(cluster) == list(enumerate([None, b"a" * 600, None, None, b"d" * 600, b"e"]))


@in_cluster
async def test_a_transactions_marker_gets_no_letter(cluster):
    await cluster.create(1)
    await cluster.create(1, topic=DLQ, **ENABLED)
    await configure(cluster)
    for value in "ab":
        await cluster.write(1, value)
        cluster.replica(1).append_marker(Marker(7, 0, True, 0), raises_epoch=False)
    for first_offset, last_offset in (0, 2), (3, 3):
        await until(send(cluster, first_offset, last_offset).copy)
    assert letters(cluster) == [(0, b"a"), (2, b"b")]


def test_a_batch_of_letters_is_as_full_as_its_limit_allows():
    dead = [Dead(offset, 1, "why") for offset in range(200)]

    def size_within(max_bytes):
        return len(build_batch(letters_for("g", ("t", 0), dead, {}, 0, max_bytes))[0])

    full = size_within(20_000)
    assert size_within(full - 1) < size_within(full) == full <= 20_000
