"""SaslHandshake and SaslAuthenticate."""

from ottla.broker.api.dispatch import RequestContext, handles
from ottla.broker.api.needs import Anyone
from ottla.broker.core import Broker
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.sasl_authenticate import (
    SaslAuthenticateRequest,
    SaslAuthenticateResponse,
)
from ottla.protocol.messages.sasl_handshake import SaslHandshakeRequest, SaslHandshakeResponse

_PART_OF_LOGIN = [Anyone("it is part of logging in")]


@handles(SaslHandshakeRequest, needs=_PART_OF_LOGIN)
async def sasl_handshake(
    broker: Broker, context: RequestContext, request: SaslHandshakeRequest
) -> SaslHandshakeResponse:
    if (login := context.login) is None:
        return SaslHandshakeResponse(error_code=ErrorCode.ILLEGAL_SASL_STATE)
    response = SaslHandshakeResponse(mechanisms=list(login.mechanisms))
    try:
        await login.begin(request.mechanism, is_raw=context.version == 0)
    except KafkaError as error:
        response.error_code = error.code
    return response


@handles(SaslAuthenticateRequest, needs=_PART_OF_LOGIN)
async def sasl_authenticate(
    broker: Broker, context: RequestContext, request: SaslAuthenticateRequest
) -> SaslAuthenticateResponse:
    try:
        if (login := context.login) is None:
            raise KafkaError(ErrorCode.ILLEGAL_SASL_STATE, "This listener does not use SASL.")
        answer = await login.answer(request.auth_bytes)
    except KafkaError as error:
        return SaslAuthenticateResponse(error_code=error.code, error_message=error.message)
    lifetime_ms = login.lifetime_ms if login.is_complete else 0
    return SaslAuthenticateResponse(auth_bytes=answer, session_lifetime_ms=lifetime_ms)
