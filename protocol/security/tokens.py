"""OAuth's documents, from a file or an identity provider. Everything here blocks."""

import base64
import http.client
import json
import ssl
import time
import urllib.request
from collections.abc import Mapping
from typing import IO
from urllib.parse import quote_plus, urlencode, urlsplit

from ottla.protocol.security.client import client_security
from ottla.protocol.security.errors import AuthenticationError, SecuritySettingError

_TIMEOUT_S = 10
_MAX_BYTES = 1 << 20
_URL = "sasl.oauthbearer.token.endpoint.url"


def provider_tls(jaas_options: Mapping[str, str]) -> ssl.SSLContext | None:
    """Kafka takes the stores for an identity provider from the login module's own options."""
    stores = {name: text for name, text in jaas_options.items() if name.startswith("ssl.")}
    return client_security(stores | {"security.protocol": "SSL"}).tls if stores else None


class _Redirects(urllib.request.HTTPRedirectHandler):
    """Keeps to TLS, or anyone on the way could put in keys of their own."""

    def redirect_request(
        self,
        request: urllib.request.Request,
        body: IO[bytes],
        status: int,
        reason: str,
        headers: http.client.HTTPMessage,
        url: str,
    ) -> urllib.request.Request | None:
        scheme = urlsplit(url).scheme
        if scheme not in ("https", request.type):
            body.close()
            raise OSError(f"it redirects from {request.type}: to {scheme}:")
        return super().redirect_request(request, body, status, reason, headers, url)


def download(
    url: str,
    tls: ssl.SSLContext | None = None,
    form: Mapping[str, str] | None = None,
    authorization: str = "",
) -> bytes:
    """Raises OSError."""
    try:
        request = urllib.request.Request(url, urlencode(form).encode() if form else None)
        if authorization:
            request.add_unredirected_header("Authorization", authorization)
        # Not the default, which asks macOS for its proxies: that can crash a forked process.
        proxies = urllib.request.ProxyHandler(urllib.request.getproxies_environment())
        https = urllib.request.HTTPSHandler(context=tls)
        opener = urllib.request.build_opener(_Redirects, proxies, https)
        with opener.open(request, timeout=_TIMEOUT_S) as response:
            return bytes(response.read(_MAX_BYTES))
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise OSError(str(getattr(error, "reason", error))) from None


class TokenSource:
    """A file that holds a token, or an endpoint that gives one for a client's id and secret."""

    def __init__(self, settings: Mapping[str, str], jaas_options: Mapping[str, str]) -> None:
        def option(name: str, in_jaas: str) -> str:
            names = f"sasl.oauthbearer.client.credentials.{name}", f"sasl.oauthbearer.{name}"
            return next(filter(None, map(settings.get, names)), jaas_options.get(in_jaas, ""))

        self._url = settings.get(_URL, "")
        if not self._url.startswith(("file:", "http://", "https://")):
            raise SecuritySettingError(f"OAUTHBEARER needs {_URL}: a file:, http: or https: URL.")
        self._client = option("client.id", "clientId"), option("client.secret", "clientSecret")
        if not self._url.startswith("file:") and not all(self._client):
            raise SecuritySettingError(
                f"{_URL} needs sasl.oauthbearer.client.credentials.client.id and .client.secret."
            )
        self._scope = option("scope", "scope")
        self._tls = provider_tls(jaas_options)
        self._token, self._renew_at = "", 0.0

    def token(self) -> str:
        try:
            if self._url.startswith("file:"):
                return download(self._url).decode().strip()
            if time.monotonic() >= self._renew_at:
                self._renew()
        except (OSError, ValueError, LookupError, TypeError) as error:
            cause = error if isinstance(error, OSError) else "its answer holds none"
            raise AuthenticationError(f"Cannot get a token from {_URL}: {cause}.") from None
        return self._token

    def _renew(self) -> None:
        form = {"grant_type": "client_credentials"} | (
            {"scope": self._scope} if self._scope else {}
        )
        basic = base64.b64encode(":".join(map(quote_plus, self._client)).encode()).decode()
        answer = json.loads(download(self._url, self._tls, form, f"Basic {basic}"))
        self._token = str(answer["access_token"])
        self._renew_at = time.monotonic() + float(answer.get("expires_in", 0)) / 2
