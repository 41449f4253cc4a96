"""Which function serves which request."""

from collections.abc import Awaitable, Callable, Sequence
from types import CoroutineType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import trio

from ottla.broker.api.needs import Need
from ottla.broker.platform.limits import warn_of_limit
from ottla.broker.security.access import UNRESTRICTED, Access
from ottla.broker.transport.proof import Proofs
from ottla.protocol.errors import ErrorCode
from ottla.protocol.refusals import refusal
from ottla.protocol.schema import Request, Response

if TYPE_CHECKING:
    from typing_extensions import TypeIs

    from ottla.broker.core import Broker
    from ottla.broker.security.login import Login

ANONYMOUS = "ANONYMOUS"


class RequestContext:
    """Who is asking. A connection reuses one, so copy what must outlive the handler."""

    __slots__ = (
        "access",
        "awaited",
        "client_host",
        "client_id",
        "client_port",
        "close",
        "closers",
        "expected_proofs",
        "has_hung_up",
        "is_broker",
        "is_over_quota",
        "listener_name",
        "login",
        "principal",
        "software",
        "version",
        "was_challenged",
    )

    def __init__(self, listener_name: str, client_host: str) -> None:
        self.listener_name = listener_name
        self.client_host = client_host
        """The peer's IP address, with no leading slash."""
        self.client_port = 0
        self.software = "unknown", "unknown"
        """The name and the version that the client has given for its library."""
        self.principal = ANONYMOUS
        """The user's name, without "User:"."""
        self.access: Access = UNRESTRICTED
        self.login: Login | None = None
        """None on a listener without SASL."""
        self.is_broker = False
        """It has proved, on the brokers' listener, that it belongs to this cluster."""
        self.was_challenged = False
        self.expected_proofs: Proofs | None = None
        self.close: Callable[[], None] = lambda: None
        """Ends the connection."""
        self.closers: dict[Callable[[], None], None] = {}
        """Each is called when the connection has ended."""
        self.has_hung_up = False
        self.awaited: PendingReply | None = None
        """What a task waits for in `response_of`."""
        self.is_over_quota = False
        """For a fetch, which is then answered empty."""
        self.client_id = ""
        self.version = 0


class PendingReply:
    """A reply that a callback gives later, so that no task has to wait for it."""

    is_done = False
    response: Response | None = None
    error: Exception | None = None
    on_done: Callable[[], None] | None = None
    busy_s = 0.0
    """The time spent on it after its handler returned, for `request_percentage`."""

    def finish(self, response: Response | None) -> None:
        self.response, self.is_done = response, True
        if on_done := self.on_done:
            self.on_done = None
            on_done()

    def fail(self, error: Exception) -> None:
        """Ends the connection, as a handler does by raising."""
        self.error = error
        self.finish(None)

    def hurry(self) -> None:
        """Its client has hung up, or will send no more. A reply that waits for news should stop."""


class CloseConnectionError(Exception):
    """The protocol has no reply for what went wrong, so the connection has to end."""


Reply = Response | PendingReply | None
Handler = Callable[["Broker", RequestContext, Any], Reply | Awaitable[Reply]]
BoundHandler = Callable[[RequestContext, Any], Reply | Awaitable[Reply]]
_HandlerT = TypeVar("_HandlerT", bound=Handler)


def needs_task(reply: Reply | Awaitable[Reply]) -> "TypeIs[Awaitable[Reply]]":
    return type(reply) is CoroutineType


async def handled(reply: Reply | Awaitable[Reply]) -> Reply:
    """What a handler returned, whether or not it is async."""
    return await reply if needs_task(reply) else reply


async def response_of(
    reply: Reply | Awaitable[Reply], context: RequestContext | None = None
) -> Any:
    """Waits for whatever a handler returned, and hurries it if that client hangs up."""
    reply = await handled(reply)
    if not isinstance(reply, PendingReply):
        return reply
    if not reply.is_done:
        done = trio.Event()
        reply.on_done = done.set
        if context is not None:
            context.awaited = reply
            if context.has_hung_up:
                reply.hurry()
        try:
            await done.wait()
        finally:
            if context is not None:
                context.awaited = None
            reply.hurry()
    if reply.error is not None:
        raise reply.error
    return reply.response


class Route(NamedTuple):
    request_class: type[Request]
    handlers: dict[int, Handler]
    """By version, with none missing in between."""
    needs: dict[int, Sequence[Need]]
    is_advertised: bool
    is_write: bool

    @property
    def min_version(self) -> int:
        return min(self.handlers)

    @property
    def max_version(self) -> int:
        return max(self.handlers)


ROUTES: dict[int, Route] = {}


def handles(
    request_class: type[Request],
    *,
    needs: Sequence[Need],
    min_version: int = 0,
    max_version: int | None = None,
    is_advertised: bool = True,
    is_for_brokers: bool | None = None,
    is_write: bool = False,
) -> Callable[[_HandlerT], _HandlerT]:
    """Serves and advertises these versions of a request; by default, all that its table has.

    `needs` lists the permissions in the order in which Kafka checks them.
    Unless `is_for_brokers` says otherwise, what is not advertised is for brokers only.
    A handler may be async. Its connection then takes no other request until it returns.
    A request that `is_write` may start before earlier writes have their replies. Its records
    point into the connection's buffer, until the end of the turn in which its handler returns.
    """
    if not needs:
        raise ValueError(f"Say what {request_class.__name__} needs, or why Anyone may send it.")

    def register(handler: _HandlerT) -> _HandlerT:
        newest = request_class.MAX_VERSION if max_version is None else max_version
        route = ROUTES.setdefault(
            request_class.API_KEY, Route(request_class, {}, {}, is_advertised, is_write)
        )
        is_restricted = not is_advertised if is_for_brokers is None else is_for_brokers
        served = _for_brokers_only(handler) if is_restricted else handler
        for version in range(max(min_version, request_class.MIN_VERSION), newest + 1):
            route.handlers[version], route.needs[version] = served, needs
        return handler

    return register


def refuse_as_no_broker(context: RequestContext, request: Request) -> Response:
    warn_of_limit(
        f"a {type(request).__name__} of {context.client_host}",
        "only a broker may send that, and it has not proved that it is one. An older ottla cannot",
    )
    return refusal(request, context.version, ErrorCode.CLUSTER_AUTHORIZATION_FAILED)


def _for_brokers_only(handler: Handler) -> Handler:
    def serve(broker: "Broker", context: RequestContext, request: Any) -> Reply | Awaitable[Reply]:
        if not context.is_broker:
            return refuse_as_no_broker(context, request)
        return handler(broker, context, request)

    return serve
