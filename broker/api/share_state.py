"""The private request by which other brokers reach the share state that this one holds."""

from ottla.broker.api.dispatch import RequestContext, handles
from ottla.broker.api.needs import CLUSTER, Operation, Whole
from ottla.broker.coordinators.shares.state.operations import ShareStateRequest, ShareStateResponse
from ottla.broker.core import Broker


@handles(ShareStateRequest, needs=[Whole(Operation.CLUSTER_ACTION, CLUSTER)], is_advertised=False)
async def share_state(
    broker: Broker, context: RequestContext, request: ShareStateRequest
) -> ShareStateResponse:
    router = broker.coordinators.share_states.router
    return ShareStateResponse(results=await router.answer(request.operations))
