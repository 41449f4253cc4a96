"""Turns the settings into what secures each listener, and this broker's own connections.

It runs once, at the start, and raises SecuritySettingError for anything that could not work.
"""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from ottla.broker.security.certificates import Certificates
from ottla.broker.security.jaas_sources import server_options
from ottla.broker.security.login import Login, Mechanism
from ottla.broker.security.mechanisms import Conversation, Plain, Scram
from ottla.broker.settings import BrokerSettings
from ottla.broker.settings.subjects.security import (
    MECHANISMS,
    UNSIGNED_TOKENS,
    for_listener,
    value_in,
)
from ottla.controller.model.metadata import ClusterMetadata
from ottla.protocol.security import jaas
from ottla.protocol.security.client import ClientSecurity, client_security
from ottla.protocol.security.errors import SecuritySettingError
from ottla.protocol.security.scram import SCRAM_MECHANISMS

if TYPE_CHECKING:
    import ssl

    from ottla.broker.security.principals import PrincipalRules

logger = logging.getLogger(__name__)


class ListenerSecurity(NamedTuple):
    tls: ssl.SSLContext | None
    principal_rules: PrincipalRules | None
    """Only where a certificate is what names the user."""
    mechanisms: Mapping[str, Mechanism]
    max_login_bytes: int

    def new_login(self, failure_delay_s: float) -> Login:
        return Login(self.mechanisms, failure_delay_s)


def listener_security(
    settings: BrokerSettings, name: str, metadata: ClusterMetadata, certificates: Certificates
) -> ListenerSecurity:
    protocol, texts = settings.listener_protocols[name], for_listener(settings.static, name)
    tls = certificates.listeners[name].server if protocol.endswith("SSL") else None
    rules, mechanisms = None, {}
    if protocol == "SSL":
        from ottla.broker.security.principals import PrincipalRules

        rules = PrincipalRules(value_in(texts, "ssl.principal.mapping.rules"))
    if protocol.startswith("SASL"):
        mechanisms = {m: _mechanism(settings, name, m, metadata) for m in _enabled(name, texts)}
    return ListenerSecurity(tls, rules, mechanisms, value_in(texts, "sasl.server.max.receive.size"))


def peer_security(settings: BrokerSettings, certificates: Certificates) -> ClientSecurity:
    security = client_security(peer_properties(settings))
    listener = certificates.listeners.get(settings.inter_broker_listener_name)
    return security._replace(tls=listener.client if listener else None)


def peer_properties(settings: BrokerSettings) -> dict[str, str]:
    name = settings.inter_broker_listener_name
    protocol, texts = settings.listener_protocols[name], for_listener(settings.static, name)
    if protocol.startswith("SASL"):
        enabled = _enabled(name, texts)
        mechanism = settings.sasl_mechanism_inter_broker_protocol or enabled[0]
        if mechanism not in enabled:
            raise SecuritySettingError(
                f"sasl.mechanism.inter.broker.protocol is {mechanism}, which listener {name} "
                "does not offer. Add it to sasl.enabled.mechanisms."
            )
        options = server_options(settings, name, mechanism)
        if mechanism != "OAUTHBEARER" and not (options.get("username") and options.get("password")):
            raise SecuritySettingError(
                f"Brokers log in to each other on listener {name} by {mechanism}. Give this one "
                f"a username and a password in {_jaas_setting(name, mechanism)}."
            )
        texts = for_listener(settings.static, name, mechanism)
        texts["sasl.mechanism"] = mechanism
        own = {k: text for k, text in options.items() if k.isalpha() or k.startswith("ssl.")}
        texts["sasl.jaas.config"] = jaas.format_module(mechanism, own)
    return texts | {"security.protocol": protocol}


def _enabled(listener: str, texts: Mapping[str, str]) -> tuple[str, ...]:
    enabled: tuple[str, ...] = value_in(texts, "sasl.enabled.mechanisms")
    if not enabled:
        raise SecuritySettingError(
            f"Listener {listener} uses SASL. Set sasl.enabled.mechanisms to some of: "
            f"{', '.join(MECHANISMS)}. Kafka's default, GSSAPI, is not supported."
        )
    return enabled


def _mechanism(
    settings: BrokerSettings, listener: str, name: str, metadata: ClusterMetadata
) -> Mechanism:
    texts = for_listener(settings.static, listener, name)
    max_session_ms = value_in(texts, "connections.max.reauth.ms")
    options = server_options(settings, listener, name)
    if name in SCRAM_MECHANISMS:
        return Mechanism(functools.partial(Scram, metadata, SCRAM_MECHANISMS[name]), max_session_ms)
    if name == "OAUTHBEARER":
        return Mechanism(_bearer(listener, texts, options), max_session_ms)
    passwords = {k.removeprefix("user_"): v for k, v in options.items() if k.startswith("user_")}
    if not passwords:
        raise SecuritySettingError(
            f'PLAIN has no users on listener {listener}. Add user_NAME="PASSWORD" to '
            f"{_jaas_setting(listener, name)}."
        )
    return Mechanism(functools.partial(Plain, passwords), max_session_ms)


def _bearer(
    listener: str, texts: Mapping[str, str], options: Mapping[str, str]
) -> Callable[[], Conversation]:
    from ottla.broker.security.bearer import Bearer, TokenChecker
    from ottla.broker.security.unsigned_tokens import UnsignedTokenChecker

    # Kafka takes unsigned tokens unless it is told otherwise, so a forgotten setting opens it.
    if value_in(texts, "sasl.server.callback.handler.class") != UNSIGNED_TOKENS:
        return functools.partial(Bearer, TokenChecker(texts, options).check)
    checker = UnsignedTokenChecker(texts, options)
    logger.warning("Listener %s takes unsigned tokens: anyone can log in as any user.", listener)
    return functools.partial(Bearer, checker.check)


def _jaas_setting(listener: str, mechanism: str) -> str:
    return f"listener.name.{listener}.{mechanism}.sasl.jaas.config".lower()
