"""Sends each request to the broker that can answer it, and again while that may help."""

import contextlib
import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from ottla._client.connection import Address, Connection, parse_addresses
from ottla._client.errors import NotFoundError, UnavailableError, addressed, check
from ottla._explained import ExplainedError
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.find_coordinator import FindCoordinatorRequest
from ottla.protocol.messages.metadata import (
    MetadataRequest,
    MetadataRequestTopic,
    MetadataResponse,
    MetadataResponseTopic,
)
from ottla.protocol.schema import Request
from ottla.protocol.security.client import PLAINTEXT, ClientSecurity

T = TypeVar("T")
P = TypeVar("P", bound="_OfTopic")

NO_LEADER = -1
# A broker serves nobody else while it works on one request.
PARTITIONS_PER_REQUEST = 200
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.005, 0.25
_BRIEF_S = 3


class TopicPartition(NamedTuple):
    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}-{self.partition}"


class _OfTopic(Protocol):
    @property
    def topic(self) -> str: ...


def by_topic(partitions: Iterable[P]) -> dict[str, list[P]]:
    grouped: dict[str, list[P]] = {}
    for partition in partitions:
        grouped.setdefault(partition.topic, []).append(partition)
    return grouped


class Client:
    """For one thread at a time."""

    def __init__(
        self,
        servers: str,
        security: ClientSecurity = PLAINTEXT,
        timeout_s: float = 30,
        client_id: str = "ottla",
        shortcuts: Mapping[Address, Address] | None = None,
        on_silence: Callable[[Address], None] | None = None,
    ) -> None:
        """`shortcuts` are where to connect in place of some advertised addresses."""
        self._shortcuts = shortcuts or {}
        self._on_silence = on_silence
        self.timeout_s = timeout_s
        self.brokers: dict[int, Address] = {}
        """As of the latest metadata."""
        self._bootstrap = parse_addresses(servers)
        self._security = security
        self._client_id = client_id
        self._connections: dict[Address, Connection] = {}
        self._leaders: dict[TopicPartition, int] = {}
        self._has_answered = False
        self._is_retrying = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close()
        if isinstance(error, ExplainedError):
            error.args = (addressed(str(error), ",".join(map(str, self._bootstrap))),)

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    @property
    def broker_timeout_ms(self) -> int:
        """For a request's own timeout field, so that the broker gives up first and says why."""
        return int(self.timeout_s * 800)

    @contextlib.contextmanager
    def briefly(self) -> Iterator[None]:
        """For answers that can be done without: a frozen broker is given up on in seconds."""
        usual_s = self.timeout_s
        self._set_timeout(min(usual_s, _BRIEF_S))
        try:
            yield
        finally:
            self._set_timeout(usual_s)

    def _set_timeout(self, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        for connection in self._connections.values():
            connection.set_timeout(timeout_s)

    def retrying(self, attempt: Callable[[], T]) -> T:
        """A cluster that has never answered is not waited for: the address is likely wrong."""
        if self._is_retrying:
            return attempt()
        deadline, pause_s = math.inf, _FIRST_PAUSE_S
        self._is_retrying = True
        try:
            while True:
                try:
                    return attempt()
                except UnavailableError as error:
                    # From the first failure, as a broker that hangs takes a whole timeout to fail.
                    deadline = min(deadline, time.monotonic() + self.timeout_s)
                    is_known = self._has_answered or error.code
                    if not is_known or time.monotonic() + pause_s > deadline:
                        raise
                self.forget_leaders()
                time.sleep(pause_s)
                pause_s = min(pause_s * 2, _LONGEST_PAUSE_S)
        finally:
            self._is_retrying = False

    def connection(self, node_id: int | None = None) -> Connection:
        """To that broker, or to any."""
        if node_id is not None:
            if node_id not in self.brokers:
                self.metadata([])
            if node_id not in self.brokers:
                raise UnavailableError(f"Broker {node_id} is not running.")
            return self.connection_at(self.brokers[node_id])
        for connection in self._connections.values():
            if connection.is_usable:
                return connection
        addresses = dict.fromkeys([*self._bootstrap, *self.brokers.values()])
        if len(addresses) > 1:
            for address in addresses:  # One that is frozen must not hold up the others' turn.
                with contextlib.suppress(UnavailableError), self.briefly():
                    return self.connection_at(address)
        failures = []
        for address in addresses:
            try:
                return self.connection_at(address)
            except UnavailableError as error:
                failures.append(error)
        raise failures[0]

    def connection_at(self, address: Address) -> Connection:
        connection = self._connections.get(address)
        if connection is None or not connection.is_usable:
            if connection is not None:
                connection.close()
            try:
                connection = Connection(
                    address,
                    self._client_id,
                    self._security,
                    self.timeout_s,
                    self._shortcuts.get(address),
                    self._on_silence,
                )
            except UnavailableError as error:
                if address in self._bootstrap:
                    raise
                raise UnavailableError(
                    f"{str(error).partition('. ')[0]}. The cluster gave that address: check that "
                    "the broker is up, and its advertised.listeners."
                ) from None
            self._connections[address] = connection
        return connection

    def ask(self, request: Request, node_id: int | None = None) -> Any:
        response = self.retrying(lambda: self.connection(node_id).call(request))
        self._has_answered = True
        return response

    def ask_each(self, requests: Mapping[int, Request]) -> dict[int, Any]:
        """Asks several brokers at once, and once only. A failure takes its response's place."""
        answers: dict[int, Any] = {}
        asked = {}
        for node_id, request in requests.items():
            try:
                connection = self.connection(node_id)
                connection.send(request)
                asked[node_id] = connection
            except UnavailableError as error:
                answers[node_id] = error
        for node_id, connection in asked.items():
            try:
                answers[node_id] = connection.receive()
            except UnavailableError as error:
                answers[node_id] = error
        return answers

    def ask_controller(self, request: Request, read: Callable[[Any], T]) -> T:
        """`read` takes the response apart, and raises its errors."""

        def attempt() -> T:
            node_id = self.metadata([]).controller_id
            return read(self.ask(request, node_id if node_id in self.brokers else None))

        return self.retrying(attempt)

    def coordinator(
        self, key: str, failure: str, is_transactional: bool = False
    ) -> tuple[Connection, int]:
        """One try to reach that of a group or a transactional id. It also returns its id."""
        found = self.ask(FindCoordinatorRequest(key=key, key_type=int(is_transactional)))
        check(found, failure)
        return self.connection_at(Address(found.host, found.port)), found.node_id

    def metadata(self, topics: Collection[str] | None, create: bool = False) -> MetadataResponse:
        named = None if topics is None else [MetadataRequestTopic(name=name) for name in topics]
        request = MetadataRequest(topics=named, allow_auto_topic_creation=create)
        response: MetadataResponse = self.ask(request)
        self.brokers = {each.node_id: Address(each.host, each.port) for each in response.brokers}
        for topic in response.topics:
            topic.partitions.sort(key=lambda each: each.partition_index)
            for each in topic.partitions:
                name = TopicPartition(topic.name or "", each.partition_index)
                self._leaders[name] = each.leader_id
        return response

    def topics(
        self, names: Collection[str] | None, create: bool = False
    ) -> list[MetadataResponseTopic]:
        """By name; None for all. Raises if one does not exist."""

        def attempt() -> list[MetadataResponseTopic]:
            found = self.metadata(names, create).topics
            for topic in found:
                if topic.error_code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION:
                    raise self._unknown_topic(topic.name or "")
                if topic.error_code == ErrorCode.INVALID_TOPIC_EXCEPTION:
                    raise NotFoundError(
                        f"{topic.name!r} cannot be a topic's name. "
                        "Use up to 249 ASCII letters, digits, dots, dashes and underscores."
                    )
                check(topic, f"Cannot use topic {topic.name!r}")
            return sorted(found, key=lambda topic: topic.name or "")

        return self.retrying(attempt)

    def partitions(self, topic: str, only: Collection[int] | None = None) -> list[TopicPartition]:
        count = len(self.topics([topic])[0].partitions)
        for index in only or ():
            if not 0 <= index < count:
                raise NotFoundError(f"{topic} has partitions 0 to {count - 1}, and no {index}.")
        return [TopicPartition(topic, index) for index in sorted(set(only or range(count)))]

    def ask_leaders(
        self,
        partitions: Collection[TopicPartition],
        build: Callable[[list[TopicPartition]], Request],
        take: Callable[[Any], Iterable[tuple[TopicPartition, Any]]],
        read: Callable[[TopicPartition, Any], T],
        most: int = PARTITIONS_PER_REQUEST,
    ) -> tuple[dict[TopicPartition, T], UnavailableError | None]:
        """One try. Returns what `read` made of each answer, and why any are missing."""
        failure, led = None, dict[int, list[TopicPartition]]()
        if unknown := {each.topic for each in partitions if each not in self._leaders}:
            self.topics(unknown)
        for partition in partitions:
            led.setdefault(self._leaders.get(partition, NO_LEADER), []).append(partition)
        if leaderless := led.pop(NO_LEADER, None):
            failure = UnavailableError(
                f"{leaderless[0]} has no leader. Start a broker that holds one of its replicas."
            )
        results = {}
        while led:
            responses = self.ask_each({node: build(own[:most]) for node, own in led.items()})
            for node, response in responses.items():
                left = led.pop(node)[most:]
                if isinstance(response, UnavailableError):
                    failure = response
                    continue
                if left:
                    led[node] = left
                for partition, answer in take(response):
                    try:
                        results[partition] = read(partition, answer)
                    except UnavailableError as error:
                        failure = error
        if failure:
            self.forget_leaders()
        return results, failure

    def ask_all_leaders(
        self,
        partitions: Collection[TopicPartition],
        build: Callable[[list[TopicPartition]], Request],
        take: Callable[[Any], Iterable[tuple[TopicPartition, Any]]],
        read: Callable[[TopicPartition, Any], T],
    ) -> dict[TopicPartition, T]:
        """Asks again for those that did not answer, until all have."""
        results: dict[TopicPartition, T] = {}

        def attempt() -> None:
            left = [each for each in partitions if each not in results]
            found, failure = self.ask_leaders(left, build, take, read)
            results.update(found)
            if failure:
                raise failure

        self.retrying(attempt)
        return results

    def forget_leaders(self) -> None:
        self._leaders.clear()

    def _unknown_topic(self, name: str) -> NotFoundError:
        known = [topic.name or "" for topic in self.metadata(None).topics]
        error = not_found("topic", name, known, "ottla topics list")
        error.code = ErrorCode.UNKNOWN_TOPIC_OR_PARTITION
        return error


def not_found(kind: str, name: str, known: Iterable[str], listing: str) -> NotFoundError:
    import difflib

    similar = difflib.get_close_matches(name, list(known), 1)
    hint = f"Did you mean {similar[0]!r}?" if similar else f"`{listing}` shows those that exist."
    return NotFoundError(f"There is no {kind} {name!r}. {hint}")
