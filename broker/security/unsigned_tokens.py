"""OAUTHBEARER with unsigned tokens, for testing clients. Anyone can make one for any user."""

from collections.abc import Mapping

import jwt

from ottla.broker.security.bearer import JWKS_URL, explaining_bad_tokens, holder_of
from ottla.broker.security.mechanisms import Verified
from ottla.protocol.security.errors import AuthenticationError, SecuritySettingError


class UnsignedTokenChecker:
    def __init__(self, texts: Mapping[str, str], jaas_options: Mapping[str, str]) -> None:
        def option(name: str, default: str) -> str:
            return jaas_options.get(f"unsecuredValidator{name}", "").strip() or default

        for name in (JWKS_URL, *(f"sasl.oauthbearer.expected.{n}" for n in ("audience", "issuer"))):
            if texts.get(name):
                raise SecuritySettingError(
                    f"{name} is set, but sasl.server.callback.handler.class asks for unsigned "
                    "tokens, which anyone can make. Remove one of the two."
                )
        self._user_claim = option("PrincipalClaimName", "sub")
        self._scope_claim = option("ScopeClaimName", "scope")
        self._required_scopes = option("RequiredScope", "").split()
        if not (skew_ms := option("AllowableClockSkewMs", "0")).isdecimal():
            raise SecuritySettingError(
                "The JAAS option unsecuredValidatorAllowableClockSkewMs must be 0 or more."
            )
        self._skew_s = int(skew_ms) / 1000

    async def check(self, token: str) -> Verified:
        with explaining_bad_tokens():
            if jwt.get_unverified_header(token).get("alg") != "none" or not token.endswith("."):
                raise AuthenticationError("its token is signed, and this listener checks no keys")
            claims = jwt.decode(
                token,
                options={
                    "verify_signature": False,
                    "verify_exp": True,
                    "verify_iat": True,
                    "require": ["exp", self._user_claim],
                },
                leeway=self._skew_s,
            )
            granted = claims.get(self._scope_claim, [])
            granted = granted.split() if isinstance(granted, str) else granted
            for scope in self._required_scopes:
                if scope not in granted:
                    raise AuthenticationError(f"its token lacks the scope {scope}")
            return holder_of(claims, self._user_claim)
