"""A share group's settings, as its partitions use them."""

from typing import NamedTuple

from ottla.broker.settings.group import GroupSettings

MOST_UNFINISHED = 10_000
"""Unfinished ranges, and delivered records that are unfinished. One state record holds them."""
MOST_WHEN_CROWDED = 5
"""The same while memory is short, so that each share partition still moves."""


class Rules(NamedTuple):
    lock_ms: int
    delivery_limit: int
    max_locks: int
    may_renew: bool = True
    has_dead_letters: bool = False
    is_read_committed: bool = False
    backoff_ms: int = 0
    max_backoff_ms: int = 0
    waits_for_timestamp: bool = False

    @classmethod
    def of(cls, settings: GroupSettings) -> "Rules":
        return cls(
            settings.share_record_lock_duration_ms,
            settings.share_delivery_count_limit,
            settings.share_partition_max_record_locks,
            settings.share_renew_acknowledge_enable,
            bool(settings.errors_deadletterqueue_topic_name.strip()),
            settings.share_isolation_level == "read_committed",
            settings.share_redelivery_backoff_ms,
            settings.share_redelivery_backoff_max_ms,
            settings.share_deliver_at_timestamp_enable,
        )

    def backoff_after(self, delivery_count: int) -> int:
        return min(self.backoff_ms << (delivery_count - 1), self.max_backoff_ms)

    def throttled_size(self, delivery_count: int, batch_size: int) -> int | None:
        """Half way to the limit, each delivery halves a batch, and the last is of one record.

        So a record that crashes its worker does not take its neighbours with it.
        """
        halvings = delivery_count + 1 - max(2, (self.delivery_limit + 1) // 2)
        if halvings <= 0:
            return None
        return 1 if delivery_count + 1 >= self.delivery_limit else max(batch_size >> halvings, 1)
