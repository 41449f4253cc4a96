"""All of one broker's coordinators, put together on their runtime."""

from functools import cached_property
from typing import TYPE_CHECKING

from ottla.broker.cluster.controller_client import ControllerClient
from ottla.broker.cluster.producer_ids import ProducerIds
from ottla.broker.cluster.witnesses import Witnesses
from ottla.broker.coordinators.groups.coordinator import GroupCoordinator
from ottla.broker.coordinators.patterns import Patterns
from ottla.broker.coordinators.runtime.coordinator import Runtime
from ottla.broker.coordinators.transactions.coordinator import TransactionCoordinator
from ottla.broker.coordinators.transactions.markers import Markers
from ottla.broker.coordinators.transactions.verifier import Verifier
from ottla.broker.metrics import Counters
from ottla.broker.platform.pacing import Inflations
from ottla.broker.replication.partition import Partition
from ottla.broker.replication.replicas import Replicas
from ottla.broker.transport.peer import Peers
from ottla.controller.model.metadata import SHARE_STATE_TOPIC

if TYPE_CHECKING:
    from ottla.broker.coordinators.shares.dead_letters.sender import DeadLetters
    from ottla.broker.coordinators.shares.delivery.queues import Queues
    from ottla.broker.coordinators.shares.state.client import ShareStates


class Coordinators:
    def __init__(
        self,
        runtime: Runtime,
        replicas: Replicas,
        peers: Peers,
        producer_ids: ProducerIds,
        witnesses: Witnesses,
        controller: ControllerClient,
        counters: Counters,
        inflations: Inflations,
    ) -> None:
        self.runtime = runtime
        self._replicas, self._peers = replicas, peers
        self._controller, self._counters, self._inflations = controller, counters, inflations
        self.groups = GroupCoordinator(runtime)
        self.markers = Markers(runtime, replicas, peers)
        self.transactions = TransactionCoordinator(runtime, producer_ids, self.markers, witnesses)
        self.verifier = Verifier(self.transactions, peers)
        self.patterns = Patterns()

    @cached_property
    def share_states(self) -> "ShareStates":
        from ottla.broker.coordinators.shares.state.client import ShareStates

        return ShareStates(
            self.runtime,
            self._replicas,
            self._peers,
            self.groups.room,
            lambda key, topic: self.queues.send_letters(key, topic),
        )

    @cached_property
    def dead_letters(self) -> "DeadLetters":
        from ottla.broker.coordinators.shares.dead_letters.destination import Destinations
        from ottla.broker.coordinators.shares.dead_letters.sender import DeadLetters

        destinations = Destinations(
            self.runtime, self._replicas, self._peers, self._controller, self._counters
        )
        return DeadLetters(self.runtime, destinations, self._inflations.searches)

    @cached_property
    def queues(self) -> "Queues":
        from ottla.broker.coordinators.shares.delivery.budget import Budget
        from ottla.broker.coordinators.shares.delivery.queues import Queues
        from ottla.broker.coordinators.shares.delivery.services import Services

        states, searches = self.share_states, self._inflations.searches
        budget = Budget(self.runtime.settings.static)
        return Queues(
            Services(
                self.runtime, self._replicas, states, lambda: self.dead_letters, searches, budget
            )
        )

    def on_role_change(self, partition: Partition) -> None:
        if partition.topic == SHARE_STATE_TOPIC:
            _ = self.share_states  # Which registers its coordinator.
        self.runtime.on_role_change(partition)

    def on_metadata_changed(self, were_topics_deleted: bool) -> None:
        if were_topics_deleted:
            self.groups.on_topics_deleted()
        self.markers.on_metadata_changed()
        self.verifier.on_metadata_changed()
        if "queues" in vars(self):
            self.queues.on_metadata_changed()
        if "dead_letters" in vars(self):
            self.dead_letters.on_metadata_changed()
        if SHARE_STATE_TOPIC in self.runtime.by_topic:
            self.share_states.on_metadata_changed(were_topics_deleted)
