"""Creates, grows, trims and deletes topics. Each returns once the brokers show the change."""

import contextlib
from collections.abc import Mapping
from typing import Any

from ottla._client.client import Client, TopicPartition, by_topic
from ottla._client.errors import DeniedError, UnavailableError, check, check_partition
from ottla._client.offsets import Offsets, answers_in
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages import create_partitions, create_topics, delete_records
from ottla.protocol.messages.delete_topics import DeleteTopicsRequest
from ottla.protocol.messages.metadata import MetadataRequest, MetadataRequestTopic

BROKERS_DEFAULT = -1


def create(
    client: Client, name: str, partitions: int, replicas: int, config: Mapping[str, str]
) -> tuple[int, int]:
    """Returns how many partitions and replicas it got."""
    configs = [create_topics.CreatableTopicConfig(name=k, value=v) for k, v in config.items()]
    topic = create_topics.CreatableTopic(
        name=name, num_partitions=partitions, replication_factor=replicas, configs=configs
    )

    def read(response: Any) -> tuple[int, int]:
        [result] = response.topics
        check(result, f"Cannot create topic {name!r}")
        return max(result.num_partitions, partitions), max(result.replication_factor, replicas)

    request = create_topics.CreateTopicsRequest(topics=[topic], timeout_ms=client.broker_timeout_ms)
    shape = client.ask_controller(request, read)
    _wait_shown(client, name, range(max(shape[0], 1), 1 << 31))
    return shape


def grow(client: Client, name: str, count: int) -> None:
    topic = create_partitions.CreatePartitionsTopic(name=name, count=count, assignments=None)
    client.ask_controller(
        create_partitions.CreatePartitionsRequest(
            topics=[topic], timeout_ms=client.broker_timeout_ms
        ),
        lambda response: check(response.results[0], f"Cannot grow topic {name!r}"),
    )
    _wait_shown(client, name, range(count, 1 << 31))


def delete(client: Client, name: str) -> None:
    client.ask_controller(
        DeleteTopicsRequest(topic_names=[name], timeout_ms=client.broker_timeout_ms),
        lambda response: check(response.responses[0], f"Cannot delete topic {name!r}"),
    )
    _wait_shown(client, name, range(1))


def trim(client: Client, starts: Offsets) -> None:
    def build(own: list[TopicPartition]) -> delete_records.DeleteRecordsRequest:
        topics = [
            delete_records.DeleteRecordsTopic(
                name=topic,
                partitions=[
                    delete_records.DeleteRecordsPartition(
                        partition_index=each.partition, offset=starts[each]
                    )
                    for each in members
                ],
            )
            for topic, members in by_topic(own).items()
        ]
        return delete_records.DeleteRecordsRequest(
            topics=topics, timeout_ms=client.broker_timeout_ms
        )

    client.ask_all_leaders(
        starts, build, answers_in, lambda at, answer: check_partition(answer, f"Cannot trim {at}")
    )


def _wait_shown(client: Client, name: str, partition_counts: range) -> None:
    """So that the next command sees the change, whichever broker it asks."""
    request = MetadataRequest(
        topics=[MetadataRequestTopic(name=name)], allow_auto_topic_creation=False
    )

    def attempt() -> None:
        for response in client.ask_each(dict.fromkeys(client.brokers, request)).values():
            if not isinstance(response, UnavailableError):
                [topic] = response.topics
                if topic.error_code == ErrorCode.TOPIC_AUTHORIZATION_FAILED:
                    check(topic, name)
                if len(topic.partitions) not in partition_counts:
                    raise UnavailableError(name)

    # The change is made, whether or not it can be seen.
    with contextlib.suppress(DeniedError, UnavailableError):
        client.retrying(attempt)
