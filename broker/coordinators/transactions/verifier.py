"""How a partition's leader asks a transaction's coordinator whether a producer may write."""

from collections.abc import Collection, Sequence

import trio

from ottla.broker.coordinators.partitions import by_topic
from ottla.broker.coordinators.runtime.batched_calls import BatchedCalls
from ottla.broker.coordinators.transactions.coordinator import TransactionCoordinator
from ottla.broker.coordinators.transactions.shard import TransactionShard
from ottla.broker.coordinators.transactions.state import Identity
from ottla.broker.log.directory import PartitionName
from ottla.broker.transport.peer import Peer, Peers
from ottla.controller.model.metadata import NO_LEADER
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.add_partitions_to_txn import (
    AddPartitionsToTxnRequest,
    AddPartitionsToTxnResponse,
    AddPartitionsToTxnResult,
    AddPartitionsToTxnTopic,
    AddPartitionsToTxnTransaction,
)

Errors = dict[PartitionName, ErrorCode]

_VERIFY_TIMEOUT_S = 15.0


class Verifier:
    def __init__(self, coordinator: TransactionCoordinator, peers: Peers) -> None:
        runtime = coordinator.runtime
        self._coordinator, self._node_id = coordinator, peers.node_id
        self._settings, self._metadata = runtime.settings, runtime.metadata
        self._calls = BatchedCalls(runtime, peers, _exchange, "transactions")

    def on_metadata_changed(self) -> None:
        self._calls.drop_departed()

    async def verify(
        self,
        transactional_id: str,
        producer_id: int,
        producer_epoch: int,
        partitions: Sequence[PartitionName],
        *,
        add: bool,
    ) -> Errors:
        """Asks the coordinator, wherever it is, whether the producer may write to the partitions.

        With `add`, they join its transaction. Returns the coordinator's code for each.
        """
        settings, producer = self._settings.current, Identity(producer_id, producer_epoch)
        deadline = trio.current_time() + settings.add_partitions_to_txn_retry_backoff_max_ms / 1000
        while True:
            retry_at = trio.current_time() + settings.add_partitions_to_txn_retry_backoff_ms / 1000
            errors = await self._verify_once(transactional_id, producer, partitions, add)
            is_early = add and ErrorCode.CONCURRENT_TRANSACTIONS in errors.values()
            if not is_early or max(retry_at, trio.current_time()) >= deadline:
                return errors
            await trio.sleep_until(retry_at)

    async def answer_leader(
        self,
        transactional_id: str,
        producer: Identity,
        partitions: Collection[PartitionName],
        add: bool,
    ) -> Errors:
        """The coordinator's side of `verify`."""
        if refusal := self.refuse_unknown(partitions):
            return refusal

        def step(shard: TransactionShard) -> frozenset[PartitionName]:
            if add:
                shard.add_partitions(transactional_id, producer, partitions, raises_epoch=True)
            return shard.partitions_of(transactional_id, producer)

        # The pause between the leader's tries is spent here, where it can be cut short.
        hold_ms = self._settings.current.add_partitions_to_txn_retry_backoff_ms if add else 0
        try:
            added = await self._coordinator.ask(transactional_id, step, hold_ms / 1000)
        except KafkaError as error:
            return dict.fromkeys(partitions, error.code)
        return {
            name: ErrorCode.NONE if name in added else ErrorCode.TRANSACTION_ABORTABLE
            for name in partitions
        }

    def refuse_unknown(self, partitions: Collection[PartitionName]) -> Errors | None:
        """Partitions join all together or not at all."""
        unknown = [name for name in partitions if self._metadata.partition(*name) is None]
        if not unknown:
            return None
        errors = dict.fromkeys(partitions, ErrorCode.OPERATION_NOT_ATTEMPTED)
        return errors | dict.fromkeys(unknown, ErrorCode.UNKNOWN_TOPIC_OR_PARTITION)

    async def _verify_once(
        self,
        transactional_id: str,
        producer: Identity,
        partitions: Sequence[PartitionName],
        add: bool,
    ) -> Errors:
        leader = self._coordinator.leader_of(transactional_id)
        if leader == NO_LEADER:
            return dict.fromkeys(partitions, ErrorCode.COORDINATOR_NOT_AVAILABLE)
        if leader == self._node_id:
            return await self.answer_leader(transactional_id, producer, partitions, add)
        question = AddPartitionsToTxnTransaction(
            transactional_id=transactional_id,
            producer_id=producer.producer_id,
            producer_epoch=producer.epoch,
            verify_only=not add,
            topics=[
                AddPartitionsToTxnTopic(name=topic, partitions=indexes)
                for topic, indexes in by_topic(partitions).items()
            ],
        )
        errors = dict.fromkeys(partitions, ErrorCode.NETWORK_EXCEPTION)
        answer = await self._calls.ask(leader, question)
        for topic in answer.topic_results if answer else ():
            for result in topic.results_by_partition:
                errors[topic.name, result.partition_index] = ErrorCode(result.partition_error_code)
        return errors


async def _exchange(
    peer: Peer, questions: list[AddPartitionsToTxnTransaction]
) -> list[AddPartitionsToTxnResult]:
    request = AddPartitionsToTxnRequest(transactions=questions)
    response = await peer.call(request, AddPartitionsToTxnResponse, _VERIFY_TIMEOUT_S)
    return response.results_by_transaction
