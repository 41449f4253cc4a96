"""What all of a broker's share partitions may hold together."""

from ottla.broker.platform.limits import over_limit, warn_of_limit
from ottla.broker.settings import BrokerSettings


class Budget:
    def __init__(self, settings: BrokerSettings) -> None:
        self._most_partitions = settings.group_share_max_partitions
        self._most_weight = settings.group_share_max_records
        self.partition_count = 0
        self.weight = 0
        """The sum of their windows'."""
        self._was_spent = False

    def add_partition(self) -> None:
        """Raises KafkaError."""
        if self.partition_count >= self._most_partitions:
            name = "group.share.max.partitions"
            raise over_limit("a share group's partition", name, self._most_partitions)
        self.partition_count += 1

    def is_spent(self) -> bool:
        is_spent = self.weight >= self._most_weight
        if is_spent and not self._was_spent:
            limit = f"group.share.max.records is {self._most_weight}"
            warn_of_limit("share groups more than a few records at a time", limit)
        self._was_spent = is_spent
        return is_spent
