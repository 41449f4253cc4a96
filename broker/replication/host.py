"""What every replica on a broker shares."""

from typing import TYPE_CHECKING

import trio

from ottla.broker.log.directory import LogDirectory
from ottla.broker.settings import BrokerSettings
from ottla.controller.metadata import ClusterMetadata

if TYPE_CHECKING:
    from ottla.broker.replication.partition import Partition


class Throttle:
    """Holds back replicas that are catching up, so that their bytes average out at a rate."""

    def __init__(self) -> None:
        self.ready_at = 0.0

    def charge(self, size: int, bytes_per_s: int) -> None:
        self.ready_at = max(self.ready_at, trio.current_time()) + size / bytes_per_s


class Host:
    def __init__(
        self,
        settings: BrokerSettings,
        metadata: ClusterMetadata,
        logs: LogDirectory,
        nursery: trio.Nursery,
    ) -> None:
        self.node_id = settings.node_id
        self.settings = settings
        self.metadata = metadata
        self.logs = logs
        self.nursery = nursery
        self.broker_epoch = -1
        self.lease_end = 0.0
        """Until then the store's session is sure to last, so no other broker can be made leader."""
        self.is_draining = False
        """Replicated partitions take no more writes, as they are about to be handed over."""
        self.leader_throttle = Throttle()
        self.follower_throttle = Throttle()
        self.to_report: set[Partition] = set()
        self.has_reports = trio.Event()

    def report(self, partition: "Partition") -> None:
        """There is something to tell the controller about this partition."""
        self.to_report.add(partition)
        self.has_reports.set()
