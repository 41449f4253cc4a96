"""DescribeCluster, DescribeLogDirs and AlterReplicaLogDirs."""

import pytest

from compat_tests.wire.test_metadata import ALL_CLUSTER_OPERATIONS
from harness.requests.batches import build
from harness.requests.client import metadata_request, new_name, versions
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.alter_replica_log_dirs import (
    AlterReplicaLogDir,
    AlterReplicaLogDirsRequest,
    AlterReplicaLogDirTopic,
)
from ottla.protocol.messages.describe_cluster import DescribeClusterRequest
from ottla.protocol.messages.describe_log_dirs import DescribableLogDirTopic, DescribeLogDirsRequest
from ottla.protocol.schema import INT32_MIN


def log_dirs_request(**partitions_by_topic):
    topics = [DescribableLogDirTopic(topic=t, partitions=p) for t, p in partitions_by_topic.items()]
    return DescribeLogDirsRequest(topics=topics)


@pytest.mark.parametrize("version", versions(0, 2))
def test_every_version_describes_the_cluster_as_metadata_does(broker, client, version):
    response = client.call(DescribeClusterRequest(), version)
    assert (response.error_code, response.error_message, response.endpoint_type) == (0, None, 1)
    assert response.cluster_id == client.call(metadata_request()).cluster_id
    assert response.controller_id == broker.node_id
    assert [(b.broker_id, (b.host, b.port), b.rack, b.is_fenced) for b in response.brokers] == [
        (broker.node_id, broker.address, None, False)
    ]
    assert response.cluster_authorized_operations == INT32_MIN


def test_every_cluster_operation_is_authorized_without_an_authorizer(client):
    response = client.call(DescribeClusterRequest(include_cluster_authorized_operations=True))
    assert response.cluster_authorized_operations == ALL_CLUSTER_OPERATIONS


@pytest.mark.parametrize(
    ("endpoint_type", "error"),
    [
        (2, ErrorCode.MISMATCHED_ENDPOINT_TYPE),
        (0, ErrorCode.UNSUPPORTED_ENDPOINT_TYPE),
        (3, ErrorCode.UNSUPPORTED_ENDPOINT_TYPE),
    ],
)
def test_a_broker_describes_only_brokers(client, endpoint_type, error):
    response = client.call(DescribeClusterRequest(endpoint_type=endpoint_type))
    assert (response.error_code, response.brokers, response.controller_id) == (error, [], -1)
    assert response.error_message


@pytest.mark.parametrize("version", versions(0, 5, kafka_from=1))
def test_every_version_gives_the_size_of_the_partitions_asked_for(broker, client, version):
    topic, batch = client.new_topic(partitions=3), build(bytes(100))
    client.append(topic, batch, partition=1)
    response = client.call(log_dirs_request(**{topic.name: [0, 1, 9]}), version)
    [folder] = response.results
    assert (response.error_code, folder.error_code, folder.is_cordoned) == (0, 0, False)
    assert folder.log_dir == str(broker.data_dir)
    [described] = folder.topics
    assert described.name == topic.name
    assert sorted(
        (p.partition_index, p.partition_size, p.offset_lag, p.is_future_key)
        for p in described.partitions
    ) == [(0, 0, 0, False), (1, len(batch), 0, False)]
    if version >= 4:
        assert 0 < folder.usable_bytes <= folder.total_bytes


def test_null_means_every_partition_and_an_empty_list_none(client, topic):
    [everything] = client.call(DescribeLogDirsRequest(topics=None)).results
    assert topic.name in {described.name for described in everything.topics}
    for asked in ({}, {topic.name: []}, {new_name(): [0]}):
        [folder] = client.call(log_dirs_request(**asked)).results
        assert (folder.error_code, folder.topics) == (0, [])


@pytest.mark.parametrize("version", versions(0, 2, kafka_from=1))
def test_a_replica_can_be_put_only_in_the_folder_that_it_is_in(broker, client, version):
    def folder(path, *partitions):
        topics = [AlterReplicaLogDirTopic(name=topic.name, partitions=list(partitions))]
        return AlterReplicaLogDir(path=str(path), topics=topics)

    topic = client.new_topic(partitions=2)
    folders = [folder(broker.data_dir, 0, 9), folder(broker.data_dir / "other", 1)]
    [result] = client.call(AlterReplicaLogDirsRequest(dirs=folders), version).results
    assert result.topic_name == topic.name
    assert {each.partition_index: each.error_code for each in result.partitions} == {
        0: ErrorCode.NONE,
        1: ErrorCode.LOG_DIR_NOT_FOUND,
        9: ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
    }
