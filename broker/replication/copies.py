"""The private request by which a damaged replica gets sound batches from any other."""

from collections.abc import AsyncIterator

from ottla.broker.log.mending import Batch, Wanted
from ottla.broker.network.peer import PeerError
from ottla.broker.replication.host import Host
from ottla.broker.replication.partition import Partition
from ottla.controller.leadership import without
from ottla.protocol.records.batch import checksum, split_batches
from ottla.protocol.schema import Request, Response, field

_TIMEOUT_S = 5


class NoSoundCopyError(Exception):
    def __init__(self, wanted: Wanted, have_all_answered: bool) -> None:
        super().__init__(f"offsets {wanted.start_offset} to {wanted.end_offset - 1}")
        self.have_all_answered = have_all_answered


class ReadCopyResponse(Response, versions="0", flexible=0):
    records: bytes | None = field("bytes", nullable="0+")
    """From the batch that holds the offset, or the first after it. Null if it has no copy."""


class ReadCopyRequest(Request, api_key=30_003, versions="0", flexible=0, response=ReadCopyResponse):
    """The two logs are the same up to `end_offset` if both have that epoch just below it."""

    topic_id: bytes = field("uuid")
    index: int = field("int32")
    start_offset: int = field("int64")
    end_offset: int = field("int64")
    leader_epoch: int = field("int32")


async def copy_from_others(
    host: Host, partition: Partition, wanted: Wanted
) -> AsyncIterator[Batch]:
    offset = wanted.start_offset
    while offset < wanted.end_offset:
        for batch, header in await first_copy(
            host, partition, wanted._replace(start_offset=offset)
        ):
            if header.base_offset >= wanted.end_offset:
                return  # Compaction has left nothing of the rest.
            yield batch, header
            offset = header.next_offset


async def first_copy(host: Host, partition: Partition, wanted: Wanted) -> list[Batch]:
    """Some batches from the start of what is wanted. Asks those that are in sync first."""
    state = partition.state
    request = ReadCopyRequest(
        topic_id=partition.log.topic_id,
        index=partition.index,
        start_offset=wanted.start_offset,
        end_offset=wanted.end_offset,
        leader_epoch=wanted.leader_epoch,
    )
    have_all_answered = True
    for node_id in without(dict.fromkeys(state.isr + state.replicas), [host.node_id]):
        batches = await _ask(host, node_id, request)
        have_all_answered &= batches is not None
        is_sound = all(checksum(batch) == header.crc for batch, header in batches or ())
        if batches and is_sound and batches[0][1].next_offset > wanted.start_offset:
            return batches
    raise NoSoundCopyError(wanted, have_all_answered)


async def _ask(host: Host, node_id: int, request: ReadCopyRequest) -> list[Batch] | None:
    peer = host.connect(node_id, "healer")
    if peer is None:
        return None
    try:
        response = await peer.call(request, ReadCopyResponse, _TIMEOUT_S)
        return list(split_batches(memoryview(bytes(response.records or b""))))
    except PeerError:
        return None
    finally:
        peer.close()
