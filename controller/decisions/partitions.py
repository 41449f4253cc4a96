"""Turns events and commands into new partition states. Nothing here waits or stores."""

from collections.abc import Callable, Collection, Iterable, Mapping

from ottla.controller.decisions import leadership, reassignment
from ottla.controller.decisions.change import Change
from ottla.controller.decisions.fresh_numbers import fresh_number
from ottla.controller.decisions.leadership import Policy, without
from ottla.controller.decisions.topics import check_replicas
from ottla.controller.model import commands
from ottla.controller.model.metadata import (
    NO_LEADER,
    OFFSETS_TOPIC,
    SCHEMAS_TOPIC,
    SCHEMAS_TOPIC_SETTINGS,
    SHARE_STATE_TOPIC,
    TOPIC_CONFIGS,
    TRANSACTIONS_TOPIC,
    ClusterMetadata,
    PartitionState,
    Topic,
    usable,
)
from ottla.controller.znodes.layout import Exit
from ottla.protocol.errors import ErrorCode, KafkaError

PolicySource = Callable[[ClusterMetadata, str], Policy]

_CONTENTS = {
    OFFSETS_TOPIC: "Committed offsets",
    TRANSACTIONS_TOPIC: "Transactions",
    SHARE_STATE_TOPIC: "Share groups' acknowledgements",
    SCHEMAS_TOPIC: "Schemas",
}


