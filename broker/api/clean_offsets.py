"""The private request by which a partition's replicas learn how far the others have compacted."""

from ottla.broker.api.dispatch import RequestContext, handles
from ottla.broker.api.needs import CLUSTER, Operation, Whole
from ottla.broker.cleaning.peers import CleanOffsetsRequest, CleanOffsetsResponse
from ottla.broker.core import Broker


@handles(CleanOffsetsRequest, needs=[Whole(Operation.CLUSTER_ACTION, CLUSTER)], is_advertised=False)
def clean_offsets(
    broker: Broker, context: RequestContext, request: CleanOffsetsRequest
) -> CleanOffsetsResponse:
    asked = request.partitions if request.cluster_id == broker.cluster_id else []
    return CleanOffsetsResponse(clean_offsets=[broker.cleaner.clean_offset(one) for one in asked])
