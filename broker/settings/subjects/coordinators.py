"""Groups, their offsets, and transactions."""

from typing import Any

from ottla.broker.settings.declaration import Settings, declare
from ottla.broker.settings.values import BOOLEAN, STRING, any_of, int16, int32, int64

_HOUR_MS = 3_600_000


def assignor_offload(live: bool = False) -> Any:
    """Kafka has this for each kind of group, on the broker and on the group."""
    about = "Whether assignments are computed in a background thread."
    why = "there is no such thread"
    return declare(BOOLEAN, True, about, live=live, internal=True, inert=why)


class CoordinatorSettings(Settings):
    group_initial_rebalance_delay_ms: int = declare(
        int32(0), 0, "How long an empty group's first rebalance waits for more members."
    )
    group_min_session_timeout_ms: int = declare(
        int32(), 6000, "Shortest session timeout that a member may ask for."
    )
    group_max_session_timeout_ms: int = declare(
        int32(), 1_800_000, "Longest session timeout that a member may ask for."
    )
    group_max_size: int = declare(int32(1), 10_000, "Most members in a classic group.")
    group_consumer_session_timeout_ms: int = declare(
        int32(1),
        45_000,
        "How long a member of a consumer group may be silent before it is dropped.",
    )
    group_consumer_min_session_timeout_ms: int = declare(
        int32(1), 45_000, "Lowest consumer.session.timeout.ms that a group may set."
    )
    group_consumer_max_session_timeout_ms: int = declare(
        int32(1), 60_000, "Highest consumer.session.timeout.ms that a group may set."
    )
    group_consumer_heartbeat_interval_ms: int = declare(
        int32(1), 5000, "Time between the heartbeats of a consumer group's members."
    )
    group_consumer_min_heartbeat_interval_ms: int = declare(
        int32(1), 5000, "Lowest consumer.heartbeat.interval.ms that a group may set."
    )
    group_consumer_max_heartbeat_interval_ms: int = declare(
        int32(1), 15_000, "Highest consumer.heartbeat.interval.ms that a group may set."
    )
    group_consumer_assignment_interval_ms: int = declare(
        int32(0), 1000, "Least time between two assignments of a consumer group."
    )
    group_consumer_min_assignment_interval_ms: int = declare(
        int32(0), 0, "Lowest consumer.assignment.interval.ms that a group may set."
    )
    group_consumer_max_assignment_interval_ms: int = declare(
        int32(0), 15_000, "Highest consumer.assignment.interval.ms that a group may set."
    )
    group_consumer_assignor_offload_enable: bool = assignor_offload(live=True)
    group_consumer_max_size: int = declare(int32(1), 10_000, "Most members in a consumer group.")
    group_consumer_assignors: tuple[str, ...] = declare(
        any_of("uniform", "range").only(bool, "one or both of: uniform, range"),
        ("uniform", "range"),
        "The assignors that members may ask for. The first is the default.",
    )
    group_consumer_migration_policy: str = declare(
        STRING.only(
            lambda policy: policy.lower() in ("bidirectional", "upgrade", "downgrade", "disabled"),
            "one of: bidirectional, upgrade, downgrade, disabled",
        ),
        "bidirectional",
        "Which way a group with members may change between the classic and consumer protocols.",
    )
    offset_metadata_max_bytes: int = declare(
        int32(), 4096, "Longest metadata that a committed offset may carry."
    )
    offsets_retention_minutes: int = declare(
        int32(1), 10_080, "How long committed offsets are kept once nobody uses them."
    )
    offsets_retention_check_interval_ms: int = declare(
        int64(1), 600_000, "Time between checks for expired offsets."
    )
    offsets_topic_num_partitions: int = declare(
        int32(1), 50, "Partitions that __consumer_offsets is created with."
    )
    offsets_topic_replication_factor: int = declare(
        int16(1),
        3,
        "Replicas of __consumer_offsets. A smaller cluster creates it with fewer, and adds them "
        "as brokers join.",
    )
    offsets_topic_segment_bytes: int = declare(
        int32(1 << 20), 100 << 20, "Segment size that __consumer_offsets is created with."
    )
    offsets_commit_timeout_ms: int = declare(
        int32(1), 5000, "Longest wait for a commit to be stored."
    )

    transaction_max_timeout_ms: int = declare(
        int32(1), 900_000, "Longest transaction timeout that a producer may ask for."
    )
    transactional_id_expiration_ms: int = declare(
        int32(1), 168 * _HOUR_MS, "Idle time after which a transactional id is forgotten."
    )
    transaction_abort_timed_out_transaction_cleanup_interval_ms: int = declare(
        int32(1), 10_000, "Time between checks for transactions that are past their timeout."
    )
    transaction_remove_expired_transaction_cleanup_interval_ms: int = declare(
        int32(1), _HOUR_MS, "Time between checks for idle transactional ids."
    )
    transaction_state_log_num_partitions: int = declare(
        int32(1), 50, "Partitions that __transaction_state is created with."
    )
    transaction_state_log_replication_factor: int = declare(
        int16(1),
        3,
        "Replicas of __transaction_state. A smaller cluster creates it with fewer, and adds them "
        "as brokers join.",
    )
    transaction_state_log_min_isr: int = declare(
        int32(1), 2, "min.insync.replicas that __transaction_state is created with."
    )
    transaction_state_log_segment_bytes: int = declare(
        int32(1 << 20), 100 << 20, "Segment size that __transaction_state is created with."
    )
    add_partitions_to_txn_retry_backoff_ms: int = declare(
        int32(1), 20, "Pause between tries to add a partition while the last transaction ends."
    )
    add_partitions_to_txn_retry_backoff_max_ms: int = declare(
        int32(0), 100, "How long a write waits for the producer's previous transaction to end."
    )
