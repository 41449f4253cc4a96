"""Gets a decision into every partition of its transaction, whoever leads them by then."""

import logging
from collections.abc import Iterable

import trio

from ottla.broker.coordinators.partitions import by_topic
from ottla.broker.coordinators.runtime.batched_calls import BatchedCalls
from ottla.broker.coordinators.runtime.coordinator import Runtime
from ottla.broker.coordinators.runtime.future import Future
from ottla.broker.coordinators.transactions.shard import Decision
from ottla.broker.coordinators.transactions.state import EPOCH_PER_TRANSACTION
from ottla.broker.log.directory import PartitionName
from ottla.broker.replication.partition import Partition
from ottla.broker.replication.replicas import Replicas
from ottla.broker.transport.peer import Peer, Peers
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.write_txn_markers import (
    WritableTxnMarker,
    WritableTxnMarkerResult,
    WritableTxnMarkerTopic,
    WriteTxnMarkersRequest,
    WriteTxnMarkersResponse,
)
from ottla.protocol.records.markers import Marker

logger = logging.getLogger(__name__)

_COMMIT_TIMEOUT_S = 30
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.01, 0.5


class Markers:
    def __init__(self, runtime: Runtime, replicas: Replicas, peers: Peers) -> None:
        self._runtime, self._replicas, self._node_id = runtime, replicas, peers.node_id
        self._calls = BatchedCalls(runtime, peers, _exchange, "transactions")
        self._metadata_changed = trio.Event()

    def on_metadata_changed(self) -> None:
        self._calls.drop_departed()
        self._metadata_changed.set()
        self._metadata_changed = trio.Event()

    # As the leader of partitions

    async def write(
        self, marker: Marker, raises_epoch: bool, names: Iterable[PartitionName]
    ) -> dict[PartitionName, int]:
        """No error means that the marker is committed."""
        errors: dict[PartitionName, int] = dict.fromkeys(names, ErrorCode.NONE)

        async def write_to(name: PartitionName) -> None:
            try:
                await self._write_to(self._replicas.get(*name), marker, raises_epoch)
            except KafkaError as error:
                errors[name] = error.code

        async with trio.open_nursery() as nursery:
            for name in errors:
                nursery.start_soon(write_to, name)
        return errors

    async def abort_for_operator(self, marker: Marker, name: PartitionName) -> int:
        """Ends a hanging transaction. Unlike a coordinator's marker, this one can fence nobody."""
        try:
            partition = self._replicas.get(*name)
            partition.check_leader()
            partition.log.producers.check_marker(marker, must_raise_epoch=False)
        except KafkaError as error:
            return error.code
        producer = partition.log.producers.by_id.get(marker.producer_id)
        if producer is None or marker.producer_id not in partition.log.transactions.open:
            return ErrorCode.NONE
        if marker.producer_epoch != producer.epoch:
            return ErrorCode.INVALID_PRODUCER_EPOCH
        marker = marker._replace(coordinator_epoch=max(producer.marker.coordinator_epoch, 0))
        return (await self.write(marker, False, [name]))[name]

    async def _write_to(self, partition: Partition, marker: Marker, raises_epoch: bool) -> None:
        if min(marker.producer_id, marker.producer_epoch) < 0:
            raise KafkaError(ErrorCode.UNKNOWN_SERVER_ERROR)
        if coordinator := self._runtime.by_topic.get(partition.topic):
            await coordinator.write_marker(partition.index, marker, raises_epoch)
            return
        outcome: Future[KafkaError | None] = Future()
        end_offset = partition.append_marker(marker, raises_epoch)
        partition.when_committed(end_offset, _COMMIT_TIMEOUT_S * 1000, outcome)
        if error := await outcome.wait():
            raise KafkaError(error.code)

    # As the coordinator

    async def deliver(self, decision: Decision) -> None:
        """Returns when each partition has committed the marker, or has been deleted."""
        async with trio.open_nursery() as nursery:
            for leader, names in self._by_leader(sorted(decision.partitions)).items():
                nursery.start_soon(self._deliver_from, leader, decision, names)

    async def _deliver_from(
        self, leader: int, decision: Decision, names: list[PartitionName]
    ) -> None:
        """Starts with that leader, and follows the partitions if they move."""
        pause_s, shares = _FIRST_PAUSE_S, {leader: names}
        while True:
            metadata_changed = self._metadata_changed
            failed = [
                name
                for node_id, share in shares.items()
                for name in await self._try(node_id, decision, share)
            ]
            if not failed:
                return
            with trio.move_on_after(pause_s):
                await metadata_changed.wait()
            pause_s, shares = min(pause_s * 2, _LONGEST_PAUSE_S), self._by_leader(failed)

    async def _try(
        self, leader: int, decision: Decision, names: list[PartitionName]
    ) -> list[PartitionName]:
        """Returns the partitions that still need the marker."""
        # A coordinator that has been replaced must send nothing more.
        await trio.lowlevel.checkpoint_if_cancelled()
        if leader == self._node_id:
            errors = await self.write(decision.marker, decision.raises_epoch, names)
        elif result := await self._calls.ask(leader, _writable(decision, names)):
            errors = {
                (topic.name, partition.partition_index): partition.error_code
                for topic in result.topics
                for partition in topic.partitions
            }
        else:
            return names
        return [name for name in names if not _is_settled(decision, name, errors.get(name))]

    def _by_leader(self, names: Iterable[PartitionName]) -> dict[int, list[PartitionName]]:
        shares: dict[int, list[PartitionName]] = {}
        for name in names:
            if state := self._runtime.metadata.partition(*name):
                shares.setdefault(state.leader, []).append(name)
        return shares


def _is_settled(decision: Decision, name: PartitionName, error: int | None) -> bool:
    if error == ErrorCode.INVALID_PRODUCER_EPOCH:
        # No retry can succeed. If a successor has moved on, this coordinator can store nothing.
        logger.warning(
            "%s-%d has seen a later epoch of %r, and takes no marker for this one.",
            *(*name, decision.transactional_id),
        )
        return True
    return error == ErrorCode.NONE


def _writable(decision: Decision, names: list[PartitionName]) -> WritableTxnMarker:
    marker = decision.marker
    return WritableTxnMarker(
        producer_id=marker.producer_id,
        producer_epoch=marker.producer_epoch,
        transaction_result=marker.is_commit,
        coordinator_epoch=marker.coordinator_epoch,
        transaction_version=EPOCH_PER_TRANSACTION if decision.raises_epoch else 0,
        topics=[
            WritableTxnMarkerTopic(name=topic, partition_indexes=indexes)
            for topic, indexes in by_topic(names).items()
        ],
    )


async def _exchange(peer: Peer, markers: list[WritableTxnMarker]) -> list[WritableTxnMarkerResult]:
    request = WriteTxnMarkersRequest(markers=markers)
    return (await peer.call(request, WriteTxnMarkersResponse, 2 * _COMMIT_TIMEOUT_S)).markers
