"""The broker's side of OAUTHBEARER: signed tokens, checked against an issuer's published keys."""

import contextlib
import json
import logging
import re
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any

import jwt
import trio

from ottla.broker.security.mechanisms import Conversation, Verified, check_acting_for
from ottla.broker.settings.subjects.security import value_in
from ottla.protocol.security.errors import AuthenticationError, SecuritySettingError
from ottla.protocol.security.scram import unescape_user
from ottla.protocol.security.tokens import download, provider_tls

logger = logging.getLogger(__name__)

JWKS_URL = "sasl.oauthbearer.jwks.endpoint.url"
_FIRST_MESSAGE = re.compile(r"n,(?:a=([^,]+))?,\x01((?:[A-Za-z]+=[^\x01]*\x01)+)\x01")
# No shared secrets: whoever can read the published keys could sign with them.
_ALGORITHMS = {
    "RSA": ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"],
    "EC": ["ES256", "ES384", "ES512"],
    "OKP": ["EdDSA"],
}
# Anyone can send a token with an unknown key, so that must not flood the issuer.
_MIN_REFRESH_S = 1
# After a failure, with keys that are overdue but still serve.
_RETRY_S = 60


@contextlib.contextmanager
def explaining_bad_tokens() -> Iterator[None]:
    try:
        yield
    except jwt.ExpiredSignatureError:
        raise AuthenticationError("its token has expired") from None
    except (jwt.InvalidAudienceError, jwt.InvalidIssuerError) as error:
        raise AuthenticationError(f"its token is for others ({error})") from None
    except jwt.MissingRequiredClaimError as error:
        raise AuthenticationError(f"its token lacks the claim {error.claim}") from None
    except jwt.ImmatureSignatureError:
        raise AuthenticationError("its token is not valid yet") from None
    except (jwt.PyJWTError, TypeError, ValueError, OverflowError, RecursionError):
        raise AuthenticationError("its token is malformed or wrongly signed") from None


def holder_of(claims: Mapping[str, Any], user_claim: str) -> Verified:
    if not isinstance(user := claims[user_claim], str) or not user.strip():
        raise AuthenticationError(f"its token's claim {user_claim} is not a name")
    return Verified(user.strip(), float(claims["exp"]) * 1000)


class TokenChecker:
    def __init__(self, texts: Mapping[str, str], jaas_options: Mapping[str, str]) -> None:
        """Blocks, to read the keys."""
        self._texts = texts
        self._url = texts.get(JWKS_URL, "")
        if not self._url:
            raise SecuritySettingError(
                f"OAUTHBEARER needs {JWKS_URL}: by default, ottla takes no unsigned tokens. "
                "See docs/security.md."
            )
        for name in jaas_options:
            if name.startswith("unsecuredValidator"):
                raise SecuritySettingError(
                    f"The JAAS option {name} applies only to unsigned tokens. Remove it."
                )
        self._tls = provider_tls(jaas_options)
        self._keys = self._read_keys()
        self._read_at = self._tried_at = time.monotonic()
        self._reading = trio.Lock()

    async def check(self, token: str) -> Verified:
        claim, issuer = self._setting("sub.claim.name"), self._setting("expected.issuer")
        with explaining_bad_tokens():
            key = await self._key(jwt.get_unverified_header(token).get("kid"))
            claims = jwt.decode(
                token,
                key.key,
                _ALGORITHMS[key.key_type or ""],
                options={"require": ["exp", claim]},
                audience=self._setting("expected.audience") or None,
                # Given a string, PyJWT 2.10.0 accepts any part of it.
                issuer=[issuer] if issuer else None,
                leeway=self._setting("clock.skew.seconds"),
            )
            return holder_of(claims, claim)

    def _setting(self, name: str) -> Any:
        return value_in(self._texts, f"sasl.oauthbearer.{name}")

    async def _key(self, key_id: str | None) -> jwt.PyJWK:
        # A slow issuer is to hold up no more logins than it must.
        if self._is_due(key_id) and not (self._reading.locked() and self._find(key_id)):
            async with self._reading:
                if self._is_due(key_id):
                    await self._refresh()
        if (key := self._find(key_id)) is None:
            raise AuthenticationError("its token is signed by a key that is not in the JWKS")
        return key

    def _find(self, key_id: str | None) -> jwt.PyJWK | None:
        return next((key for key in self._keys if key_id in (key.key_id, None)), None)

    def _is_due(self, key_id: str | None) -> bool:
        now = time.monotonic()
        max_age_s = self._setting("jwks.endpoint.refresh.ms") / 1000 if self._find(key_id) else 0
        pause_s = max(min(max_age_s, _RETRY_S), _MIN_REFRESH_S)
        return now - self._read_at > max_age_s and now - self._tried_at > pause_s

    async def _refresh(self) -> None:
        try:
            self._keys = await trio.to_thread.run_sync(self._read_keys, abandon_on_cancel=True)
            self._read_at = time.monotonic()
        except SecuritySettingError as error:
            logger.warning("%s Keeping the keys that were read before.", error)
        finally:
            self._tried_at = time.monotonic()

    def _read_keys(self) -> list[jwt.PyJWK]:
        try:
            published = jwt.PyJWKSet(json.loads(download(self._url, self._tls))["keys"]).keys
        except OSError as error:
            raise SecuritySettingError(f"Cannot read {JWKS_URL}: {error}.") from None
        except (jwt.PyJWTError, ValueError, LookupError, TypeError, AttributeError):
            published = []
        keys = [k for k in published if k.key_type in _ALGORITHMS and k.public_key_use != "enc"]
        if not keys:
            raise SecuritySettingError(
                f"{JWKS_URL} is not a JWKS with a public key for signatures."
            )
        return keys


class Bearer(Conversation):
    refusal = '{"status":"invalid_token"}'

    def __init__(self, check: Callable[[str], Awaitable[Verified]]) -> None:
        self._check = check

    async def answer(self, message: str) -> str:
        """RFC 7628 has a refusal sent as a challenge, and fail only once it is acknowledged."""
        if self.failure:
            raise self.failure
        found = _FIRST_MESSAGE.fullmatch(message)
        token = (
            re.search(r"(?:^|\x01)auth=(?i:bearer) +([\w.~+/=-]+)\x01", found[2]) if found else None
        )
        if not found or not token:
            raise AuthenticationError("its OAUTHBEARER message is malformed")
        try:
            verified = await self._check(token[1])
            check_acting_for(verified.user, unescape_user(found[1] or ""))
        except AuthenticationError as error:
            self.failure = error
            return self.refusal
        self.verified = verified
        return ""
