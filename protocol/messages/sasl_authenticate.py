"""SaslAuthenticate carries one step of a login."""

from ottla.protocol.schema import Request, Response, field


class SaslAuthenticateResponse(Response, versions="0-2", flexible=2):
    error_code: int = field("int16")
    error_message: str | None = field("string", nullable="0+")
    auth_bytes: bytes = field("bytes")
    session_lifetime_ms: int = field("int64", "1+")


class SaslAuthenticateRequest(
    Request, api_key=36, versions="0-2", flexible=2, response=SaslAuthenticateResponse
):
    auth_bytes: bytes = field("bytes")
