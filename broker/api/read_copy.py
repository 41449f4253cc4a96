"""The private request by which a damaged replica gets sound batches from this one."""

from ottla.broker.api.dispatch import RequestContext, handles
from ottla.broker.api.needs import CLUSTER, Operation, Whole
from ottla.broker.core import Broker
from ottla.broker.log.files import ColdReadError, DamagedLogError, warm_up
from ottla.broker.replication.copies import ReadCopyRequest, ReadCopyResponse
from ottla.broker.replication.partition import Partition

_MAX_BYTES = 1 << 20


@handles(ReadCopyRequest, needs=[Whole(Operation.CLUSTER_ACTION, CLUSTER)], is_advertised=False)
async def read_copy(
    broker: Broker, context: RequestContext, request: ReadCopyRequest
) -> ReadCopyResponse:
    topic = broker.metadata.topics_by_id.get(request.topic_id)
    partition = topic and broker.replicas.partitions.get((topic.name, request.index))
    if not partition:
        return ReadCopyResponse(records=None)
    try:
        return ReadCopyResponse(records=_read(partition, request, may_block=False))
    except ColdReadError as cold:
        await warm_up(cold.region)
        return ReadCopyResponse(records=_read(partition, request, may_block=True))


def _read(partition: Partition, request: ReadCopyRequest, may_block: bool) -> bytes | None:
    log, start_offset, end_offset = partition.log, request.start_offset, request.end_offset
    is_covered = log.start_offset <= start_offset < end_offset <= log.end_offset
    if not is_covered or log.epochs.epoch_at(end_offset - 1) != request.leader_epoch:
        return None
    try:
        region, _ = log.read(start_offset, log.end_offset, _MAX_BYTES, True, may_block, True)
        return region.read() if region else None
    except (OSError, DamagedLogError) as error:
        partition.storage_error(error)
        return None
