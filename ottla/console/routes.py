"""The HTTP routes. `/`, `/metrics`, `/healthz` and `/readyz` are public; the rest may change."""

import base64
import json
from collections.abc import Callable, Collection
from pathlib import Path

import trio
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from ottla._client.errors import DeniedError, LoginError, NotFoundError, UnavailableError
from ottla._client.plain import plain
from ottla._explained import ExplainedError
from ottla.console.guard import Guard
from ottla.console.link import BrokerLink
from ottla.console.logins import Logins
from ottla.console.views import Query, Views

_STATIC = Path(__file__).parent / "static"
_PRIVATE = "/_console"
_VIEWS = Views.session, Views.cluster, Views.groups, Views.topic, Views.records, Views.tree
_STATUSES = {LoginError: 401, DeniedError: 403, NotFoundError: 404, UnavailableError: 503}
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def build_app(link: BrokerLink, host_names: Collection[str]) -> ASGIApp:
    site = _Site(link)
    routes = [
        Route("/", lambda _: FileResponse(_STATIC / "index.html")),
        Route("/healthz", site.health),
        Route("/readyz", site.readiness),
        Route("/metrics", site.metrics),
        Route(f"{_PRIVATE}/login", site.log_in, methods=["POST"]),
        Route(f"{_PRIVATE}/logout", site.log_out, methods=["POST"]),
        *(Route(f"{_PRIVATE}/{view.__name__}", site.showing(view)) for view in _VIEWS),
        Mount(f"{_PRIVATE}/static", StaticFiles(directory=_STATIC)),
    ]
    return Guard(Starlette(routes=routes, exception_handlers={ExplainedError: _refuse}), host_names)


class _Site:
    def __init__(self, link: BrokerLink) -> None:
        self._link = link
        self._logins = Logins(link)
        # Threads of their own, so that slow pages do not pass for a broker that is down.
        self._probes = trio.CapacityLimiter(4)

    async def health(self, _: Request) -> Response:
        await self._unreadiness()
        return PlainTextResponse("ok\n")

    async def readiness(self, _: Request) -> Response:
        if problem := await self._unreadiness():
            raise UnavailableError(f"The broker is not ready: {problem}.")
        return PlainTextResponse("ok\n")

    async def _unreadiness(self) -> object:
        return await trio.to_thread.run_sync(self._link.ask, "unreadiness", limiter=self._probes)

    def metrics(self, request: Request) -> Response:
        session = request.cookies.get(_cookie_name(request))
        if "authorization" in request.headers and self._logins.entrance["is_secured"]:
            session = self._logins.log_in_again(*_credentials(request))
        return Response(self._with_views(session, Views.metrics), media_type=_METRICS_TYPE)

    def showing(self, view: Callable[[Views, Query], object]) -> Callable[[Request], Response]:
        def show(request: Request) -> Response:
            def as_json(views: Views) -> bytes:
                return json.dumps(plain(view(views, request.query_params))).encode()

            session = request.cookies.get(_cookie_name(request))
            return Response(self._with_views(session, as_json), media_type="application/json")

        return show

    def log_in(self, request: Request) -> Response:
        response, session = Response(status_code=204), self._logins.log_in(*_credentials(request))
        response.set_cookie(_cookie_name(request), session, httponly=True, samesite="strict")
        return response

    def log_out(self, request: Request) -> Response:
        self._logins.log_out(request.cookies.get(_cookie_name(request)))
        return Response(status_code=204)

    def _with_views(self, session: str | None, show: Callable[[Views], bytes]) -> bytes:
        viewer = self._logins.viewer(session)
        try:
            return show(Views(self._link, viewer, self._logins.entrance["node_id"]))
        except LoginError:
            self._logins.log_out(session)
            raise


def _cookie_name(request: Request) -> str:
    # Browsers share cookies among the ports of a host.
    return f"ottla-{request.scope['server'][1]}"


def _credentials(request: Request) -> tuple[str, str]:
    """A user and a password, or no user and a token."""
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return "", value.strip()
    try:
        user, _, password = base64.b64decode(value).decode().partition(":")
    except ValueError:
        raise LoginError("The Authorization header is neither Basic nor Bearer.") from None
    return user, password


def _refuse(request: Request, error: Exception) -> Response:
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 400)
    # On the console's own routes, this header would bring up the browser's password dialog.
    is_challenged = status == 401 and not request.scope["path"].startswith(_PRIVATE)
    headers = {"www-authenticate": 'Basic realm="ottla", charset="UTF-8"'} if is_challenged else {}
    return PlainTextResponse(f"{error}\n".encode(errors="backslashreplace"), status, headers)
