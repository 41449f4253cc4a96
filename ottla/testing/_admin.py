"""The admin requests behind `Cluster`'s methods."""

import contextlib
from typing import Any

from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages import alter_partition_reassignments as reassignments
from ottla.protocol.messages import create_acls, create_topics, elect_leaders
from ottla.protocol.messages.find_coordinator import FindCoordinatorRequest
from ottla.protocol.messages.list_transactions import ListTransactionsRequest
from ottla.protocol.messages.offset_fetch import OffsetFetchRequest
from ottla.protocol.security.acls import Operation, Pattern, Permission
from ottla.testing._client import TIMEOUT_MS, Client, require_success
from ottla.testing._errors import PATIENCE_S, ClusterError, wait_for

# The last versions that ask about one group.
_FIND_COORDINATOR, _OFFSET_FETCH = 3, 7
_MARKERS_S = 10


def create_topic(
    client: Client, name: str, partitions: int, replicas: int, config: dict[str, str]
) -> None:
    configs = [create_topics.CreatableTopicConfig(name=k, value=v) for k, v in config.items()]
    topic = create_topics.CreatableTopic(
        name=name, num_partitions=partitions, replication_factor=replicas, configs=configs
    )
    request = create_topics.CreateTopicsRequest(topics=[topic], timeout_ms=TIMEOUT_MS)
    [result] = client.call(request).topics
    require_success(result, f"Could not create {name}")
    client.wait_for_leaders(name, range(result.num_partitions), PATIENCE_S)


def allow(client: Client, user: str, operations: list[Operation], pattern: Pattern) -> None:
    creations = [
        create_acls.AclCreation(
            resource_type=pattern.resource_type,
            resource_name=pattern.name,
            resource_pattern_type=pattern.pattern_type,
            principal=f"User:{user}",
            host="*",
            operation=operation,
            permission_type=Permission.ALLOW,
        )
        for operation in operations
    ]
    # A broker answers once it has the change itself, and a repeat changes nothing.
    for via in client.healthy_ids():
        for result in client.call(create_acls.CreateAclsRequest(creations=creations), via).results:
            require_success(result, f"Could not allow that to {user}")


def move_leader(client: Client, topic: str, index: int, to: int | None) -> int:
    healthy = client.healthy_ids()
    [leader] = client.wait_for_leaders(topic, [index], PATIENCE_S)
    replicas = client.partition(topic, index).replica_nodes
    if to is None:
        to = next(
            (each for each in [*replicas, *healthy] if each != leader and each in healthy), None
        )
    if to is None or to not in healthy:
        raise ClusterError(f"There is no healthy broker {to or 'but its leader'} to lead {topic}.")
    # The first replica is the preferred one. A broker that was no replica takes the leader's place.
    order = [to, *(each for each in replicas if each != (to if to in replicas else leader))]
    moved = [reassignments.ReassignablePartition(partition_index=index, replicas=order)]
    topics = [reassignments.ReassignableTopic(name=topic, partitions=moved)]
    response = client.call(reassignments.AlterPartitionReassignmentsRequest(topics=topics))
    require_success(response, f"Could not move {topic}-{index}")
    require_success(response.responses[0].partitions[0], f"Could not move {topic}-{index}")

    def elected() -> bool | None:
        wanted = [elect_leaders.TopicPartitions(topic=topic, partitions=[index])]
        client.call(elect_leaders.ElectLeadersRequest(topic_partitions=wanted))
        is_leader = client.wait_for_leaders(topic, [index], PATIENCE_S) == [to]
        return (is_leader and client.partition(topic, index).replica_nodes == order) or None

    wait_for(elected, lambda: f"broker {to} to lead {topic}-{index}", PATIENCE_S)
    return to


def wait_in_sync(client: Client, timeout_s: float) -> None:
    def lagging() -> list[str]:
        healthy = set(client.healthy_ids())
        return [
            f"{topic.name}-{each.partition_index}"
            for view in client.views(None)
            for topic in view.topics
            for each in topic.partitions
            if healthy.intersection(each.replica_nodes).difference(each.isr_nodes)
        ]

    wait_for(lambda: not lagging() or None, lambda: f"{lagging()[:5]} to be in sync", timeout_s)


def wait_for_markers(client: Client, timeout_s: float) -> None:
    """A producer hears that its transaction has ended a moment before readers can tell."""
    request = ListTransactionsRequest(state_filters=["PrepareCommit", "PrepareAbort"])
    ending: set[str] | None = None

    def have_ended() -> bool | None:
        nonlocal ending
        answers = [client.call(request, via) for via in client.healthy_ids()]
        if any(each.error_code == ErrorCode.COORDINATOR_LOAD_IN_PROGRESS for each in answers):
            return None
        listed = {state.transactional_id for each in answers for state in each.transaction_states}
        ending = listed if ending is None else ending & listed
        return not ending or None

    # A partition that is offline holds its markers up, and the caller may want another.
    with contextlib.suppress(TimeoutError):
        wait_for(have_ended, lambda: "transactions to end", min(timeout_s, _MARKERS_S))


def coordinator(client: Client, key: str, is_transactional: bool) -> int:
    def found() -> int | None:
        request = FindCoordinatorRequest(key=key, key_type=int(is_transactional))
        answer = client.call(request, version=_FIND_COORDINATOR)
        return (
            answer.node_id
            if not answer.error_code and answer.node_id in client.healthy_ids()
            else None
        )

    return wait_for(found, lambda: f"a coordinator of {key}", PATIENCE_S)


def committed_offsets(client: Client, group: str) -> dict[tuple[str, int], int]:
    def answered() -> Any:
        request = OffsetFetchRequest(group_id=group, topics=None)
        answer = client.call(request, coordinator(client, group, False), _OFFSET_FETCH)
        return answer if answer.error_code == ErrorCode.NONE else None

    topics = wait_for(answered, lambda: f"the offsets of {group}", PATIENCE_S).topics
    return {(t.name, p.partition_index): p.committed_offset for t in topics for p in t.partitions}
