"""Streams groups: what the broker sets for all, and what one group can set for itself."""

from ottla.broker.settings.declaration import Settings, declare
from ottla.broker.settings.subjects.coordinators import assignor_offload
from ottla.broker.settings.values import LIST, any_of, int32, int64, one_of

_DESCRIPTIONS_IN_MEMORY = "org.apache.kafka.server.streams.InMemoryTopologyDescriptionPlugin"
_TAGS = LIST.only(all, "a comma-separated list of client tags' keys")
_NO_WARM_UP = "no warm-up task is assigned, as in Kafka 4.4"


class StreamsSettings(Settings):
    group_streams_session_timeout_ms: int = declare(
        int32(1), 45_000, "How long a member of a Streams group may be silent before it is dropped."
    )
    group_streams_min_session_timeout_ms: int = declare(
        int32(1), 45_000, "Lowest streams.session.timeout.ms that a group may set."
    )
    group_streams_max_session_timeout_ms: int = declare(
        int32(1), 60_000, "Highest streams.session.timeout.ms that a group may set."
    )
    group_streams_heartbeat_interval_ms: int = declare(
        int32(1), 5000, "Time between the heartbeats of a Streams group's members."
    )
    group_streams_min_heartbeat_interval_ms: int = declare(
        int32(1), 5000, "Lowest streams.heartbeat.interval.ms that a group may set."
    )
    group_streams_max_heartbeat_interval_ms: int = declare(
        int32(1), 15_000, "Highest streams.heartbeat.interval.ms that a group may set."
    )
    group_streams_assignment_interval_ms: int = declare(
        int32(0), 1000, "Least time between two assignments of a Streams group."
    )
    group_streams_min_assignment_interval_ms: int = declare(
        int32(0), 0, "Lowest streams.assignment.interval.ms that a group may set."
    )
    group_streams_max_assignment_interval_ms: int = declare(
        int32(0), 15_000, "Highest streams.assignment.interval.ms that a group may set."
    )
    group_streams_initial_rebalance_delay_ms: int = declare(
        int32(0), 3000, "How long an empty Streams group's first assignment waits for more members."
    )
    group_streams_max_size: int = declare(int32(1), 10_000, "Most members in a Streams group.")
    group_streams_num_standby_replicas: int = declare(
        int32(0), 0, "Standbys of each task that has state."
    )
    group_streams_max_standby_replicas: int = declare(
        int32(0), 2, "Highest streams.num.standby.replicas that a group may set."
    )
    group_streams_rack_aware_assignment_tags: tuple[str, ...] = declare(
        _TAGS, (), "Client tags in which a task's standbys should differ from it and each other."
    )
    group_streams_assignors: tuple[str, ...] = declare(
        any_of("sticky").only(bool, "sticky"), ("sticky",), "The assignors of Streams groups."
    )
    group_streams_task_offset_interval_ms: int = declare(
        int32(1), 60_000, "How often members report how far their state goes.", internal=True
    )
    group_streams_min_task_offset_interval_ms: int = declare(
        int32(1),
        15_000,
        "Lowest streams.task.offset.interval.ms that a group may set.",
        internal=True,
    )
    group_streams_acceptable_recovery_lag: int = declare(
        int64(0), 10_000, "The lag at which members take state for caught up.", internal=True
    )
    group_streams_num_warmup_replicas: int = declare(
        int32(0), 2, "Most warm-up tasks of a Streams group.", internal=True, inert=_NO_WARM_UP
    )
    group_streams_max_warmup_replicas: int = declare(
        int32(0), 20, "Highest streams.num.warmup.replicas that a group may set.", internal=True
    )
    group_streams_assignor_offload_enable: bool = assignor_offload(live=True)
    group_streams_topology_description_plugin_class: str | None = declare(
        one_of(_DESCRIPTIONS_IN_MEMORY),
        None,
        "Has applications send their graph of processors, for administrators to see.",
    )


class StreamsGroupSettings(Settings):
    streams_session_timeout_ms: int = declare(
        int32(1), None, "How long a member of the group may be silent before it is dropped."
    )
    streams_heartbeat_interval_ms: int = declare(
        int32(1), None, "Time between the heartbeats of the group's members."
    )
    streams_assignment_interval_ms: int = declare(
        int32(0), None, "Least time between two assignments of the group."
    )
    streams_initial_rebalance_delay_ms: int = declare(
        int32(0), None, "How long the group, when empty, waits for more members before it assigns."
    )
    streams_num_standby_replicas: int = declare(
        int32(0), None, "Standbys of each task that has state."
    )
    streams_rack_aware_assignment_tags: tuple[str, ...] = declare(
        _TAGS, None, "Client tags in which a task's standbys should differ from it and each other."
    )
    streams_assignor_name: str | None = declare(one_of("sticky"), None, "The group's assignor.")
    streams_task_offset_interval_ms: int = declare(
        int32(1), None, "How often members report how far their state goes.", internal=True
    )
    streams_acceptable_recovery_lag: int = declare(
        int64(0), None, "The lag at which members take state for caught up.", internal=True
    )
    streams_num_warmup_replicas: int = declare(
        int32(0), None, "Most warm-up tasks of the group.", internal=True, inert=_NO_WARM_UP
    )
    streams_assignor_offload_enable: bool = assignor_offload()
