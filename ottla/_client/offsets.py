"""Where partitions begin and end, and where a time falls in them."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from ottla._client.client import Client, TopicPartition, by_topic
from ottla._client.errors import check_partition
from ottla.protocol.messages import list_offsets

Offsets = dict[TopicPartition, int]

EARLIEST, LATEST = -2, -1


class Place(NamedTuple):
    """A place in any partition: an offset, or else a time, EARLIEST or LATEST."""

    timestamp_ms: int = LATEST
    offset: int | None = None


def offsets_at(
    client: Client,
    partitions: Collection[TopicPartition],
    timestamp_ms: int,
    *,
    committed: bool = False,
    partial: bool = False,
) -> Offsets:
    """-1 where no record is that late. `partial` leaves out partitions that are unavailable."""

    def build(own: list[TopicPartition]) -> list_offsets.ListOffsetsRequest:
        topics = [
            list_offsets.ListOffsetsTopic(
                name=topic,
                partitions=[
                    list_offsets.ListOffsetsPartition(partition_index=index, timestamp=timestamp_ms)
                    for _, index in members
                ],
            )
            for topic, members in by_topic(own).items()
        ]
        return list_offsets.ListOffsetsRequest(
            replica_id=-1, isolation_level=int(committed), topics=topics
        )

    def read(partition: TopicPartition, answer: Any) -> int:
        check_partition(answer, f"Cannot find the offsets of {partition}")
        return int(answer.offset)

    if partial:
        return client.ask_leaders(partitions, build, answers_in, read)[0]
    return client.ask_all_leaders(partitions, build, answers_in, read)


def locate(
    client: Client, partitions: Collection[TopicPartition], place: Place, committed: bool = False
) -> Offsets:
    """The offset of that place in each partition, kept within its log."""
    if place.offset is None and place.timestamp_ms == EARLIEST:
        return offsets_at(client, partitions, EARLIEST)
    ends = offsets_at(client, partitions, LATEST, committed=committed)
    if place.offset is not None:
        starts = offsets_at(client, partitions, EARLIEST)
        return {each: min(max(place.offset, starts[each]), ends[each]) for each in partitions}
    if place.timestamp_ms == LATEST:
        return ends
    found = offsets_at(client, partitions, place.timestamp_ms, committed=committed)
    return {each: ends[each] if found[each] < 0 else found[each] for each in partitions}


def answers_in(response: Any) -> Iterator[tuple[TopicPartition, Any]]:
    """For the many responses that are a list of `topics`, each with its `partitions`."""
    for topic in response.topics:
        for answer in topic.partitions:
            yield TopicPartition(topic.name, answer.partition_index), answer
