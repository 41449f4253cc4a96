"""Every version of every API, with no login, no permission, and just what the API declares.

The expected codes are Apache Kafka's: `--broker=kafka` runs the same against it.
"""

import ssl
import uuid
from types import SimpleNamespace

import pytest

from harness.requests.batches import Record, build
from harness.requests.grants import acl, grant
from harness.topics import create_topic
from harness.waiting import wait_until
from harness.wire import Connection
from ottla.broker.api.needs import CLUSTER, GROUP, TOPIC, TRANSACTIONAL_ID, Anyone
from ottla.broker.api.routes import TELEMETRY_KEYS, all_routes
from ottla.broker.transport.proof import ProofRequest
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.api_versions import ApiVersionsRequest
from ottla.protocol.messages.metadata import MetadataRequest, MetadataRequestTopic
from ottla.protocol.messages.sasl_handshake import SaslHandshakeRequest
from ottla.protocol.schema import Struct

pytestmark = pytest.mark.long

REFUSALS = {code for code in ErrorCode if code.name.endswith("AUTHORIZATION_FAILED")}
# What a user without any permission is told. A new API fails here until it is listed.
EXPECTED = {
    ErrorCode.TOPIC_AUTHORIZATION_FAILED: """Produce Fetch ListOffsets Metadata CreateTopics
        DeleteTopics DeleteRecords OffsetForLeaderEpoch DescribeConfigs AlterConfigs
        IncrementalAlterConfigs CreatePartitions DescribeProducers DescribeTopicPartitions""",
    ErrorCode.GROUP_AUTHORIZATION_FAILED: """OffsetCommit OffsetFetch FindCoordinator JoinGroup
        Heartbeat LeaveGroup SyncGroup DescribeGroups DeleteGroups OffsetDelete
        DescribeShareGroupOffsets AlterShareGroupOffsets DeleteShareGroupOffsets
        StreamsGroupHeartbeat StreamsGroupDescribe StreamsGroupTopologyDescriptionUpdate
        ShareFetch ShareAcknowledge
        ConsumerGroupHeartbeat ConsumerGroupDescribe ShareGroupHeartbeat ShareGroupDescribe""",
    ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: """InitProducerId AddPartitionsToTxn
        AddOffsetsToTxn EndTxn TxnOffsetCommit DescribeTransactions""",
    ErrorCode.CLUSTER_AUTHORIZATION_FAILED: """WriteTxnMarkers DescribeAcls CreateAcls DeleteAcls
        DescribeLogDirs ElectLeaders AlterPartitionReassignments ListPartitionReassignments
        DescribeClientQuotas AlterClientQuotas AlterReplicaLogDirs DescribeUserScramCredentials
        AlterUserScramCredentials ListConfigResources
        Control Proof BackupStep BackupRead ShareState
        WriteDeadLetters""",
    # These leave out what the user may not see.
    None: """ApiVersions SaslHandshake SaslAuthenticate ListGroups ListTransactions DescribeCluster
        CleanOffsets ReadCopy GetTelemetrySubscriptions PushTelemetry""",
}
CODES = {api: code for code, apis in EXPECTED.items() for api in apis.split()}
VALUES = {
    "acks": 1,
    "replica_id": -1,
    "session_epoch": -1,
    "timeout_ms": 1000,
    "transaction_timeout_ms": 10_000,
    "resource_type": 2,
    "resource_types": [2],
    "resource_type_filter": 2,
    "pattern_type_filter": 3,
    "operation": 3,
    "permission_type": 3,
    "num_partitions": 1,
    "replication_factor": 1,
    "assignments": [],
    "configs": [],
    "forgotten_topics_data": [],
    "client_software_name": "test",
    "client_software_version": "1",
    "member_id": "member",
    "member_epoch": 5,
    "entity_type": "user",
    "protocol_type": "consumer",
    "protocol_name": "range",
}

every_api = pytest.mark.parametrize(
    "route",
    [
        pytest.param(
            route,
            id=route.request_class.__name__.removesuffix("Request"),
            marks=[] if route.is_advertised else pytest.mark.differs("ottla's own request"),
        )
        for _, route in sorted(all_routes().items())
    ],
)


def api_of(route):
    return route.request_class.__name__.removesuffix("Request")


def is_for_brokers(route, version):
    """No permission is enough for these."""
    if api_of(route).startswith("Backup"):
        return False
    return not route.is_advertised or (api_of(route) == "AddPartitionsToTxn" and version >= 4)


