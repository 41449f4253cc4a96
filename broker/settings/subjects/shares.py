"""Share groups: the broker's settings, and those that one group can have."""

import re

from ottla.broker.settings.declaration import Settings, declare
from ottla.broker.settings.subjects.coordinators import assignor_offload
from ottla.broker.settings.values import BOOLEAN, STRING, any_of, int32, one_of

_BY_DURATION = "by_duration:"
_DURATION = (
    r"(?i)([-+]?)P(?=.)(?:([-+]?[0-9]{1,18})D)?"
    r"(?:T(?=.)(?:([-+]?[0-9]{1,18})H)?(?:([-+]?[0-9]{1,18})M)?"
    r"(?:([-+]?[0-9]{1,18}(?:[.,][0-9]{0,9})?)S)?)?"
)
_UNITS_MS = 86_400_000, 3_600_000, 60_000, 1000


class ShareSettings(Settings):
    group_share_session_timeout_ms: int = declare(
        int32(1), 45_000, "How long a member of a share group may be silent before it is dropped."
    )
    group_share_min_session_timeout_ms: int = declare(
        int32(1), 45_000, "Lowest share.session.timeout.ms that a group may set."
    )
    group_share_max_session_timeout_ms: int = declare(
        int32(1), 60_000, "Highest share.session.timeout.ms that a group may set."
    )
    group_share_heartbeat_interval_ms: int = declare(
        int32(1), 5000, "Time between the heartbeats of a share group's members."
    )
    group_share_min_heartbeat_interval_ms: int = declare(
        int32(1), 5000, "Lowest share.heartbeat.interval.ms that a group may set."
    )
    group_share_max_heartbeat_interval_ms: int = declare(
        int32(1), 15_000, "Highest share.heartbeat.interval.ms that a group may set."
    )
    group_share_assignment_interval_ms: int = declare(
        int32(0), 1000, "Least time between two assignments of a share group."
    )
    group_share_min_assignment_interval_ms: int = declare(
        int32(0), 0, "Lowest share.assignment.interval.ms that a group may set."
    )
    group_share_max_assignment_interval_ms: int = declare(
        int32(0), 15_000, "Highest share.assignment.interval.ms that a group may set."
    )
    group_share_assignor_offload_enable: bool = assignor_offload(live=True)
    group_share_record_lock_duration_ms: int = declare(
        int32(1000, 3_600_000), 30_000, "How long a record stays with the member that fetched it."
    )
    group_share_min_record_lock_duration_ms: int = declare(
        int32(1000, 30_000), 15_000, "Lowest share.record.lock.duration.ms that a group may set."
    )
    group_share_max_record_lock_duration_ms: int = declare(
        int32(30_000, 3_600_000),
        60_000,
        "Highest share.record.lock.duration.ms that a group may set.",
    )
    group_share_delivery_count_limit: int = declare(
        int32(2, 10), 5, "Most times that a share group is given one record."
    )
    group_share_min_delivery_count_limit: int = declare(
        int32(2, 5), 2, "Lowest share.delivery.count.limit that a group may set."
    )
    group_share_max_delivery_count_limit: int = declare(
        int32(5, 25), 10, "Highest share.delivery.count.limit that a group may set."
    )
    group_share_partition_max_record_locks: int = declare(
        int32(100, 10_000), 2000, "Most records of a partition that a share group has in flight."
    )
    group_share_min_partition_max_record_locks: int = declare(
        int32(100, 2000), 100, "Lowest share.partition.max.record.locks that a group may set."
    )
    group_share_max_partition_max_record_locks: int = declare(
        int32(2000, 10_000), 4000, "Highest share.partition.max.record.locks that a group may set."
    )
    group_share_max_size: int = declare(int32(1, 1000), 200, "Most members in a share group.")
    group_share_max_share_sessions: int = declare(
        int32(1), 2000, "Most share sessions on one broker."
    )
    group_share_max_partitions: int = declare(
        int32(1),
        20_000,
        "ottla only: most partitions that share groups read on one broker, counted once for each "
        "group.",
    )
    group_share_max_records: int = declare(
        int32(1),
        400_000,
        "ottla only: most records that all share groups have in flight on one broker. Beyond it, "
        "each partition delivers only a few at a time.",
    )
    group_share_assignors: tuple[str, ...] = declare(
        any_of("simple").only(bool, "simple"), ("simple",), "The assignor of share groups."
    )


def _duration_ms(reset: str) -> int | None:
    """Of `by_duration:` and a duration in ISO 8601. None for other text, or a negative one."""
    match = reset.startswith(_BY_DURATION) and re.fullmatch(_DURATION, reset[len(_BY_DURATION) :])
    if not match:
        return None
    sign, *amounts = match.groups("0")
    total_ms = sum(
        float(amount.replace(",", ".")) * unit_ms
        for amount, unit_ms in zip(amounts, _UNITS_MS, strict=True)
    )
    total_ms = -total_ms if sign == "-" else total_ms
    return round(total_ms) if 0 <= total_ms < 2**63 else None


class ShareGroupSettings(Settings):
    share_session_timeout_ms: int = declare(
        int32(1), None, "How long a member of the share group may be silent before it is dropped."
    )
    share_heartbeat_interval_ms: int = declare(
        int32(1), None, "Time between the heartbeats of the share group's members."
    )
    share_assignment_interval_ms: int = declare(
        int32(0), None, "Least time between two assignments of the share group."
    )
    share_assignor_offload_enable: bool = assignor_offload()
    share_record_lock_duration_ms: int = declare(
        int32(1000), None, "How long a record stays with the member that fetched it."
    )
    share_delivery_count_limit: int = declare(
        int32(2), None, "Most times that the group is given one record."
    )
    share_partition_max_record_locks: int = declare(
        int32(100), None, "Most records of a partition that the group has in flight."
    )
    share_auto_offset_reset: str = declare(
        STRING.only(
            lambda text: text in ("earliest", "latest") or _duration_ms(text) is not None,
            "earliest, latest, or by_duration: and a duration such as PT1H",
        ),
        "latest",
        "Where the group starts in a partition that it has not read: `earliest`, `latest`, or "
        "some time ago, as in `by_duration:PT1H`.",
    )
    share_isolation_level: str = declare(
        one_of("read_committed", "read_uncommitted"),
        "read_uncommitted",
        "`read_committed` leaves out the records of open and aborted transactions.",
    )
    share_renew_acknowledge_enable: bool = declare(
        BOOLEAN, True, "Lets a member renew its lock on a record."
    )
    errors_deadletterqueue_topic_name: str = declare(
        STRING.only(lambda name: not name.startswith("__"), "a name that does not start with __"),
        "",
        "The topic that takes what the share group rejects, or is given too often.",
    )
    errors_deadletterqueue_copy_record_enable: bool = declare(
        BOOLEAN, False, "Puts the record's key and value in its dead letter."
    )

    share_redelivery_backoff_ms: int = declare(
        int32(0),
        0,
        "How long a released record waits before its second delivery. The wait doubles for each "
        "later one. Not in Kafka.",
        internal=True,
    )
    share_redelivery_backoff_max_ms: int = declare(
        int32(0), 3_600_000, "Longest wait of a released record. Not in Kafka.", internal=True
    )
    share_deliver_at_timestamp_enable: bool = declare(
        BOOLEAN,
        False,
        "Holds a record back until the time in its timestamp. Not in Kafka.",
        internal=True,
    )

    @property
    def share_reset_duration_ms(self) -> int | None:
        """How long ago the group starts, or None for `earliest` and `latest`."""
        return _duration_ms(self.share_auto_offset_reset)
