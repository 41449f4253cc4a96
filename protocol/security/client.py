"""What a client needs to reach a secured broker, from Java's or librdkafka's property names.

security = client_security(properties)
if security.tls:
    sock = security.tls.wrap_socket(sock, server_hostname=host)
if security.new_login:
    login, response = security.new_login(), None
    while request := login.next_request(response):
        response = call(request, request.MAX_VERSION)
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from ottla.protocol.security.errors import SecuritySettingError

if TYPE_CHECKING:
    import ssl

    from ottla.protocol.security.sasl import Login

SECURITY_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")

_JAVA_NAMES = {
    "sasl.mechanisms": "sasl.mechanism",
    "ssl.ca.location": "ssl.truststore.location",
    "ssl.ca.pem": "ssl.truststore.certificates",
    "ssl.key.pem": "ssl.keystore.key",
    "ssl.certificate.pem": "ssl.keystore.certificate.chain",
}
_FILES = {
    "ssl.key.location": "ssl.keystore.key",
    "ssl.certificate.location": "ssl.keystore.certificate.chain",
}
# Ignoring these would accept a broker that their author means to refuse.
_UNSUPPORTED = ("ssl.cipher.suites", "ssl.crl.location", "ssl.engine.factory.class")


class ClientSecurity(NamedTuple):
    tls: ssl.SSLContext | None = None
    new_login: Callable[[], Login] | None = None
    """With OAUTHBEARER, it blocks while it gets a token."""


PLAINTEXT = ClientSecurity()


def client_security(properties: Mapping[str, str]) -> ClientSecurity:
    """Reads the files that the properties name. Raises SecuritySettingError."""
    protocol = properties.get("security.protocol", "PLAINTEXT").upper()
    if protocol not in SECURITY_PROTOCOLS:
        choices = ", ".join(SECURITY_PROTOCOLS)
        raise SecuritySettingError(f"security.protocol must be one of: {choices}.")
    settings = {_JAVA_NAMES.get(name, name): value for name, value in properties.items()}
    return ClientSecurity(
        _tls(settings) if protocol.endswith("SSL") else None,
        _logins(settings) if protocol.startswith("SASL") else None,
    )


def _tls(settings: dict[str, str]) -> ssl.SSLContext:
    from ottla.protocol.security.key_stores import read_store
    from ottla.protocol.security.tls import client_context

    for name in filter(settings.get, _UNSUPPORTED):
        raise SecuritySettingError(f"ottla does not support {name}. Remove it.")
    for name in filter(settings.get, _FILES):
        settings[_FILES[name]] = read_store(settings[name], name).decode(errors="replace")
    return client_context(settings)


def _logins(settings: Mapping[str, str]) -> Callable[[], Login]:
    from ottla.protocol.security import jaas, sasl, scram

    mechanism = settings.get("sasl.mechanism", "").upper()
    if mechanism not in sasl.MECHANISMS:
        raise SecuritySettingError(f"sasl.mechanism must be one of: {', '.join(sasl.MECHANISMS)}.")
    text = settings.get("sasl.jaas.config")
    options = jaas.parse_module(text, "sasl.jaas.config").options if text else {}
    if mechanism == sasl.OAUTHBEARER:
        from ottla.protocol.security.tokens import TokenSource

        source = TokenSource(settings, options)
        return lambda: sasl.Login(mechanism, sasl.bearer_exchange(source.token()))
    user = settings.get("sasl.username") or options.get("username")
    password = settings.get("sasl.password") or options.get("password")
    if not user or not password:
        raise SecuritySettingError(
            f"{mechanism} needs a username and a password in sasl.jaas.config, "
            "or sasl.username and sasl.password."
        )
    if mechanism == sasl.PLAIN:
        return lambda: sasl.Login(mechanism, sasl.plain_exchange(user, password))
    variant = scram.SCRAM_MECHANISMS[mechanism]
    return lambda: sasl.Login(mechanism, sasl.scram_exchange(variant, user, password))
