"""Brokers of different releases send each other the highest version that both know."""

import pytest

from ottla.broker.cleaning.peers import CleanOffsetsRequest
from ottla.broker.coordinators.shares.dead_letters.request import WriteDeadLettersRequest
from ottla.broker.coordinators.shares.state.operations import ShareStateRequest
from ottla.broker.replication.copies import ReadCopyRequest
from ottla.broker.transport.peer import PeerError
from ottla.controller.model.wire import ControlRequest
from ottla.protocol.messages.add_partitions_to_txn import AddPartitionsToTxnRequest
from ottla.protocol.messages.fetch import FetchRequest
from ottla.protocol.messages.list_offsets import ListOffsetsRequest
from ottla.protocol.messages.write_txn_markers import WriteTxnMarkersRequest
from tests.replication.cluster import CONTROLLER, in_cluster

SENT_BY_BROKERS = [
    AddPartitionsToTxnRequest,
    CleanOffsetsRequest,
    ControlRequest,
    FetchRequest,
    ListOffsetsRequest,
    ReadCopyRequest,
    ShareStateRequest,
    WriteDeadLettersRequest,
    WriteTxnMarkersRequest,
]


async def version_sent(cluster, kind):
    request = ControlRequest(kind="Control") if kind is ControlRequest else kind()
    cluster.versions.clear()
    await cluster[CONTROLLER].peers.connect(1, "test").call(request, kind.RESPONSE, 60)
    [version] = [v for receiver, name, v in cluster.versions if receiver == 1 and name != "Proof"]
    return version


@pytest.mark.parametrize(("newest", "expected"), [(15, 15), (99, FetchRequest.MAX_VERSION)])
@in_cluster
async def test_a_follower_copies_from_a_leader_that_offers_less_or_more(cluster, newest, expected):
    cluster.offers[1, FetchRequest.API_KEY] = 4, newest
    await cluster.create(1, 2)
    await cluster.write(1, "a", "b")
    assert await cluster.converged() == ["a", "b"]
    assert {version for _, name, version in cluster.versions if name == "Fetch"} == {expected}


@in_cluster
async def test_a_release_that_raises_a_version_goes_on_sending_the_old_one_to_an_old_broker(
    cluster,
):
    await cluster.start(1)
    for kind in SENT_BY_BROKERS:
        old = kind.MAX_VERSION
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(kind, "MAX_VERSION", old + 1)
            assert await version_sent(cluster, kind) == old


@in_cluster
async def test_a_broker_that_offers_more_is_sent_the_senders_newest(cluster):
    await cluster.start(1)
    for kind in SENT_BY_BROKERS:
        cluster.offers[1, kind.API_KEY] = 0, kind.MAX_VERSION + 5
        assert await version_sent(cluster, kind) == kind.MAX_VERSION


@pytest.mark.parametrize("offer", [(4, 14), (90, 99)])
@in_cluster
async def test_without_a_usable_version_nothing_is_sent_and_the_cause_is_named(cluster, offer):
    await cluster.start(1)
    cluster.offers[1, FetchRequest.API_KEY] = offer
    with pytest.raises(PeerError, match=r"shares no version of FetchRequest .* Upgrade the older"):
        await version_sent(cluster, FetchRequest)
    assert "Fetch" not in {name for name, _, _ in cluster.sent}
