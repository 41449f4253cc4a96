"""Share groups and Streams groups after a restore."""

from contextlib import closing

import pytest

from harness.groups import streams
from harness.groups.client import Group
from harness.groups.shares import FROM_EARLIEST, REJECT, RELEASE, Worker, configure
from harness.requests.batches import build
from harness.waiting import wait_until


@pytest.mark.long
def test_a_share_group_gets_every_record_that_it_had_not_finished_and_no_other(site):
    topic = site.client.new_topic()
    site.client.append(topic, build(*(b"%d" % n for n in range(6))))
    dead_letters = {
        "errors.deadletterqueue.topic.name": "dlq.late",
        "errors.deadletterqueue.copy.record.enable": "true",
    }
    with closing(Group(site.broker, "workers")) as group:
        configure(group, FROM_EARLIEST | dead_letters)
        worker = Worker(group, topic).join()
        taken = worker.take()
        worker.settle([taken[0], taken[3]])
        worker.settle([taken[1]], RELEASE)
        worker.settle([taken[2]], REJECT)
        site.back_up(meanwhile=lambda: worker.settle([taken[4]]))

    broker = site.restore()
    dead = broker.client.new_topic({"errors.deadletterqueue.group.enable": "true"}, name="dlq.late")
    with closing(Group(broker, "workers")) as group:
        listed = group.listed()
        assert (listed.group_type, listed.group_state) == ("share", "Empty")
        taken = Worker(group, topic).join().take()
        assert [(each.offset, each.count) for each in taken] == [(1, 2), (4, 1), (5, 1)]
        assert wait_until(lambda: broker.client.values(dead), "the dead letter") == [b"2"]


@pytest.mark.long
def test_a_streams_group_keeps_its_topology_and_offsets_but_not_its_members(site):
    topic = site.client.new_topic()
    site.client.append(topic, build(b"a", b"b"))
    topology = streams.topology(streams.subtopology("0", topic.name))
    with closing(Group(site.broker, "app")) as group:
        thread = streams.Thread(group, topology).join().wait_for(1)
        assert group.commit(topic.name, {0: 1}, **thread.identity()) == [0]
        site.back_up()

    with closing(Group(site.restore(), "app")) as group:
        described = streams.describe(group)
        assert (described.group_state, described.members) == ("Empty", [])
        assert [each.source_topics for each in described.topology.subtopologies] == [[topic.name]]
        assert group.offsets() == {(topic.name, 0): 1}
        streams.Thread(group, topology).join().wait_for(1)
