"""What clients may take: connections, memory, and how many of each thing."""

from ottla.broker.settings.declaration import Settings, declare
from ottla.broker.settings.listeners import are_connection_overrides
from ottla.broker.settings.values import INT_MAX, STRING, int32, int64
from ottla.protocol.codec import USUAL_MAX_ENTRIES

CONNECTION_LIMITS = "max.connections", "max.connections.per.ip", "max.connections.per.ip.overrides"


class LimitSettings(Settings):
    socket_request_max_bytes: int = declare(
        int32(1), 100 << 20, "Largest request; a larger one closes its connection."
    )
    socket_send_buffer_bytes: int = declare(
        int32(-1), -1, "SO_SNDBUF of each connection; -1 lets the system tune it."
    )
    socket_receive_buffer_bytes: int = declare(
        int32(-1), -1, "SO_RCVBUF of each connection; -1 lets the system tune it."
    )
    socket_listen_backlog_size: int = declare(
        int32(1), 50, "Connections that may wait to be accepted."
    )
    connections_max_idle_ms: int = declare(
        int64(), 600_000, "Idle time after which a connection is closed; negative is never."
    )
    max_connections: int = declare(
        int32(0),
        10_000,
        "Most connections of clients; any more are closed. It cannot be set to 0 live.",
        live=True,
    )
    max_connections_per_ip: int = declare(
        int32(0), INT_MAX, "Most connections from one address.", live=True
    )
    max_connections_per_ip_overrides: str = declare(
        STRING.only(are_connection_overrides, "a list of IP_ADDRESS:COUNT"),
        "",
        "Addresses that have another limit.",
        live=True,
    )
    queued_max_request_bytes: int = declare(
        int64(),
        256 << 20,
        "Memory for requests that are arriving. Decoded requests may take half as much again. -1 "
        "is no limit.",
    )
    queued_max_response_bytes: int = declare(
        int64(), 256 << 20, "ottla only: memory for replies that wait to be read. -1 is no limit."
    )
    max_request_entries: int = declare(
        int32(100),
        USUAL_MAX_ENTRIES,
        "ottla only: most array elements in a request. Each 256 bytes of a field other than "
        "records count as one.",
    )
    max_inflated_batch_bytes: int = declare(
        int32(4 << 20, 128 << 20),
        128 << 20,
        "ottla only: largest size of a produced batch after decompression.",
        live=True,
    )
    max_partitions: int = declare(
        int32(1),
        100_000,
        "ottla only: most partitions in the cluster. The value on the controller applies.",
    )
    max_groups: int = declare(
        int32(1), 100_000, "ottla only: most groups that this broker coordinates.", live=True
    )
    groups_max_bytes: int = declare(
        int64(1 << 20),
        256 << 20,
        "ottla only: memory for groups, their members, their offsets and share groups' progress.",
        live=True,
    )
    transactions_max_bytes: int = declare(
        int64(1 << 20),
        256 << 20,
        "ottla only: memory for transactional ids and their transactions.",
        live=True,
    )
    consumers_tree_max_bytes: int = declare(
        int64(0),
        32 << 20,
        "ottla only: most bytes that groups may take under /consumers in the metadata store.",
    )
    max_transactional_ids: int = declare(
        int32(1),
        1_000_000,
        "ottla only: most transactional ids that this broker coordinates.",
        live=True,
    )
    max_producer_ids_per_partition: int = declare(
        int32(1),
        100_000,
        "ottla only: most producer ids that a partition remembers. It forgets the idlest.",
        live=True,
    )
    max_producer_ids: int = declare(
        int32(1), 500_000, "ottla only: the same, for all of a broker's partitions.", live=True
    )
    fetch_max_bytes: int = declare(int32(1024), 55 << 20, "Most record bytes in a Fetch reply.")
    max_request_partition_size_limit: int = declare(
        int32(1), 2000, "Most partitions in a DescribeTopicPartitions reply."
    )
    telemetry_max_bytes: int = declare(
        int32(1), 1 << 20, "Largest push of a client's metrics, also once it is decompressed."
    )
    telemetry_max_series: int = declare(
        int32(0), 50_000, "ottla only: most series that are kept of all clients' metrics together."
    )
    quota_window_num: int = declare(int32(1), 11, "Windows over which a client's rate is measured.")
    quota_window_size_seconds: int = declare(
        int32(1), 1, "Length of each window over which a client's rate is measured."
    )
