"""SaslHandshake names the mechanism by which a client is about to log in."""

from ottla.protocol.schema import Request, Response, field


class SaslHandshakeResponse(Response, versions="0-1"):
    error_code: int = field("int16")
    mechanisms: list[str] = field(["string"])


class SaslHandshakeRequest(Request, api_key=17, versions="0-1", response=SaslHandshakeResponse):
    mechanism: str = field("string")
