"""InitProducerId: a fresh identity for an idempotent producer."""

from ottla.broker.api.dispatch import RequestContext, handles
from ottla.broker.core import Broker
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.init_producer_id import InitProducerIdRequest, InitProducerIdResponse


@handles(InitProducerIdRequest)
async def init_producer_id(
    broker: Broker, context: RequestContext, request: InitProducerIdRequest
) -> InitProducerIdResponse:
    is_half_given = (request.producer_id == -1) != (request.producer_epoch == -1)
    if is_half_given or request.transactional_id == "":
        return _refusal(ErrorCode.INVALID_REQUEST)
    if request.transactional_id is not None:
        # Transactions are not served, and clients give up at once on this code.
        return _refusal(ErrorCode.TRANSACTIONAL_ID_AUTHORIZATION_FAILED)
    try:
        return InitProducerIdResponse(producer_id=await broker.producer_ids.take())
    except KafkaError:
        return _refusal(ErrorCode.COORDINATOR_LOAD_IN_PROGRESS)


def _refusal(code: ErrorCode) -> InitProducerIdResponse:
    return InitProducerIdResponse(error_code=code, producer_epoch=-1)