class PartitionDecisions:
    def __init__(
        self, metadata: ClusterMetadata, policy: PolicySource, wall_ms: Callable[[], int]
    ) -> None:
        self._metadata = metadata
        self._policy = policy
        self._wall_ms = wall_ms
        self.broker_epochs: dict[int, int] = {}
        """The latest registration of every broker that there has ever been."""
        self._log_ends: dict[tuple[bytes, int], dict[int, tuple[int, commands.LogEnd]]] = {}

    def settle(self, topics: Iterable[Topic], returned: Mapping[int, Exit], change: Change) -> None:
        """Brings the topics in line with the brokers, including any change to those."""
        live = self._metadata.usable_brokers if change.brokers is None else usable(change.brokers)
        for topic in topics:
            policy = self._policy(self._metadata, topic.name)
            for index, state in enumerate(topic.partitions):
                state = leadership.after_broker_changes(state, live, returned, policy)
                self._decide(
                    topic, index, self._recovered(topic, index, state, live), policy, change
                )

    def hand_over_leadership(self, command: commands.StopBroker, change: Change) -> None:
        """The urgent part of `stop_broker`: the partitions that take no writes meanwhile."""
        self._check_sender(command.broker_id, command.broker_epoch)
        live = self._metadata.usable_brokers - {command.broker_id}
        for topic in self._metadata.topics.values():
            policy = self._policy(self._metadata, topic.name)
            for index, state in enumerate(topic.partitions):
                if state.leader == command.broker_id:
                    state = leadership.after_broker_changes(state, live, {}, policy)
                    self._decide(topic, index, state, policy, change)

    def stop_broker(self, command: commands.StopBroker, change: Change) -> None:
        self._check_sender(command.broker_id, command.broker_epoch)
        change.brokers = tuple(
            broker._replace(is_stopping=True) if broker.node_id == command.broker_id else broker
            for broker in self._metadata.brokers.values()
        )
        self.settle(self._metadata.topics.values(), {}, change)

    def alter_isr(self, command: commands.AlterIsr, change: Change) -> None:
        """A proposal that is stale or ineligible stays so, and is dropped without a word."""
        self._check_sender(command.broker_id, command.broker_epoch)
        for proposal in command.proposals:
            topic = self._topic_with(proposal.topic_id, proposal.partition)
            if topic is None:
                continue
            state = topic.partitions[proposal.partition]
            if (
                state.partition_epoch == proposal.partition_epoch
                and state.leader == command.broker_id in proposal.isr
                and all(
                    joiner in state.replicas
                    and joiner in self._metadata.usable_brokers
                    and proposal.joining_epochs.get(joiner) == self.broker_epochs[joiner]
                    for joiner in without(proposal.isr, state.isr)
                )
            ):
                policy = self._policy(self._metadata, topic.name)
                state = leadership.with_isr(state, proposal.isr, policy)
                self._decide(topic, proposal.partition, state, policy, change)

    def leave_isr(self, command: commands.LeaveIsr, change: Change) -> None:
        """The last member stays, as it can still serve what it has."""
        self._check_sender(command.broker_id, command.broker_epoch)
        others = self._metadata.usable_brokers - {command.broker_id}
        for topic_id, index in dict.fromkeys(command.partitions):
            topic = self._topic_with(topic_id, index)
            if topic is not None and others.intersection(topic.partitions[index].isr):
                policy = self._policy(self._metadata, topic.name)
                state = leadership.after_broker_changes(topic.partitions[index], others, {}, policy)
                self._decide(topic, index, state, policy, change)

    def report_only_copy(self, command: commands.ReportOnlyCopy, change: Change) -> None:
        self._check_sender(command.broker_id, command.broker_epoch)
        for topic_id, index in dict.fromkeys(command.partitions):
            topic = self._topic_with(topic_id, index)
            if topic is not None and topic.partitions[index].isr == (command.broker_id,):
                state = topic.partitions[index]
                change.set_partition(topic, index, state._replace(only_copy_on=state.isr))

    def report_log_ends(self, command: commands.ReportLogEnds, change: Change) -> None:
        self._check_sender(command.broker_id, command.broker_epoch)
        affected = {}
        for end in command.ends:
            topic = self._topic_with(end.topic_id, end.partition)
            if topic is not None and topic.partitions[end.partition].leader == NO_LEADER:
                reports = self._log_ends.setdefault((end.topic_id, end.partition), {})
                reports[command.broker_id] = command.broker_epoch, end
                affected[topic.name] = topic
        self.settle(affected.values(), {}, change)

    def elect_leaders(self, command: commands.ElectLeaders, change: Change) -> None:
        live = self._metadata.usable_brokers
        for name, index in dict.fromkeys(command.partitions):
            try:
                topic, state, policy = self._named(name, index)
                if command.is_unclean:
                    state = leadership.with_any_leader(state, live, policy)
                else:
                    state = leadership.with_preferred_leader(state, policy)
                self._decide(topic, index, state, policy, change)
            except KafkaError as error:
                change.refuse(name, index, error)

    def rebalance_leaders(self, change: Change) -> None:
        misplaced = tuple(
            (topic.name, index)
            for topic in self._metadata.topics.values()
            for index, state in enumerate(topic.partitions)
            if state.leader != state.replicas[0] in state.isr and not state.is_moving
        )
        self.elect_leaders(commands.ElectLeaders(False, misplaced), change)

    def reassign(self, command: commands.Reassign, change: Change) -> None:
        targets = {(move.topic, move.partition): move.target for move in command.moves}
        for (name, index), target in targets.items():
            try:
                topic, state, policy = self._named(name, index)
                if target is None:
                    state = reassignment.cancelled(state, policy)
                else:
                    check_replicas(target, self.broker_epochs)
                    if not command.allows_other_replica_count:
                        _check_same_count(state, target)
                    state = reassignment.begun(state, target)
                self._decide(topic, index, state, policy, change)
            except KafkaError as error:
                change.refuse(name, index, error)

    def widen_internal_topic(self, name: str, replication_factor: int, change: Change) -> None:
        """The topic was made with as many replicas as there were brokers at the time."""
        settings = self._metadata.config(TOPIC_CONFIGS, name)
        if name == SCHEMAS_TOPIC and not SCHEMAS_TOPIC_SETTINGS.items() <= settings.items():
            return
        topic = self._metadata.topics.get(name)
        brokers = [broker for broker in self._metadata.brokers.values() if not broker.is_stopping]
        count = min(replication_factor, len(brokers))
        moves = tuple(
            commands.Move(name, index, reassignment.widened(state, index, brokers, count))
            for index, state in enumerate(topic.partitions if topic else ())
            if len(state.replicas) < count and not state.removing
        )
        if moves:
            change.warnings.append(
                f"{_CONTENTS[name]} are at risk: {len(moves)} partitions of {name} have fewer "
                f"than {count} replicas. Copying them to the other brokers now."
            )
            self.reassign(commands.Reassign(moves), change)

    def _decide(
        self, topic: Topic, index: int, state: PartitionState, policy: Policy, change: Change
    ) -> None:
        old = topic.partitions[index]
        if old.leader == NO_LEADER != state.leader:
            self._log_ends.pop((topic.topic_id, index), None)
        may_be_unclean = policy.allows_unclean_election and len(state.replicas) > 1
        if may_be_unclean and state.leader not in (NO_LEADER, *old.isr, *old.eligible):
            change.warnings.append(
                f"Broker {state.leader} now leads {topic.name}-{index} although it was not in "
                "sync. Records may be lost."
            )
        change.set_partition(topic, index, reassignment.finished_if_ready(state, policy))

    def _recovered(
        self, topic: Topic, index: int, state: PartitionState, live: Collection[int]
    ) -> PartitionState:
        if state.leader != NO_LEADER:
            return state
        reports = self._log_ends.get((topic.topic_id, index), {})
        ends = {
            node_id: end
            for node_id, (broker_epoch, end) in reports.items()
            if node_id in live
            and node_id in state.replicas
            and broker_epoch == self.broker_epochs[node_id]
            and end.leader_epoch == state.leader_epoch
        }
        log_ends = {n: (end.last_record_epoch, end.end_offset) for n, end in ends.items()}
        losses = {node_id: end.loss for node_id, end in ends.items() if end.loss}
        policy = self._policy(self._metadata, topic.name)
        fresh_offset = fresh_number(self._wall_ms())
        return leadership.after_recovery(state, live, log_ends, losses, policy, fresh_offset)

    def _check_sender(self, broker_id: int, broker_epoch: int) -> None:
        broker = self._metadata.brokers.get(broker_id)
        if broker is None or broker.epoch != broker_epoch:
            raise KafkaError(ErrorCode.STALE_BROKER_EPOCH)

    def _topic_with(self, topic_id: bytes, index: int) -> Topic | None:
        topic = self._metadata.topics_by_id.get(topic_id)
        return topic if topic and 0 <= index < len(topic.partitions) else None

    def _named(self, name: str, index: int) -> tuple[Topic, PartitionState, Policy]:
        state = self._metadata.partition(name, index)
        if state is None:
            raise KafkaError(
                ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, f"No such partition as {name}-{index}."
            )
        return self._metadata.topics[name], state, self._policy(self._metadata, name)


def _check_same_count(state: PartitionState, target: tuple[int, ...]) -> None:
    count = len(reassignment.target_of(state))
    if len(target) != count:
        raise KafkaError(
            ErrorCode.INVALID_REPLICATION_FACTOR,
            f"The replication factor is changed from {count} to {len(target)}",
        )
