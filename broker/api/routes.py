"""Which module serves which request. Each is imported on first use, for a quick start."""

import importlib
from collections.abc import Iterator

import trio

from ottla.broker.api.dispatch import ROUTES, Route

_FIRST_PRIVATE_KEY = 30_000
_QUIET_START_S = 2
TELEMETRY_KEYS = (71, 72)
# Log folders, telemetry, share groups, Streams groups and backups are loaded only when asked for.
_RARELY_USED = frozenset([34, 35, *TELEMETRY_KEYS, 74, *range(76, 94), *range(30_010, 30_030)])
# Version 0 of the share groups' requests was a preview, which only Kafka 4.0 had.
_PREVIEWED = range(76, 80)

# By API key: the module whose import registers all of its handlers, and its newest version.
_SERVED = {
    0: ("legacy_produce", 13),  # Produce
    1: ("legacy_fetch", 18),  # Fetch
    2: ("list_offsets", 11),  # ListOffsets
    3: ("metadata", 13),  # Metadata
    8: ("offset_commit", 10),  # OffsetCommit
    9: ("offset_fetch", 10),  # OffsetFetch
    10: ("find_coordinator", 6),  # FindCoordinator
    11: ("group_membership", 9),  # JoinGroup
    12: ("group_membership", 4),  # Heartbeat
    13: ("group_membership", 5),  # LeaveGroup
    14: ("group_membership", 5),  # SyncGroup
    15: ("group_admin", 6),  # DescribeGroups
    16: ("group_admin", 5),  # ListGroups
    17: ("sasl", 1),  # SaslHandshake
    18: ("api_versions", 5),  # ApiVersions
    19: ("create_topics", 7),  # CreateTopics
    20: ("delete_topics", 6),  # DeleteTopics
    21: ("delete_records", 2),  # DeleteRecords
    22: ("init_producer_id", 5),  # InitProducerId
    23: ("offset_for_leader_epoch", 4),  # OffsetForLeaderEpoch
    24: ("transactions", 5),  # AddPartitionsToTxn
    25: ("transactions", 4),  # AddOffsetsToTxn
    26: ("transactions", 5),  # EndTxn
    27: ("write_txn_markers", 2),  # WriteTxnMarkers
    28: ("offset_commit", 6),  # TxnOffsetCommit
    29: ("acls", 3),  # DescribeAcls
    30: ("acls", 3),  # CreateAcls
    31: ("acls", 3),  # DeleteAcls
    32: ("describe_configs", 4),  # DescribeConfigs
    33: ("alter_configs", 2),  # AlterConfigs
    34: ("alter_replica_log_dirs", 2),  # AlterReplicaLogDirs
    35: ("describe_log_dirs", 5),  # DescribeLogDirs
    36: ("sasl", 2),  # SaslAuthenticate
    37: ("create_partitions", 3),  # CreatePartitions
    42: ("group_admin", 3),  # DeleteGroups
    43: ("elect_leaders", 2),  # ElectLeaders
    44: ("alter_configs", 1),  # IncrementalAlterConfigs
    45: ("reassignments", 1),  # AlterPartitionReassignments
    46: ("reassignments", 0),  # ListPartitionReassignments
    47: ("group_admin", 0),  # OffsetDelete
    48: ("describe_client_quotas", 1),  # DescribeClientQuotas
    49: ("alter_client_quotas", 1),  # AlterClientQuotas
    50: ("scram_credentials", 0),  # DescribeUserScramCredentials
    51: ("scram_credentials", 0),  # AlterUserScramCredentials
    60: ("describe_cluster", 2),  # DescribeCluster
    61: ("transaction_admin", 0),  # DescribeProducers
    65: ("transaction_admin", 0),  # DescribeTransactions
    66: ("transaction_admin", 2),  # ListTransactions
    68: ("consumer_group", 1),  # ConsumerGroupHeartbeat
    69: ("consumer_group", 1),  # ConsumerGroupDescribe
    71: ("telemetry", 0),  # GetTelemetrySubscriptions
    72: ("telemetry", 0),  # PushTelemetry
    74: ("list_config_resources", 1),  # ListConfigResources
    75: ("describe_topic_partitions", 0),  # DescribeTopicPartitions
    76: ("share_group", 1),  # ShareGroupHeartbeat
    77: ("share_group", 1),  # ShareGroupDescribe
    78: ("share_fetch", 2),  # ShareFetch
    79: ("share_acknowledge", 2),  # ShareAcknowledge
    88: ("streams_group", 1),  # StreamsGroupHeartbeat
    89: ("streams_group", 1),  # StreamsGroupDescribe
    90: ("share_offsets", 1),  # DescribeShareGroupOffsets
    91: ("share_offsets", 0),  # AlterShareGroupOffsets
    92: ("share_offsets", 0),  # DeleteShareGroupOffsets
    93: ("streams_group", 0),  # StreamsGroupTopologyDescriptionUpdate
    30_000: ("control", 0),  # Control
    30_001: ("clean_offsets", 0),  # CleanOffsets
    30_002: ("proof", 0),  # Proof
    30_003: ("read_copy", 0),  # ReadCopy
    30_010: ("backup", 0),  # BackupStep
    30_011: ("backup", 0),  # BackupRead
    30_020: ("share_state", 0),  # ShareState
    30_021: ("share_dead_letters", 0),  # WriteDeadLetters
}


def oldest_version(api_key: int) -> int:
    return 1 if api_key in _PREVIEWED else 0


def newest_versions(with_private: bool) -> dict[int, int]:
    """By API key, without importing a handler. Every version from the oldest on is served."""
    return {
        key: newest
        for key, (_, newest) in _SERVED.items()
        if with_private or key < _FIRST_PRIVATE_KEY
    }


def find_route(api_key: int) -> Route | None:
    if api_key not in _SERVED:
        return None
    importlib.import_module(f"ottla.broker.api.{_SERVED[api_key][0]}")
    return ROUTES[api_key]


def all_routes() -> dict[int, Route]:
    return {key: route for key in _SERVED if (route := find_route(key))}


def usual_routes() -> Iterator[Route]:
    """Imports each in its turn."""
    return (route for key in _SERVED if key not in _RARELY_USED and (route := find_route(key)))


async def load_routes_soon() -> None:
    """So that most brokers do not depend for long on files that an upgrade may replace."""
    await trio.sleep(_QUIET_START_S)
    for _ in usual_routes():
        await trio.lowlevel.checkpoint()
