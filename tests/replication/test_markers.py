"""What a partition's leader refuses once a transaction has ended there."""

import pytest

from ottla.broker.replication.partition import InTransaction
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.records.markers import Marker
from tests.replication.cluster import in_cluster


@in_cluster
async def test_write_that_was_verified_before_its_marker_is_refused_after_it(cluster):
    await cluster.create(1, write_caching="true")
    leader = cluster.replica(1)
    transaction = InTransaction(7, 0, leader.begin_verification(7, 0))
    leader.append_marker(Marker(7, 0, False, 0), False)
    with pytest.raises(KafkaError) as refusal:
        leader.append_records([(b"late", b"")], transaction)
    assert refusal.value.code == ErrorCode.INVALID_TXN_STATE
    assert leader.log.last_stable_offset == leader.log.end_offset


@in_cluster
async def test_marker_of_a_replaced_coordinator_is_refused(cluster):
    await cluster.create(1)
    leader = cluster.replica(1)
    leader.append_marker(Marker(7, 0, True, 2), False)
    leader.append_records([(b"next", b"")], InTransaction(7, 0, leader.begin_verification(7, 0)))
    with pytest.raises(KafkaError) as refusal:
        leader.append_marker(Marker(7, 0, True, 1), False)
    assert refusal.value.code == ErrorCode.TRANSACTION_COORDINATOR_FENCED
    assert 7 in leader.log.transactions.open
