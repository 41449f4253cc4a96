"""Which function serves which request."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from ottla.broker.api.needs import Need
from ottla.broker.security.access import UNRESTRICTED, Access
from ottla.protocol.schema import Request, Response

if TYPE_CHECKING:
    from ottla.broker.core import Broker
    from ottla.broker.security.login import Login

ANONYMOUS = "ANONYMOUS"


class RequestContext:
    """Who is asking. A connection reuses one, so copy what must outlive the handler."""

    __slots__ = (
        "access",
        "client_host",
        "client_id",
        "listener_name",
        "login",
        "principal",
        "version",
    )

    def __init__(self, listener_name: str, client_host: str) -> None:
        self.listener_name = listener_name
        self.client_host = client_host
        """The peer's IP address, with no leading slash."""
        self.principal = ANONYMOUS
        """The user's name, without "User:"."""
        self.access: Access = UNRESTRICTED
        self.login: Login | None = None
        """None on a listener without SASL."""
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
    handlers: dict[int, Handler]
    """By version, with none missing in between."""
    needs: dict[int, Sequence[Need]]
    is_advertised: bool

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
) -> Callable[[_HandlerT], _HandlerT]:
    """Serves and advertises these versions of a request; by default, all that its table has.

    `needs` lists the permissions in the order in which Kafka checks them.
    A handler may be async. Its connection then takes no other request until it returns.
    """
    if not needs:
        raise ValueError(f"Say what {request_class.__name__} needs, or why Anyone may send it.")

    def register(handler: _HandlerT) -> _HandlerT:
        newest = request_class.MAX_VERSION if max_version is None else max_version
        route = ROUTES.setdefault(
            request_class.API_KEY, Route(request_class, {}, {}, is_advertised)
        )
        for version in range(min_version, newest + 1):
            route.handlers[version], route.needs[version] = handler, needs
        return handler

    return register
