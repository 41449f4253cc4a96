"""Which function serves which request."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from ottla.protocol.schema import Request, Response

if TYPE_CHECKING:
    from ottla.broker.core import Broker


class RequestContext:
    """Who is asking. A connection reuses one, so copy what must outlive the handler."""

    __slots__ = ("client_host", "client_id", "listener_name", "version")

    def __init__(self, listener_name: str, client_host: str) -> None:
        self.listener_name = listener_name
        self.client_host = client_host
        """The peer's IP address, with no leading slash."""
        self.client_id = ""
        self.version = 0


class Deferred(ABC):
    """A reply whose work is done but not yet confirmed. Later writes may start meanwhile."""

    __slots__ = ()

    @abstractmethod
    def is_ready(self) -> bool:
        """Whether `response` is likely to return without waiting."""

    @abstractmethod
    async def response(self) -> Response: ...


class CloseConnectionError(Exception):
    """The protocol has no reply for what went wrong, so the connection has to end."""


Reply = Response | Deferred | None
Handler = Callable[["Broker", RequestContext, Any], Reply | Awaitable[Reply]]
_HandlerT = TypeVar("_HandlerT", bound=Handler)


class Route(NamedTuple):
    request_class: type[Request]
    handler: Handler
    min_version: int
    max_version: int
    is_advertised: bool


ROUTES: dict[int, Route] = {}


def handles(
    request_class: type[Request],
    *,
    min_version: int = 0,
    max_version: int | None = None,
    is_advertised: bool = True,
) -> Callable[[_HandlerT], _HandlerT]:
    """Serves and advertises these versions of a request; by default, all that its table has.

    A handler may be async. Its connection then takes no other request until it returns.
    """

    def register(handler: _HandlerT) -> _HandlerT:
        newest = request_class.MAX_VERSION if max_version is None else max_version
        ROUTES[request_class.API_KEY] = Route(
            request_class, handler, min_version, newest, is_advertised
        )
        return handler

    return register
