"""Reading from the nearest replica (KIP-392).

The leader refers a consumer to an in-sync follower in the consumer's rack. That follower serves up
to its own high watermark, so the leader tells it of each new one at once.
"""

from collections.abc import Mapping

from ottla.broker.replication.fetch_sessions import Subscription
from ottla.broker.replication.partition import Partition
from ottla.broker.replication.reading import ConsumerReader, FollowerReader
from ottla.broker.replication.shared_reads import SharedReads
from ottla.controller.model.metadata import BrokerInfo
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.fetch import FetchPartition, PartitionData

_NOTHING_SENT = -1, -1


class RackConsumerReader(ConsumerReader):
    """For a consumer that has named its rack."""

    def __init__(
        self,
        is_read_committed: bool,
        reads: SharedReads,
        rack: str,
        listener_name: str,
        brokers: Mapping[int, BrokerInfo],
    ) -> None:
        super().__init__(is_read_committed, True, reads)
        self._rack, self._listener_name, self._brokers = rack, listener_name, brokers

    def _check_role(self, partition: Partition, wanted: FetchPartition) -> None:
        super()._check_role(partition, wanted)
        if partition.is_following and not partition.is_in_sync:
            # Or the consumer would stay here for minutes, and get nothing new.
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)

    def _read_records(
        self,
        partition: Partition,
        subscription: Subscription,
        answer: PartitionData,
        max_bytes: int,
    ) -> None:
        nearest = self._nearest_follower(partition, subscription.wanted.fetch_offset)
        if nearest is None:
            super()._read_records(partition, subscription, answer, max_bytes)
            return
        answer.preferred_read_replica, self.must_answer = nearest, True
        # A session repeats this for as long as the consumer asks here.
        subscription.sent_offsets, subscription.has_backlog = _NOTHING_SENT, True

    def _nearest_follower(self, partition: Partition, offset: int) -> int | None:
        """Of those that can serve the offset, the one that has come furthest."""
        followers, state = partition.followers, partition.state
        leader = self._brokers.get(state.leader)
        if followers is None or (leader and leader.rack == self._rack):
            return None
        candidates = [
            (follower.end_offset, follower.caught_up_at, node_id)
            for node_id, follower in followers.by_id.items()
            if node_id in state.isr
            and follower.start_offset <= offset <= follower.end_offset
            and not follower.is_damaged
            and self._is_near(node_id)
        ]
        return max(candidates)[-1] if candidates else None

    def _is_near(self, node_id: int) -> bool:
        broker = self._brokers.get(node_id)
        return (
            broker is not None
            and broker.rack == self._rack
            and self._listener_name in broker.endpoints
            and not broker.is_stopping
        )


class ServingFollowerReader(FollowerReader):
    """For a follower that consumers may be referred to. A new high watermark ends its wait."""

    def _read_records(
        self,
        partition: Partition,
        subscription: Subscription,
        answer: PartitionData,
        max_bytes: int,
    ) -> None:
        if partition.check_leader().by_id[self._node_id].end_offset < 0:
            # It drops an answer that arrives after the leader epoch has changed.
            subscription.sent_offsets = _NOTHING_SENT
        super()._read_records(partition, subscription, answer, max_bytes)
        self.must_answer |= subscription.sent_offsets[0] != partition.log.high_watermark
        partition.watchers.add(subscription.wake)


def may_serve_consumers(
    follower_id: int, leader_id: int, brokers: Mapping[int, BrokerInfo]
) -> bool:
    """Consumers in the leader's own rack stay with the leader."""
    leader, rack = brokers.get(leader_id), brokers[follower_id].rack
    return rack is not None and (leader is None or leader.rack != rack)
