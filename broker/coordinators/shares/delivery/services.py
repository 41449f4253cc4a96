"""What a share partition needs of its broker."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from ottla.broker.coordinators.runtime.coordinator import Runtime
from ottla.broker.coordinators.shares.delivery.budget import Budget
from ottla.broker.coordinators.shares.state.client import ShareStates
from ottla.broker.platform.pacing import Turns
from ottla.broker.replication.partition import Partition
from ottla.broker.replication.replicas import Replicas

if TYPE_CHECKING:
    from ottla.broker.coordinators.shares.dead_letters.sender import DeadLetters


class Services(NamedTuple):
    runtime: Runtime
    replicas: Replicas
    states: ShareStates
    dead_letters: Callable[[], "DeadLetters"]
    """Made on first use."""
    searches: Turns
    budget: Budget

    def hosts(self, partition: Partition) -> bool:
        return self.replicas.partitions.get((partition.topic, partition.index)) is partition
