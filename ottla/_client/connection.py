"""One connection to one broker, with the versions that both ends speak."""

import contextlib
import math
import re
import select
import socket
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ottla._client.errors import ClientError, LoginError, UnavailableError
from ottla.protocol.codec import EncodeError, MalformedError
from ottla.protocol.framing import decode_response, encode_request
from ottla.protocol.messages.api_versions import ApiVersionsRequest
from ottla.protocol.schema import Request
from ottla.protocol.security.client import PLAINTEXT, ClientSecurity
from ottla.protocol.security.errors import AuthenticationError

_DEFAULT_PORT = 9092
_FIRST_PRIVATE_KEY = 30_000
_MAX_RESPONSE_BYTES = 256 << 20
_SILENCE_S = 5
_ADDRESS = re.compile(r"(?:\w+://)?(?:\[([\w:.%-]+)\]|([\w.-]+))(?::([0-9]{1,5}))?", re.ASCII)
_SECURED_HINT = "If it is secured, pass its client settings with --command-config."
_MISMATCH_HINT = "Check security.protocol and the ssl settings."
# Outside these, a request has another shape or meaning than the one that this client uses.
_USABLE_VERSIONS = {
    "AddPartitionsToTxnRequest": range(4),
    "ApiVersionsRequest": range(1),
    "DeleteTopicsRequest": range(6),
    "DescribeConfigsRequest": range(1, 5),
    "DescribeGroupsRequest": range(6),
    "EndTxnRequest": range(5),
    "FetchRequest": range(4, 13),
    "FindCoordinatorRequest": range(4),
    "ListOffsetsRequest": range(2, 8),
    "MetadataRequest": range(4, 13),
    "OffsetCommitRequest": range(2, 10),
    "OffsetFetchRequest": range(2, 8),
    "ProduceRequest": range(3, 12),
}


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_addresses(servers: str) -> list[Address]:
    addresses = []
    for text in servers.strip(", ").split(","):
        match = _ADDRESS.fullmatch(text.strip())
        if not match or int(match[3] or 0) > 0xFFFF:
            raise ClientError(f"{text!r} is not a broker's address. Write HOST:PORT.")
        addresses.append(Address(match[1] or match[2], int(match[3] or _DEFAULT_PORT)))
    return addresses


def usable_versions(kind: type[Request]) -> range:
    return _USABLE_VERSIONS.get(kind.__name__, range(kind.MIN_VERSION, kind.MAX_VERSION + 1))


class Connection:
    """One request at a time. After an UnavailableError it is closed."""

    def __init__(
        self,
        address: Address,
        client_id: str,
        security: ClientSecurity,
        timeout_s: float,
        via: Address | None,
        on_silence: Callable[[Address], None] | None = None,
    ) -> None:
        """`on_silence` hears when an answer has been awaited for some seconds."""
        self.address = address
        self._on_silence = on_silence
        self._good_until = math.inf
        self._client_id = client_id
        self._hint = _SECURED_HINT if security == PLAINTEXT else _MISMATCH_HINT
        self._versions = {ApiVersionsRequest.API_KEY: range(1)}
        self._awaited: tuple[type[Request], int] | None = None
        try:
            self._socket = socket.create_connection(via or address, timeout_s)
        except (OSError, UnicodeError) as error:
            raise UnavailableError(
                f"No broker answers at {address}: {_cause(error)}. "
                "Start one with `ottla serve`, or name another with -b."
            ) from None
        with self._closing_on_failure():
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if security.tls:
                self._socket = security.tls.wrap_socket(self._socket, server_hostname=address.host)
            for api in self.call(ApiVersionsRequest()).api_keys:
                self._versions[api.api_key] = range(api.min_version, api.max_version + 1)
            if security.new_login:
                login, response = security.new_login(), None
                while step := login.next_request(response):
                    response = self.call(step)
                self._good_until = time.monotonic() + login.renew_after_s

    def version_of(self, kind: type[Request]) -> int | None:
        # ottla does not advertise its private requests.
        theirs = self._versions.get(kind.API_KEY, range(kind.API_KEY >= _FIRST_PRIVATE_KEY))
        return next((each for each in reversed(usable_versions(kind)) if each in theirs), None)

    def call(self, request: Request) -> Any:
        self.send(request)
        return self.receive()

    def send(self, request: Request) -> None:
        kind = type(request)
        if (version := self.version_of(kind)) is None:
            name = kind.__name__.removesuffix("Request")
            raise ClientError(f"The broker at {self.address} is too old for {name} requests.")
        try:
            frame = encode_request(request, version, 0, self._client_id)
        except (EncodeError, UnicodeError) as error:
            raise ClientError(f"A name or a number does not fit in a request: {error}.") from None
        with self._closing_on_failure():
            self._awaited = kind, version
            self._socket.sendall(frame)

    def receive(self) -> Any:
        assert self._awaited is not None
        with self._closing_on_failure():
            self._tell_of_silence()
            size = int.from_bytes(self._read(4))
            if size > _MAX_RESPONSE_BYTES:
                raise MalformedError
            response = decode_response(*self._awaited, self._read(size))[1]
        self._awaited = None
        self._hint = self._hint if _is_opening(response) else ""
        return response

    @property
    def is_usable(self) -> bool:
        return self._awaited is None and time.monotonic() < self._good_until

    def set_timeout(self, timeout_s: float) -> None:
        if self.is_usable:
            self._socket.settimeout(timeout_s)

    def close(self) -> None:
        self._good_until = -math.inf
        self._socket.close()

    def _tell_of_silence(self) -> None:
        timeout_s = self._socket.gettimeout() or 0
        if self._on_silence and timeout_s > _SILENCE_S and not self._is_readable(_SILENCE_S):
            self._on_silence(self.address)
            if not self._is_readable(timeout_s - _SILENCE_S):
                raise TimeoutError("timed out")

    def _is_readable(self, within_s: float) -> bool:
        return bool(select.select([self._socket], [], [], within_s)[0])

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        view, filled = memoryview(data), 0
        while filled < size:
            if not (count := self._socket.recv_into(view[filled:])):
                raise ConnectionError("it closed the connection")
            filled += count
        return data

    @contextlib.contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, AuthenticationError):
                raise LoginError(str(error)) from None
            if not isinstance(error, OSError | MalformedError):
                raise
            cause = _cause(error) if isinstance(error, OSError) else "its reply is not Kafka's"
            raise UnavailableError(
                f"The broker at {self.address} failed: {cause}. {self._hint}".rstrip()
            ) from None


def _is_opening(response: object) -> bool:
    """Until something else has been answered, a failure points to the security settings."""
    return type(response).__name__.startswith(("ApiVersions", "Sasl"))


def _cause(error: Exception) -> str:
    import ssl

    if isinstance(error, ssl.SSLError):
        from ottla.protocol.security.tls import explain_tls_failure

        return explain_tls_failure(error).partition(". ")[0]
    text = getattr(error, "strerror", None) or str(error)
    return text[:1].lower() + text[1:]
