"""Who is looking. On a secured broker, a login to the console is a SASL login to the broker."""

import functools
import hmac
import secrets
import ssl
import threading
import time
from typing import Any

from ottla._client.client import Client
from ottla._client.connection import Address
from ottla._client.errors import DeniedError, LoginError
from ottla.console.link import BrokerLink
from ottla.console.viewer import Viewer
from ottla.protocol.security import sasl, scram
from ottla.protocol.security.client import PLAINTEXT, ClientSecurity

_TIMEOUT_S = 5
_MAX_SESSIONS = 100
_MAX_IDLE_S = 3600
_TOKEN_USER = "token"


class Logins:
    def __init__(self, link: BrokerLink) -> None:
        self._link = link
        self._sessions: dict[str, Viewer] = {}
        self._key = secrets.token_bytes()
        self._lock = threading.Lock()

    @functools.cached_property
    def entrance(self) -> dict[str, Any]:
        found: dict[str, Any] = self._link.ask("entrance")
        return found

    def viewer(self, session: str | None) -> Viewer:
        if not self.entrance["is_secured"]:
            return self._anyone
        self._require_sasl()
        viewer = self._sessions.get(session or "")
        if viewer is None or time.monotonic() - viewer.used_at > _MAX_IDLE_S:
            raise LoginError("Log in first.")
        viewer.used_at = time.monotonic()
        return viewer

    def log_in(self, user: str, secret: str) -> str:
        """Returns a new session. With no user, the secret is a token."""
        session = secrets.token_urlsafe()
        self._keep(session, self._admit(user, secret))
        return session

    def log_in_again(self, user: str, secret: str) -> str:
        """For a scraper, which sends its password each time and should not cost a login each."""
        session = hmac.new(self._key, ascii((user, secret)).encode(), "sha256").hexdigest()
        try:
            self.viewer(session)
        except LoginError:
            self._keep(session, self._admit(user, secret))
        return session

    def log_out(self, session: str | None) -> None:
        with self._lock:
            if viewer := self._sessions.pop(session or "", None):
                viewer.close()

    def require_no_host_acls(self, viewer: Viewer) -> None:
        """The brokers see this machine's address and not the browser's, so those would not hold."""
        if viewer.user is None:
            return
        principals = set(self._link.ask("principals with hosts"))
        if viewer.user != _TOKEN_USER:  # Only the broker knows whose a token is.
            principals &= {f"User:{viewer.user}", "User:*"}
        if principals:
            raise DeniedError(
                "An ACL that may be for you names a host, and the brokers do not see your "
                "browser's. Make this change with the `ottla` commands."
            )

    def _keep(self, session: str, viewer: Viewer) -> None:
        with self._lock:
            self._sessions[session] = viewer
            by_age = sorted(self._sessions.items(), key=lambda entry: -entry[1].used_at)
        for rank, (name, other) in enumerate(by_age):
            if rank >= _MAX_SESSIONS or time.monotonic() - other.used_at > _MAX_IDLE_S:
                self.log_out(name)

    def _admit(self, user: str, secret: str) -> Viewer:
        self._require_sasl()
        for mechanism in self.entrance["mechanisms"]:
            if (mechanism == sasl.OAUTHBEARER) == bool(user):
                continue
            new_login = functools.partial(_login, mechanism, user, secret)
            viewer = self._new_viewer(user or _TOKEN_USER, ClientSecurity(self._tls, new_login))
            try:
                with viewer.client() as client:
                    client.metadata([])
            except LoginError:
                continue
            return viewer
        raise LoginError("The broker did not accept that login.")

    def _require_sasl(self) -> None:
        if not self.entrance["mechanisms"]:
            raise DeniedError("This broker has no SASL listener, so nobody can log in.")

    def _new_viewer(self, user: str | None, security: ClientSecurity) -> Viewer:
        advertised, local = (Address(*self.entrance[key]) for key in ("advertised", "local"))
        options = security, _TIMEOUT_S, "ottla-console", {advertised: local}
        return Viewer(user, lambda: Client(str(advertised), *options))

    @functools.cached_property
    def _anyone(self) -> Viewer:
        return self._new_viewer(None, PLAINTEXT)

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext | None:
        """Trusts what the listener trusts, and the listener's own certificate."""
        if (settings := self.entrance["tls"]) is None:
            return None
        from cryptography.hazmat.primitives.serialization import Encoding

        from ottla.protocol.security.key_stores import load_identity
        from ottla.protocol.security.tls import client_context

        context = client_context(settings)
        if identity := load_identity(settings):
            context.load_verify_locations(cadata=identity.chain[0].public_bytes(Encoding.DER))
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return context


def _login(mechanism: str, user: str, secret: str) -> sasl.Login:
    if mechanism == sasl.OAUTHBEARER:
        return sasl.Login(mechanism, sasl.bearer_exchange(secret))
    if mechanism == sasl.PLAIN:
        return sasl.Login(mechanism, sasl.plain_exchange(user, secret))
    variant = scram.SCRAM_MECHANISMS[mechanism]
    return sasl.Login(mechanism, sasl.scram_exchange(variant, user, secret))
