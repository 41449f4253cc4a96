"""The private request by which a damaged replica gets sound batches from this one."""

from ottla.broker.api.dispatch import RequestContext, handles
from ottla.broker.api.needs import CLUSTER, Operation, Whole
from ottla.broker.core import Broker
from ottla.broker.log.files import ColdReadError, DamagedLogError, warm_up
from ottla.broker.replication.copies import CANNOT_SAY, ReadCopyRequest, ReadCopyResponse
from ottla.broker.replication.partition import Partition

_MAX_BYTES = 1 << 20


@handles(ReadCopyRequest, needs=[Whole(Operation.CLUSTER_ACTION, CLUSTER)], is_advertised=False)
async def read_copy(
    broker: Broker, context: RequestContext, request: ReadCopyRequest
) -> ReadCopyResponse:
    topic = broker.metadata.topics_by_id.get(request.topic_id)
    partition = topic and broker.replicas.partitions.get((topic.name, request.index))
    if not partition:
        return ReadCopyResponse()
    try:
        return _answer(partition, request, may_block=False)
    except ColdReadError as cold:
        await warm_up(cold.region)
        return _answer(partition, request, may_block=True)


def _answer(partition: Partition, request: ReadCopyRequest, may_block: bool) -> ReadCopyResponse:
    log, offset = partition.log, request.start_offset
    if offset < log.start_offset:
        return ReadCopyResponse(resume_offset=log.start_offset)
    # Two records with one offset and one leader epoch are the same record.
    epoch, end_offset = log.epochs.span_at(offset, log.end_offset)
    if offset >= end_offset or epoch != request.leader_epoch:
        return ReadCopyResponse(resume_offset=request.end_offset)
    try:
        region, _ = log.read(offset, end_offset, _MAX_BYTES, True, may_block, must_check=True)
        return ReadCopyResponse(records=region.read() if region else b"")
    except (OSError, DamagedLogError) as error:
        partition.storage_error(error)
        ends = [hole.stop for hole in partition.holes if offset in hole]
        return ReadCopyResponse(resume_offset=max(ends, default=CANNOT_SAY))
