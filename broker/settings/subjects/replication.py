"""Following, leading, and what new topics get."""

from ottla.broker.settings.declaration import Settings, declare
from ottla.broker.settings.values import BOOLEAN, LONG_MAX, STRING, int32, int64

_RACK_AWARE = "org.apache.kafka.common.replica.RackAwareReplicaSelector"


class ReplicationSettings(Settings):
    replica_lag_time_max_ms: int = declare(
        int64(1), 30_000, "How long a follower may be behind and still count as in sync."
    )
    replica_fetch_wait_max_ms: int = declare(
        int32(0), 500, "Longest that a leader holds a follower's fetch."
    )
    replica_fetch_min_bytes: int = declare(
        int32(), 1, "Bytes that a leader waits for before it answers a follower's fetch."
    )
    replica_fetch_max_bytes: int = declare(
        int32(0), 1 << 20, "Most bytes of one partition in a follower's fetch."
    )
    replica_fetch_response_max_bytes: int = declare(
        int32(0), 10 << 20, "Most bytes in a follower's fetch."
    )
    replica_fetch_backoff_ms: int = declare(
        int32(0), 1000, "Longest pause before a follower retries a failed fetch."
    )
    replica_socket_timeout_ms: int = declare(
        int32(1), 30_000, "Longest wait for a leader's answer to a follower."
    )
    replica_selector_class: str | None = declare(
        STRING.only(
            ("", _RACK_AWARE).__contains__, f"{_RACK_AWARE} (Java classes cannot be loaded)"
        ),
        None,
        "Set it to have consumers read from an in-sync replica in their client.rack.",
    )
    leader_replication_throttled_rate: int = declare(
        int64(1),
        LONG_MAX,
        "Bytes per second that this broker sends to throttled replicas.",
        live=True,
    )
    follower_replication_throttled_rate: int = declare(
        int64(1),
        LONG_MAX,
        "Bytes per second that this broker's throttled replicas fetch.",
        live=True,
    )
    auto_leader_rebalance_enable: bool = declare(
        BOOLEAN, True, "Whether partitions go back to their preferred leaders by themselves."
    )
    leader_imbalance_check_interval_seconds: int = declare(
        int64(1), 300, "Time between checks that return partitions to their preferred leaders."
    )
    controlled_shutdown_enable: bool = declare(
        BOOLEAN, True, "Whether a broker hands its partitions over before it stops."
    )
    max_incremental_fetch_session_cache_slots: int = declare(
        int32(0), 1000, "Most fetch sessions that are kept for consumers."
    )
    max_incremental_fetch_session_cache_partitions: int = declare(
        int32(0), 200_000, "ottla only: most partitions in all consumers' fetch sessions together."
    )

    num_partitions: int = declare(int32(1), 1, "Partitions of a topic created without a count.")
    default_replication_factor: int = declare(
        int32(1),
        3,
        "Replicas of a topic created without a replication factor. If unset, a cluster of fewer "
        "than three brokers puts one on each.",
    )
    auto_create_topics_enable: bool = declare(
        BOOLEAN, True, "Whether a client creates a missing topic by asking for it."
    )
    delete_topic_enable: bool = declare(BOOLEAN, True, "Whether topics can be deleted.")
