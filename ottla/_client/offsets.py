"""Where partitions begin and end, and where a time falls in them."""

from collections.abc import Collection, Iterator
from typing import Any

from ottla._client.client import Client, TopicPartition, by_topic
from ottla._client.errors import ClientError, check_partition
from ottla._client.places import EARLIEST as EARLIEST
from ottla._client.places import LATEST as LATEST
from ottla._client.places import Place, reads_as_time
from ottla.protocol.messages import list_offsets

Offsets = dict[TopicPartition, int]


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
    """The offset of that place in each partition, kept within its log.

    That of a time is the first record that is at least that late. Earlier ones may follow it.
    """
    if place.offset == EARLIEST or (place.time_ms or 0) < 0:  # Brokers look up no earlier time.
        return offsets_at(client, partitions, EARLIEST)
    ends = offsets_at(client, partitions, LATEST, committed=committed)
    if place.time_ms is not None:
        found = offsets_at(client, partitions, place.time_ms, committed=committed)
        return {each: ends[each] if found[each] < 0 else found[each] for each in partitions}
    if place.offset == LATEST:
        return ends
    starts = offsets_at(client, partitions, EARLIEST)
    return {each: min(max(place.offset, starts[each]), ends[each]) for each in partitions}


def refuse_time_as_offset(place: Place, ends: Offsets) -> None:
    """An offset past the end stands for the end, which is not what one who wrote a time meant."""
    if reads_as_time(place.offset) and place.offset > max(ends.values(), default=place.offset):
        raise ClientError(
            f"Offset {place.offset} is past the end. "
            "For a time, write a date like 2026-01-31T12:00, or an age like 15m."
        )


def locate_end(
    client: Client, partitions: Collection[TopicPartition], place: Place, committed: bool = False
) -> Offsets:
    """Where to stop so as to get all that is before that place. For a time, that is the end."""
    return locate(client, partitions, Place(place.offset), committed)


def answers_in(response: Any) -> Iterator[tuple[TopicPartition, Any]]:
    """For the many responses that are a list of `topics`, each with its `partitions`."""
    for topic in response.topics:
        for answer in topic.partitions:
            yield TopicPartition(topic.name, answer.partition_index), answer
