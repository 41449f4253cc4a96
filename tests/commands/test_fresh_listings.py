"""A listing that had to wait for a broker shows the cluster as it is after the wait."""

import pytest

from harness.brokers import OttlaBroker
from harness.commands import Ottla
from ottla._client import cluster
from ottla._client.client import Client
from ottla.testing import Cluster


def test_what_changed_during_a_wait_is_shown(tmp_path, monkeypatch):
    with OttlaBroker(tmp_path) as broker, Client(broker.bootstrap_servers) as client:

        def ask_slowly(requests):
            Ottla("-b", broker.bootstrap_servers)("topics", "create", "meanwhile")
            return Client.ask_each(client, requests)

        with monkeypatch.context() as patch:
            patch.setattr(client, "ask_each", ask_slowly)
            [partition] = cluster.describe(client).partitions

        monkeypatch.setattr(cluster, "_STALE_AFTER_S", 0)
        [shown] = cluster.with_offsets(client, [partition._replace(leader=7, isr=[7])])
        assert (shown.leader, shown.isr) == (partition.leader, partition.isr)


@pytest.mark.long
def test_a_frozen_broker_is_listed_as_silent_without_the_whole_timeout():
    with Cluster(2, {"zookeeper.session.timeout.ms": 120_000}) as frozen:
        frozen.pause(1)
        ottla = Ottla("-b", frozen.bootstrap_servers, "--timeout", 86400)
        first, second = ottla("brokers", "list").rows[1:]
        assert first[3].endswith("silent") and second[0] == "2"
