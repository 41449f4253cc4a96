"""The private request by which other brokers write dead letters to this one's partitions."""

from ottla.broker.api.dispatch import RequestContext, handles
from ottla.broker.api.needs import CLUSTER, Operation, Whole
from ottla.broker.coordinators.shares.dead_letters.request import (
    WriteDeadLettersRequest,
    WriteDeadLettersResponse,
)
from ottla.broker.core import Broker
from ottla.protocol.errors import KafkaError


@handles(
    WriteDeadLettersRequest, needs=[Whole(Operation.CLUSTER_ACTION, CLUSTER)], is_advertised=False
)
async def write_dead_letters(
    broker: Broker, context: RequestContext, request: WriteDeadLettersRequest
) -> WriteDeadLettersResponse:
    try:
        await broker.coordinators.dead_letters.destinations.write_here(request)
    except KafkaError as error:
        return WriteDeadLettersResponse(error_code=error.code, error_message=error.message)
    return WriteDeadLettersResponse()