def filled(cls, version, world):
    """A request with one of everything, about the world's topic, group and transactional id."""
    message = cls()
    for row in cls.FIELDS:
        if not row.exists_in(version) or row.tag is not None:
            continue
        if row.name in VALUES:
            value = VALUES[row.name]
        elif (cls, row.name) == (SaslHandshakeRequest, "mechanism"):
            value = world.mechanism
        elif row.name == "group_id" and not row.is_array:
            value = world.name
        elif row.name == "topic_id":
            value = message.topic_id if cls is MetadataRequestTopic else world.topic_id
        elif row.name == "cluster_id" and row.default is not None:
            value = "another"
        elif row.kind == "records":
            value = build(Record())
        elif row.kind == "string" and (row.is_array or row.default is not None):
            value = [world.name] if row.is_array else world.name
        elif row.is_array:
            value = [0] if isinstance(row.kind, str) else [filled(row.kind, version, world)]
        else:
            continue
        setattr(message, row.name, value)
    return message


def codes_in(value):
    if isinstance(value, list):
        return {code for item in value for code in codes_in(item)}
    if not isinstance(value, Struct):
        return set()
    found = {getattr(value, name, 0) for name in ("error_code", "partition_error_code")} - {0}
    return found.union(*(codes_in(getattr(value, row.name)) for row in value.FIELDS))


@pytest.fixture(scope="module")
def served(secured):
    with Connection(secured.broker.address) as connection:
        return {each.api_key: each for each in connection.call(ApiVersionsRequest(), 0).api_keys}


@pytest.fixture
def versions(secured, served, route):
    key = route.request_class.API_KEY
    if not secured.broker.is_kafka or key in TELEMETRY_KEYS:  # Served, even if not offered.
        return sorted(route.handlers)
    lowest = max(served[key].min_version, 3 * (key == 0))
    return [v for v in sorted(route.handlers) if lowest <= v <= served[key].max_version]


def new_world(secured, mechanism):
    name = create_topic(secured.broker, f"every-{uuid.uuid4().hex[:8]}")
    with Connection(secured.broker.address) as connection:
        asked = MetadataRequest(topics=[MetadataRequestTopic(name=name)])
        [topic] = wait_until(
            lambda: [t for t in connection.call(asked).topics if t.partitions], name
        )
    return SimpleNamespace(name=name, topic_id=topic.topic_id, mechanism=mechanism)


@pytest.fixture(scope="module")
def world(secured):
    return new_world(secured, "PLAIN")


def answer(connection, route, version, world):
    request = filled(route.request_class, version, world)
    return codes_in(connection.call(request, version))


@every_api
def test_without_a_login(secured, route, versions, world):
    key = route.request_class.API_KEY
    with secured.connect() as connection:
        if key in (ApiVersionsRequest.API_KEY, SaslHandshakeRequest.API_KEY):
            assert answer(connection, route, versions[-1], world) == set()
        else:
            with pytest.raises((ConnectionError, ssl.SSLError)):
                answer(connection, route, versions[-1], world)


@every_api
def test_without_a_permission(secured, route, versions, world):
    api = api_of(route)
    for version in versions:
        expected = CODES[api]
        if api == "AddPartitionsToTxn" and version >= 4:
            expected = ErrorCode.CLUSTER_AUTHORIZATION_FAILED
        elif api == "DescribeLogDirs" and version < 3:
            expected = None
        with secured.connect("nobody") as connection:
            found = answer(connection, route, version, world)
        assert found == {expected} if expected else not found & REFUSALS, (version, found)


@every_api
def test_with_just_the_declared_permissions(secured, route, versions, tmp_path):
    world, needs = new_world(secured, "OAUTHBEARER"), route.needs[versions[0]]
    needs = {*needs, *route.needs[versions[-1]]}
    names = {
        CLUSTER: "kafka-cluster",
        **dict.fromkeys((TOPIC, GROUP, TRANSACTIONAL_ID), world.name),
    }
    if api_of(route) == "BackupStep":
        names[TOPIC] = "*"
    acls = [
        acl(world.name, need.operation, kind, names[kind])
        for need in needs
        if not isinstance(need, Anyone)
        for kind in [need.resource_type or TOPIC]
    ]
    if acls:
        grant(secured, *acls)
    # A token is the quickest way to a new user.
    (tmp_path / "token").write_text(secured.security.issuer.token(world.name, 600))
    token = {"sasl.oauthbearer.token.endpoint.url": (tmp_path / "token").as_uri()}
    with secured.connect("admin", "OAUTHBEARER", **token) as connection:
        if route.request_class is ProofRequest:
            # It gets as far as the handler, which takes it only from the brokers' listener.
            with pytest.raises((ConnectionError, ssl.SSLError)):
                answer(connection, route, 0, world)
            return
        for version in versions[-1:] if route.request_class is SaslHandshakeRequest else versions:
            found = answer(connection, route, version, world) & REFUSALS
            if is_for_brokers(route, version) and not secured.broker.is_kafka:
                assert found == {ErrorCode.CLUSTER_AUTHORIZATION_FAILED} or not CODES[api_of(route)]
            else:
                assert not found, version
