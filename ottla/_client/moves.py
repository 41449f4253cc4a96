"""Moves replicas between brokers, and leadership between replicas."""

from collections.abc import Collection, Mapping
from typing import Any

from ottla._client.client import Client, TopicPartition, by_topic
from ottla._client.errors import ClientError, check, refusal
from ottla._client.offsets import answers_in
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages import alter_partition_reassignments as altering
from ottla.protocol.messages import elect_leaders
from ottla.protocol.messages.list_partition_reassignments import ListPartitionReassignmentsRequest

Plan = dict[TopicPartition, list[int]]
"""Each partition's replicas. The first is its preferred leader."""


def reassign(client: Client, plan: Mapping[TopicPartition, list[int] | None]) -> None:
    """Starts the moves. None cancels one."""
    topics = [
        altering.ReassignableTopic(
            name=topic,
            partitions=[
                altering.ReassignablePartition(partition_index=each.partition, replicas=plan[each])
                for each in members
            ],
        )
        for topic, members in by_topic(plan).items()
    ]

    def read(response: Any) -> None:
        check(response, "Cannot move replicas")
        for topic in response.responses:
            for answer in topic.partitions:
                if answer.error_code != ErrorCode.NO_REASSIGNMENT_IN_PROGRESS:
                    check(answer, f"Cannot move {topic.name}-{answer.partition_index}")

    request = altering.AlterPartitionReassignmentsRequest(
        topics=topics, timeout_ms=client.broker_timeout_ms
    )
    client.ask_controller(request, read)


def under_way(client: Client) -> Plan:
    """Where the partitions that are being moved will end up."""

    def read(response: Any) -> Plan:
        check(response, "Cannot list the moves")
        return {
            partition: [each for each in move.replicas if each not in move.removing_replicas]
            for partition, move in answers_in(response)
        }

    return client.ask_controller(ListPartitionReassignmentsRequest(), read)


def elect(
    client: Client, partitions: Collection[TopicPartition], unclean: bool
) -> dict[TopicPartition, ClientError | None]:
    """The outcome for each partition that needed an election."""
    wanted = [
        elect_leaders.TopicPartitions(topic=topic, partitions=[each.partition for each in members])
        for topic, members in by_topic(partitions).items()
    ]

    def read(response: Any) -> dict[TopicPartition, ClientError | None]:
        check(response, "Cannot elect leaders")
        outcomes = {}
        for topic in response.replica_election_results:
            for answer in topic.partition_result:
                partition = TopicPartition(topic.topic, answer.partition_id)
                if answer.error_code != ErrorCode.ELECTION_NOT_NEEDED:
                    failure = f"Cannot elect a leader of {partition}"
                    outcomes[partition] = refusal(answer, failure) if answer.error_code else None
        return outcomes

    request = elect_leaders.ElectLeadersRequest(
        election_type=int(unclean), topic_partitions=wanted, timeout_ms=client.broker_timeout_ms
    )
    return client.ask_controller(request, read)
