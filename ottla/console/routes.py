"""The HTTP routes. `/`, `/metrics`, `/healthz` and `/readyz` are public; the rest may change."""

import json
import logging
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

import trio
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from ottla._client.connection import Address
from ottla._client.errors import (
    ClientError,
    DeniedError,
    LoginError,
    NotFoundError,
    UnavailableError,
    addressed,
)
from ottla._client.plain import plain
from ottla._explained import ExplainedError
from ottla._web.door import credentials
from ottla._web.guard import Guard
from ottla.console.actions import ACTIONS, Form, UnconfirmedError, preview_move
from ottla.console.exporting import FORMATS, export, exported_ranges
from ottla.console.link import BrokerLink
from ottla.console.logins import Logins
from ottla.console.searches import Query, read_search
from ottla.console.viewer import Viewer
from ottla.console.views import Views

logger = logging.getLogger(__name__)
T = TypeVar("T")

_STATIC = Path(__file__).parent / "static"
_PRIVATE = "/_console"
_VIEWS = (
    Views.session,
    Views.cluster,
    Views.groups,
    Views.group_settings,
    Views.topic,
    Views.records,
    Views.tail,
    Views.record,
    Views.subjects,
    Views.subject,
    Views.transactions,
    Views.tree,
)
_STATUSES = {
    LoginError: 401,
    DeniedError: 403,
    NotFoundError: 404,
    UnconfirmedError: 409,
    UnavailableError: 503,
}
_MAX_FORM_BYTES = 16 << 20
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
        Route(f"{_PRIVATE}/export", site.export),
        *(Route(f"{_PRIVATE}/actions/{name}", site.act, methods=["POST"]) for name in ACTIONS),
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
        if await trio.to_thread.run_sync(self._link.ask, "is_disk_full", limiter=self._probes):
            # A 503 would cut off the consumers, and the operator who comes to free the disk.
            return PlainTextResponse("ok, but the disk is full, so producers are refused\n")
        return PlainTextResponse("ok\n")

    async def _unreadiness(self) -> object:
        return await trio.to_thread.run_sync(self._link.ask, "unreadiness", limiter=self._probes)

    def metrics(self, request: Request) -> Response:
        session = request.cookies.get(_cookie_name(request))
        if "authorization" in request.headers and self._logins.entrance["is_secured"]:
            session = self._logins.log_in_again(*credentials(request.headers))
        return Response(self._with_views(session, Views.metrics), media_type=_METRICS_TYPE)

    def showing(self, view: Callable[[Views, Query], object]) -> Callable[[Request], Response]:
        def show(request: Request) -> Response:
            def as_json(views: Views) -> bytes:
                return json.dumps(plain(view(views, request.query_params))).encode()

            session = request.cookies.get(_cookie_name(request))
            return Response(self._with_views(session, as_json), media_type="application/json")

        return show

    def export(self, request: Request) -> Response:
        def start(viewer: Viewer) -> Response:
            if (ending := request.query_params.get("format", "")) not in FORMATS:
                raise ClientError(f"The formats are {' and '.join(FORMATS)}.")
            with viewer.client() as client:
                search = read_search(client, request.query_params, viewer.registry)
                ranges = exported_ranges(client, search)
            if "check" in request.query_params:  # A browser does not say why a download failed.
                return Response(status_code=204)
            # A failure later on breaks the connection, and so the browser discards the file.
            return StreamingResponse(
                export(viewer, search, ranges, FORMATS[ending]),
                media_type=FORMATS[ending].media_type,
                headers={"content-disposition": f'attachment; filename="{search.topic}.{ending}"'},
            )

        return self._with_viewer(request.cookies.get(_cookie_name(request)), start)

    async def act(self, request: Request) -> Response:
        name = request.scope["path"].rpartition("/")[2]

        def run(viewer: Viewer) -> Response:
            if not self._logins.entrance["has_actions"]:
                raise DeniedError("Actions are off. Start the broker with console.actions=true.")
            self._logins.require_no_host_acls(viewer)
            form = trio.from_thread.run(_read_form, request)
            with viewer.client() as client:
                result = ACTIONS[name](client, form)
            if name != preview_move.__name__:
                viewer.forget()
                subject, user = form.text("group") or form.text("topic"), viewer.user or "anyone"
                logger.info("Console action %s on %r, by %s.", name, subject, user)
            return Response(json.dumps(result), media_type="application/json")

        session = request.cookies.get(_cookie_name(request))
        return await trio.to_thread.run_sync(self._with_viewer, session, run)

    def log_in(self, request: Request) -> Response:
        response, session = (
            Response(status_code=204),
            self._logins.log_in(*credentials(request.headers)),
        )
        name, is_secure = _cookie_name(request), request.url.scheme == "https"
        response.set_cookie(name, session, secure=is_secure, httponly=True, samesite="strict")
        return response

    def log_out(self, request: Request) -> Response:
        self._logins.log_out(request.cookies.get(_cookie_name(request)))
        return Response(status_code=204)

    def _with_views(self, session: str | None, show: Callable[[Views], bytes]) -> bytes:
        return self._with_viewer(
            session, lambda viewer: show(Views(self._link, viewer, self._logins.entrance))
        )

    def _with_viewer(self, session: str | None, work: Callable[[Viewer], T]) -> T:
        viewer = self._logins.viewer(session)
        try:
            return work(viewer)
        except LoginError:
            self._logins.log_out(session)
            raise
        except ClientError as error:
            address = Address(*self._logins.entrance["advertised"])
            error.args = (addressed(str(error), str(address)),)
            raise


async def _read_form(request: Request) -> Form:
    # Another site cannot send this type without the browser asking first, which fails.
    if request.headers.get("content-type") != "application/json":
        raise DeniedError("An action must be sent as application/json.")
    body = bytearray()
    async for data in request.stream():
        body += data
        if len(body) > _MAX_FORM_BYTES:
            raise ClientError("That is over 16 MiB. Write it with `ottla produce`.")
    try:
        fields = json.loads(body)
        json.dumps(fields, ensure_ascii=False).encode()  # Half of a surrogate pair is no text.
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise ClientError("An action must be a JSON object of valid text.")
    return Form(fields)


def _cookie_name(request: Request) -> str:
    # Browsers share cookies among the ports of a host.
    return f"ottla-{request.scope['server'][1]}"


def _refuse(request: Request, error: Exception) -> Response:
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 400)
    # On the console's own routes, this header would bring up the browser's password dialog.
    is_challenged = status == 401 and not request.scope["path"].startswith(_PRIVATE)
    headers = {"www-authenticate": 'Basic realm="ottla", charset="UTF-8"'} if is_challenged else {}
    return PlainTextResponse(f"{error}\n".encode(errors="backslashreplace"), status, headers)
