"""A secured test cluster's users, and the settings of its brokers and their clients."""

import secrets
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ottla.protocol.security.jaas import format_module
from ottla.protocol.security.sasl import MECHANISMS, OAUTHBEARER, PLAIN
from ottla.protocol.security.scram import SCRAM_MECHANISMS
from ottla.testing._faults import require_known
from ottla.testing._issuer import AUDIENCE, ISSUER, Issuer

_TOKEN_LIFETIME_S = 86_400


class Security:
    def __init__(self, folder: Path, protocol: str, admin: str, users: Iterable[str]) -> None:
        self._folder = folder
        self._protocol = protocol
        self._admin = admin
        self.issuer = Issuer(folder)
        self.passwords = {user: secrets.token_hex(12) for user in (admin, *users)}
        self._key_stores = {
            user: str(self.issuer.key_store(f"CN={user}")) for user in self.passwords
        }

    def broker_settings(self) -> dict[str, str]:
        """Brokers are the admin to each other."""
        settings = {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:{self._admin}",
        }
        if self._protocol.endswith("SSL"):
            settings |= self._java_stores(self._admin)
        if self._protocol == "SSL":
            rules = "RULE:^CN=([^,]*).*$/$1/"
            return settings | {"ssl.client.auth": "required", "ssl.principal.mapping.rules": rules}
        settings |= {
            "sasl.enabled.mechanisms": ",".join(MECHANISMS),
            "sasl.mechanism.inter.broker.protocol": "SCRAM-SHA-256",
            "sasl.scram.initial.users": ",".join(
                f"{mechanism}=[name={user},password={password}]"
                for user, password in self.passwords.items()
                for mechanism in SCRAM_MECHANISMS
            ),
            "sasl.oauthbearer.jwks.endpoint.url": self.issuer.jwks_path.as_uri(),
            "sasl.oauthbearer.expected.audience": AUDIENCE,
            "sasl.oauthbearer.expected.issuer": ISSUER,
        }
        own = {"username": self._admin, "password": self.passwords[self._admin]}
        everyone = {f"user_{user}": password for user, password in self.passwords.items()}
        for mechanism in (PLAIN, *SCRAM_MECHANISMS):
            name = f"listener.name.{self._protocol}.{mechanism}.sasl.jaas.config".lower()
            settings[name] = format_module(
                mechanism, own | (everyone if mechanism == PLAIN else {})
            )
        return settings

    def client_settings(self, user: str, mechanism: str, library: str) -> dict[str, Any]:
        require_known(user, set(self.passwords), "user")
        require_known(mechanism, set(MECHANISMS), "mechanism")
        settings: dict[str, Any] = {"security.protocol": self._protocol}
        if self._protocol.startswith("SASL"):
            settings["sasl.mechanism"] = mechanism
            settings |= self._login(user, mechanism, library)
        shown = user if self._protocol == "SSL" else None
        if self._protocol.endswith("SSL") and library == "java":
            settings |= self._java_stores(shown)
        elif self._protocol.endswith("SSL"):
            names = ("ssl.ca.location", "ssl.certificate.location", "ssl.key.location")
            if library == "kafka-python":
                names = ("ssl.cafile", "ssl.certfile", "ssl.keyfile")
            settings[names[0]] = str(self.issuer.authority_path)
            settings |= dict.fromkeys(names[1:], self._key_stores[user]) if shown else {}
        return settings

    def _java_stores(self, user: str | None) -> dict[str, str]:
        stores = {"truststore": str(self.issuer.authority_path)}
        stores |= {"keystore": self._key_stores[user]} if user else {}
        types = {f"ssl.{store}.type": "PEM" for store in stores}
        return types | {f"ssl.{store}.location": path for store, path in stores.items()}

    def _login(self, user: str, mechanism: str, library: str) -> dict[str, Any]:
        if mechanism != OAUTHBEARER:
            login = {"username": user, "password": self.passwords[user]}
            if library == "java":
                return {"sasl.jaas.config": format_module(mechanism, login)}
            prefix = "sasl.plain" if library == "kafka-python" else "sasl"
            return {f"{prefix}.{name}": value for name, value in login.items()}
        if library == "kafka-python":
            return {}  # Its provider has to be of its own class.
        token, end = self.issuer.token(user, _TOKEN_LIFETIME_S), time.time() + _TOKEN_LIFETIME_S
        if library == "librdkafka":
            return {"oauth_cb": lambda _: (token, end)}
        path = self._folder / f"{user}.jwt"
        if not path.exists():
            path.write_text(token)
        handler = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler"
        return {
            "sasl.jaas.config": format_module(mechanism, {}),
            "sasl.login.callback.handler.class": handler,
            "sasl.oauthbearer.token.endpoint.url": path.as_uri(),
        }
