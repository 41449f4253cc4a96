"""Who is at the other end of a connection, and which limits follow from that."""

from collections.abc import Callable

from ottla.broker.api.dispatch import ANONYMOUS, CloseConnectionError, RequestContext
from ottla.broker.platform.limits import warn_of_limit
from ottla.broker.serving.memory import Claim
from ottla.broker.serving.services import Services
from ottla.broker.transport.proof import ProofRequest
from ottla.protocol.framing import parse_request_header
from ottla.protocol.schema import INT32_MAX
from ottla.protocol.security.errors import AuthenticationError

CLIENT_ID_POSITION = 8
_MAX_KNOWN_HEADER_BYTES = 256
_NO_HEADER = b"", 0


class Client:
    def __init__(
        self,
        services: Services,
        listener_name: str,
        host: str,
        close: Callable[[], None],
        on_evicted: Callable[[str], None],
    ) -> None:
        self._services = services
        self.context = RequestContext(listener_name, host)
        self.context.close = close
        self.security = services.security.get(listener_name)
        if self.security and self.security.mechanisms:
            delay_ms = services.settings.current.connection_failed_authentication_delay_ms
            self.context.login = self.security.new_login(delay_ms / 1000)
        budgets = services.budgets
        self.frame_claim = Claim(budgets.frames, on_evicted)
        self.decoded_claim = Claim(budgets.decoded, on_evicted)
        self.reply_claim = Claim(budgets.replies, on_evicted)
        self.max_entries = services.settings.current.max_request_entries
        self.exceeded_limit: str | None = None
        """The limit on connections that ends this one, unless it turns out to be a broker's."""
        self.known_headers = [_NO_HEADER, _NO_HEADER]
        """The last classic and flexible header, from the client id on, and where each ends."""
        self.identify(ANONYMOUS)

    def __str__(self) -> str:
        client_id = self.context.client_id
        return self.context.client_host + (f" ({client_id[:100]!r})" if client_id else "")

    @property
    def claims(self) -> tuple[Claim, ...]:
        return self.frame_claim, self.decoded_claim, self.reply_claim

    @property
    def is_logging_in(self) -> bool:
        return self.context.login is not None and not self.context.login.is_complete

    @property
    def frame_limit(self) -> tuple[str, int]:
        """A login's messages are parsed on the loop, so they have a lower one."""
        if self.security and self.is_logging_in:
            return "sasl.server.max.receive.size", self.security.max_login_bytes
        return "socket.request.max.bytes", self._services.settings.current.socket_request_max_bytes

    def identify(self, user: str) -> None:
        context, authorizer = self.context, self._services.authorizer
        context.principal = user
        if authorizer is not None:
            context.access = authorizer.access_of(user, context.client_host)

    def check_login(self, api_key: int) -> None:
        login = self.context.login
        if login is not None and (reason := login.reason_to_refuse(api_key)):
            raise (CloseConnectionError if login.is_complete else AuthenticationError)(reason)

    def review(self) -> None:
        """After a request that may have been a step of a login, or of a broker's proof."""
        context, login = self.context, self.context.login
        self.known_headers = [_NO_HEADER, _NO_HEADER]
        if login is None:
            return
        if login.failure:
            raise AuthenticationError(login.failure)
        if login.user is not None and login.user != context.principal:
            self.identify(login.user)

    def read_header(self, frame: memoryview, api_key: int, is_flexible: bool) -> int:
        """Returns where the body starts. Lifts the limits for a broker that has proved itself."""
        context = self.context
        client_id, offset = parse_request_header(frame, is_flexible)
        context.client_id, self.known_headers = client_id or "", [_NO_HEADER, _NO_HEADER]
        if api_key == ProofRequest.API_KEY or self.is_logging_in:
            return offset
        if offset <= _MAX_KNOWN_HEADER_BYTES:
            self.known_headers[is_flexible] = bytes(frame[CLIENT_ID_POSITION:offset]), offset
        if context.is_broker:
            self.max_entries, self.exceeded_limit = INT32_MAX, None
            for claim in self.claims:
                claim.is_exempt = True
        elif self.exceeded_limit:
            warn_of_limit(f"a connection of {self}", self.exceeded_limit)
            raise ConnectionRefusedError(self.exceeded_limit)
        return offset

    def is_exempt_from_quotas(self, api_key: int) -> bool:
        """Brokers are, and so are the requests that show who is asking."""
        context = self.context
        if self.is_logging_in:
            return True
        if api_key == ProofRequest.API_KEY:  # A connection has only one try.
            return not context.was_challenged or context.expected_proofs is not None
        return context.is_broker
