"""Unsigned tokens count only where the settings ask for them by name."""

import time

import jwt
import pytest

from ottla.broker.security import setup
from ottla.broker.security.certificates import Certificates
from ottla.broker.settings import BrokerSettings
from ottla.broker.settings.subjects.security import UNSIGNED_TOKENS
from ottla.controller.model.metadata import ClusterMetadata
from ottla.protocol.security.errors import SecuritySettingError
from ottla.protocol.security.jaas import format_module

HANDLER = "listener.name.sasl_plaintext.oauthbearer.sasl.server.callback.handler.class"


def mechanism(settings=None, **options):
    options = {f"unsecuredValidator{name}": text for name, text in options.items()}
    given = {
        "listeners": "SASL_PLAINTEXT://127.0.0.1:0",
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        "sasl.jaas.config": format_module("OAUTHBEARER", options),
        HANDLER: UNSIGNED_TOKENS,
    }
    settings = BrokerSettings(given | (settings or {}))
    certificates = Certificates(settings)
    security = setup.listener_security(settings, "SASL_PLAINTEXT", ClusterMetadata(), certificates)
    return security.mechanisms["OAUTHBEARER"]


async def log_in(mechanism, key=None, **claims):
    claims = {"sub": "bob", "exp": time.time() + 600} | claims
    token = jwt.encode(claims, key, "HS256" if key else "none")
    conversation = mechanism.begin()
    await conversation.answer(f"n,,\x01auth=Bearer {token}\x01\x01")
    return conversation.verified.user if conversation.verified else str(conversation.failure)


async def test_the_handler_lets_an_unsigned_token_in_and_warns(caplog):
    assert await log_in(mechanism(), iat=time.time()) == "bob"
    assert "anyone can log in as any user" in caplog.text


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"exp": 1}, "has expired"),
        ({"exp": None}, "lacks the claim exp"),
        ({"iat": 1 << 40}, "not valid yet"),
        ({"sub": " "}, "not a name"),
        ({"key": "k" * 32}, "is signed"),
    ],
)
async def test_every_claim_has_to_fit(claims, cause):
    assert cause in await log_in(mechanism(), **claims)


async def test_kafkas_options_apply():
    strict = mechanism(
        PrincipalClaimName="who",
        ScopeClaimName="scp",
        RequiredScope="a b",
        AllowableClockSkewMs="600000",
    )
    assert await log_in(strict, who="eve", scp=["b", "a"], iat=time.time() + 60) == "eve"
    assert await log_in(strict, who="eve", scp="a b") == "eve"
    assert "lacks the scope a" in await log_in(strict, who="eve", scp="ab b")
    assert "malformed" in await log_in(strict, who="eve", scp=7)


@pytest.mark.parametrize(
    ("settings", "options", "cause"),
    [
        ({HANDLER: ""}, {"RequiredScope": "a"}, "no unsigned tokens"),
        ({"sasl.oauthbearer.jwks.endpoint.url": "file:///keys"}, {}, "Remove one of the two"),
        ({"sasl.oauthbearer.expected.audience": "kafka"}, {}, "Remove one of the two"),
        ({}, {"AllowableClockSkewMs": "-1"}, "must be 0 or more"),
    ],
)
def test_settings_that_leave_a_doubt_stop_the_start(settings, options, cause):
    with pytest.raises(SecuritySettingError, match=cause):
        mechanism(settings, **options)
