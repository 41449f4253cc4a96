"""The settings of a topic."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ottla.broker.settings.declaration import Settings, declare
from ottla.broker.settings.values import (
    BOOLEAN,
    INT_MAX,
    LIST,
    LONG_MAX,
    RATIO,
    any_of,
    int32,
    int64,
    one_of,
)

_NO_TIERS = "there is no tiered storage"

_DAY_MS = 86_400_000
_REPLICAS = LIST.only(
    lambda items: items == ("*",) or all(re.fullmatch("([0-9]+:[0-9]+)?", i) for i in items),
    "* or a comma-separated list of PARTITION:BROKER",
)


class Restored(NamedTuple):
    """When the cluster was restored, and for how long its records had lain in backups."""

    at_ms: int = 0
    age_ms: int = 0


class TopicSettings(Settings):
    """What applies to one topic. `BrokerSettings.for_topic` builds it."""

    restored: Restored

    cleanup_policy: tuple[str, ...] = declare(
        any_of("compact", "delete"),
        ("delete",),
        "With delete in the list, retention removes old segments. With compact, only the latest "
        "record of each key is kept, and records without a key are refused.",
    )
    retention_ms: int = declare(
        int64(-1), 7 * _DAY_MS, "Age at which a segment is deleted; -1 keeps it for ever."
    )
    retention_bytes: int = declare(
        int64(), -1, "Size of a partition above which its oldest segments go; -1 is no limit."
    )
    segment_bytes: int = declare(int32(1 << 20), 1 << 30, "Size at which a new segment starts.")
    internal_segment_bytes: int | None = declare(
        int32(), None, "For tests: replaces segment.bytes, and has no minimum.", internal=True
    )
    segment_ms: int = declare(int64(1), 7 * _DAY_MS, "Age at which a new segment starts.")
    segment_jitter_ms: int = declare(
        int64(0), 0, "Most time taken off segment.ms at random, so partitions roll apart."
    )
    segment_index_bytes: int = declare(
        int32(4), 10 << 20, "Size of a segment's index at which a new segment starts."
    )
    index_interval_bytes: int = declare(int32(0), 4096, "Bytes of log between index entries.")
    # Internal, so that tools which copy a topic's settings to Kafka do not meet it unasked.
    write_caching: bool = declare(
        BOOLEAN,
        False,
        "ottla only: whether writes are acknowledged without a sync, as Kafka does. "
        "That is faster, and a power cut can lose them.",
        internal=True,
    )
    flush_messages: int = declare(
        int64(1), LONG_MAX, "Number of unsynced records at which any write waits for a sync."
    )
    flush_ms: int = declare(
        int64(0),
        LONG_MAX,
        "Longest time that a record stays unsynced. Without write.caching, it is never more than "
        "a second.",
    )
    max_message_bytes: int = declare(
        int32(0), 1_048_588, "Largest record batch that is accepted, as stored."
    )
    min_insync_replicas: int = declare(
        int32(1), 1, "Fewest in-sync replicas that a write with acks=all needs."
    )
    message_timestamp_type: str = declare(
        one_of("CreateTime", "LogAppendTime"),
        "CreateTime",
        "Whether records keep the producer's timestamp or get the broker's.",
    )
    message_timestamp_before_max_ms: int = declare(
        int64(0), LONG_MAX, "How far a producer's timestamp may be behind the broker's clock."
    )
    message_timestamp_after_max_ms: int = declare(
        int64(0), 3_600_000, "How far a producer's timestamp may be ahead of the broker's clock."
    )
    compression_type: str = declare(
        one_of("uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"),
        "producer",
        "Codec of stored batches; producer keeps them as they arrive.",
    )
    compression_gzip_level: int = declare(
        int32(-1, 9).only(bool, "a whole number from 1 to 9, or -1"),
        -1,
        "Level at which the broker compresses to gzip; -1 is the codec's own default.",
    )
    compression_lz4_level: int = declare(
        int32(1, 17), 9, "Level at which the broker compresses to lz4."
    )
    compression_zstd_level: int = declare(
        int32(-131_072, 22), 3, "Level at which the broker compresses to zstd."
    )

    delete_retention_ms: int = declare(int64(0), _DAY_MS, "How long compaction keeps a tombstone.")
    min_compaction_lag_ms: int = declare(int64(0), 0, "Age below which a record is not compacted.")
    max_compaction_lag_ms: int = declare(
        int64(1), LONG_MAX, "Age at which a record is due for compaction."
    )
    min_cleanable_dirty_ratio: float = declare(
        RATIO, 0.5, "Uncompacted share of a log at which compaction starts."
    )
    file_delete_delay_ms: int = declare(
        int64(0), 60_000, "Wait before deleted files are removed, for reads under way to finish."
    )
    preallocate: bool = declare(
        BOOLEAN, False, "Whether a segment is created at full size.", inert="segments always grow"
    )
    max_decompressed_message_bytes: int = declare(
        int32(1, INT_MAX - 8),
        INT_MAX - 8,
        "Largest single record after decompression.",
        inert="single records are not measured",
    )
    unclean_leader_election_enable: bool = declare(
        BOOLEAN, False, "Whether a replica that is behind may become leader."
    )
    leader_replication_throttled_replicas: tuple[str, ...] = declare(
        _REPLICAS, (), "Replicas that are throttled as leaders."
    )
    follower_replication_throttled_replicas: tuple[str, ...] = declare(
        _REPLICAS, (), "Replicas that are throttled as followers."
    )
    errors_deadletterqueue_group_enable: bool = declare(
        BOOLEAN, False, "Whether share groups may put their dead letters here."
    )
    remote_storage_enable: bool = declare(
        BOOLEAN,
        False,
        "Whether old segments move to a remote tier; true is refused.",
        inert=_NO_TIERS,
    )
    remote_log_copy_disable: bool = declare(
        BOOLEAN, False, "Whether copying to the remote tier is paused.", inert=_NO_TIERS
    )
    remote_log_delete_on_disable: bool = declare(
        BOOLEAN, False, "Whether remote segments go when tiering is turned off.", inert=_NO_TIERS
    )
    remote_copy_lag_ms: int = declare(
        int64(-1), 0, "Age at which a segment is copied to the remote tier.", inert=_NO_TIERS
    )
    remote_copy_lag_bytes: int = declare(
        int64(-1), -1, "Newer bytes after which a segment is copied there.", inert=_NO_TIERS
    )
    local_retention_ms: int = declare(
        int64(-2), -2, "How long a tiered segment also stays on local disk.", inert=_NO_TIERS
    )
    local_retention_bytes: int = declare(
        int64(-2), -2, "How much of a tiered log also stays on local disk.", inert=_NO_TIERS
    )

    def __init__(
        self, values: Mapping[str, Any] | None = None, restored: Restored | None = None
    ) -> None:
        """`values` are already parsed, by Kafka's names. The rest take their defaults."""
        merged = {name: setting.default for name, setting in self.declared.items()}
        merged.update(values or {})
        if merged["internal.segment.bytes"] is not None:
            merged["segment.bytes"] = merged["internal.segment.bytes"]
        self._assign(merged | {"restored": restored or Restored()})
