"""A client's side of a SASL login."""

import hmac
import re
from collections.abc import Generator

from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.sasl_authenticate import (
    SaslAuthenticateRequest,
    SaslAuthenticateResponse,
)
from ottla.protocol.messages.sasl_handshake import SaslHandshakeRequest, SaslHandshakeResponse
from ottla.protocol.schema import Request, Response
from ottla.protocol.security import scram
from ottla.protocol.security.errors import AuthenticationError

PLAIN, OAUTHBEARER = "PLAIN", "OAUTHBEARER"
MECHANISMS = (PLAIN, *scram.SCRAM_MECHANISMS, OAUTHBEARER)

Exchange = Generator[bytes, bytes, None]
"""Yields each message for the broker, and is sent the answer."""

_BASE64 = "(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"
_SERVER_FIRST = rf"r=([!-+\--~]+),s=({_BASE64}),i=([0-9]{{1,6}})(?:,.*)?"


class Login:
    """The requests of one login, or of a later one on the same connection.

    response = None
    while request := login.next_request(response):
        response = call(request, request.MAX_VERSION)
    """

    def __init__(self, mechanism: str, exchange: Exchange) -> None:
        self._mechanism = mechanism
        self._exchange = exchange
        self.renew_after_s = float("inf")
        """Once it is over: when to log in again, well before the broker ends the session."""

    def next_request(self, response: Response | None) -> Request | None:
        """None when the login has succeeded. Raises AuthenticationError."""
        if response is None:
            return SaslHandshakeRequest(mechanism=self._mechanism)
        if isinstance(response, SaslHandshakeResponse):
            self._check_handshake(response)
            return SaslAuthenticateRequest(auth_bytes=next(self._exchange))
        assert isinstance(response, SaslAuthenticateResponse)
        if response.error_code:
            cause = response.error_message or ErrorCode(response.error_code).name
            raise AuthenticationError(f"The broker refused the login: {cause.rstrip('.')}.")
        if response.session_lifetime_ms > 0:
            self.renew_after_s = response.session_lifetime_ms / 1000 * 0.8
        try:
            return SaslAuthenticateRequest(auth_bytes=self._exchange.send(response.auth_bytes))
        except StopIteration:
            return None

    def _check_handshake(self, response: SaslHandshakeResponse) -> None:
        if response.error_code == ErrorCode.UNSUPPORTED_SASL_MECHANISM:
            raise AuthenticationError(
                f"The broker does not offer {self._mechanism}. "
                f"Set sasl.mechanism to one of: {', '.join(response.mechanisms)}."
            )
        if response.error_code:
            raise AuthenticationError(
                "The broker expects no SASL login on this port. Check security.protocol."
            )


def plain_exchange(user: str, password: str) -> Exchange:
    yield f"\0{user}\0{password}".encode(errors="surrogateescape")


def bearer_exchange(token: str) -> Exchange:
    if (yield f"n,,\x01auth=Bearer {token}\x01\x01".encode()):
        yield b"\x01"  # Acknowledges the refusal, which the broker then repeats as an error.
        raise AuthenticationError("The broker refused the token.")


def scram_exchange(mechanism: scram.ScramMechanism, user: str, password: str) -> Exchange:
    nonce = scram.new_nonce()
    first = f"n={scram.escape_user(user)},r={nonce}".encode(errors="surrogateescape")
    challenge = yield b"n,," + first
    found = re.fullmatch(_SERVER_FIRST, challenge.decode(errors="replace"))
    if not found or not found[1].startswith(nonce) or int(found[3]) < scram.MIN_ITERATIONS:
        raise AuthenticationError("The broker's SCRAM challenge is malformed or too weak.")
    salt, iterations = scram.from_base64(found[2]), int(found[3])
    salted = mechanism.salt(password, salt, iterations)
    keys = scram.Credential.derive(mechanism, salted, salt, iterations)
    final = f"c=biws,r={found[1]}".encode()
    transcript = b",".join((first, challenge, final))
    signature = mechanism.sign(keys.stored_key, transcript)
    proof = scram.xor(scram.client_key(mechanism, salted), signature)
    verdict = yield final + f",p={scram.to_base64(proof)}".encode()
    expected = f"v={scram.to_base64(mechanism.sign(keys.server_key, transcript))}"
    if not hmac.compare_digest(verdict.partition(b",")[0], expected.encode()):
        raise AuthenticationError("The broker did not prove that it knows this user's password.")
