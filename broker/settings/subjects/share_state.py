"""Where share groups keep their progress and their dead letters."""

from ottla.broker.settings.declaration import Settings, declare
from ottla.broker.settings.values import BOOLEAN, STRING, int16, int32


class ShareStateSettings(Settings):
    share_coordinator_state_topic_num_partitions: int = declare(
        int32(1), 50, "Partitions that __share_group_state is created with."
    )
    share_coordinator_state_topic_replication_factor: int = declare(
        int16(1),
        3,
        "Replicas of __share_group_state. A smaller cluster creates it with fewer, and adds them "
        "as brokers join.",
    )
    share_coordinator_state_topic_min_isr: int = declare(
        int16(1), 2, "min.insync.replicas that __share_group_state is created with."
    )
    share_coordinator_state_topic_segment_bytes: int = declare(
        int32(1 << 20),
        16 << 20,
        "Segment size that __share_group_state is created with. It is smaller than Kafka's, since "
        "queues wait while a new coordinator reads what is not compacted yet.",
    )
    share_coordinator_write_timeout_ms: int = declare(
        int32(1), 5000, "Longest wait for a share group's acknowledgement to be stored."
    )
    errors_deadletterqueue_auto_create_topics_enable: bool = declare(
        BOOLEAN, False, "Whether a share group's dead-letter topic is created on first use."
    )
    errors_deadletterqueue_topic_name_prefix: str = declare(
        STRING, "dlq.", "What the name of a dead-letter topic must start with."
    )
