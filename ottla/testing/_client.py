"""The kit's own requests. Faults spare them, and the journal leaves them out."""

import contextlib
import socket
import time
from collections.abc import Callable, Sequence
from typing import Any

from ottla.protocol.errors import ErrorCode
from ottla.protocol.framing import decode_response, encode_request
from ottla.protocol.messages.metadata import (
    MetadataRequest,
    MetadataRequestTopic,
    MetadataResponsePartition,
)
from ottla.protocol.schema import Request
from ottla.protocol.security.client import ClientSecurity
from ottla.protocol.security.errors import AuthenticationError
from ottla.testing._errors import PATIENCE_S, ClusterError, wait_for
from ottla.testing._process import HOST, BrokerProcess

CLIENT_ID = "ottla-testing"
TIMEOUT_MS = int(PATIENCE_S * 1000)


class Client:
    def __init__(
        self,
        brokers: dict[int, BrokerProcess],
        security: ClientSecurity,
        outage_lock: contextlib.AbstractContextManager[object],
    ) -> None:
        self._security = security
        self._outage_lock = outage_lock
        self._brokers = brokers
        self.deadline = time.monotonic() + PATIENCE_S
        """Until when `ask_leader` waits for one."""

    def healthy_ids(self) -> list[int]:
        with self._outage_lock:
            return [node_id for node_id, broker in self._brokers.items() if broker.is_healthy]

    def call(self, request: Request, via: int | None = None, version: int | None = None) -> Any:
        if via is None and not self.healthy_ids():
            raise ClusterError("Every broker is down, paused or isolated.")
        broker = self._brokers[via or self.healthy_ids()[0]]
        version = request.MAX_VERSION if version is None else version
        try:
            with self._outage_lock, contextlib.ExitStack() as stack:
                address, (tls, new_login) = (HOST, broker.port), self._security
                sock = stack.enter_context(socket.create_connection(address, PATIENCE_S + 5))
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if tls:
                    sock = stack.enter_context(tls.wrap_socket(sock, server_hostname=HOST))
                login, response = new_login() if new_login else None, None
                while login and (step := login.next_request(response)):
                    response = _exchange(sock, step, step.MAX_VERSION)
                return _exchange(sock, request, version)
        except (OSError, AuthenticationError) as error:
            raise ClusterError(f"Broker {broker.node_id} does not answer: {error}.") from None

    def views(self, topics: Sequence[str] | None) -> list[Any]:
        """What each healthy broker says."""
        named = None if topics is None else [MetadataRequestTopic(name=name) for name in topics]
        request = MetadataRequest(topics=named, allow_auto_topic_creation=False)
        return [self.call(request, via) for via in self.healthy_ids() or [None]]  # type: ignore[list-item]

    def partitions(self, topic: str) -> list[MetadataResponsePartition]:
        """Empty if no broker knows the topic."""
        known = [view.topics[0].partitions for view in self.views([topic])]
        return sorted(max(known, key=len), key=lambda each: each.partition_index)

    def partition(self, topic: str, index: int) -> MetadataResponsePartition:
        partitions = self.partitions(topic)
        if not partitions:
            raise ClusterError(f"There is no topic {topic!r}.")
        if not 0 <= index < len(partitions):
            raise ClusterError(f"{topic} has {len(partitions)} partition(s), so none is {index}.")
        return partitions[index]

    def wait_for_leaders(self, topic: str, indexes: Sequence[int], timeout_s: float) -> list[int]:
        """Until the healthy brokers agree on one of them for each partition."""

        def agreed() -> list[int] | None:
            views = [
                {each.partition_index: each.leader_id for each in view.topics[0].partitions}
                for view in self.views([topic])
            ]
            leaders = [{view.get(index, -1) for view in views} for index in indexes]
            healthy = set(self.healthy_ids())
            is_agreed = all(len(named) == 1 and named <= healthy for named in leaders)
            return [named.pop() for named in leaders] if is_agreed else None

        return wait_for(
            agreed, lambda: f"a leader of {topic}, partition(s) {list(indexes)}", timeout_s
        )

    def ask_leader(
        self,
        topic: str,
        index: int,
        request: Request,
        version: int,
        answer_in: Callable[[Any], Any],
    ) -> Any:
        """Follows the leader, and returns the partition's answer."""
        passing = (
            ErrorCode.NOT_LEADER_OR_FOLLOWER,
            ErrorCode.OFFSET_NOT_AVAILABLE,
            ErrorCode.UNKNOWN_TOPIC_OR_PARTITION,
        )

        left_s = round(max(self.deadline - time.monotonic(), 0.5), 1)

        def answered() -> Any:
            [leader] = self.wait_for_leaders(topic, [index], left_s)
            answer = answer_in(self.call(request, leader, version))
            return None if answer.error_code in passing else answer

        answer = wait_for(answered, lambda: f"the leader of {topic}-{index} to answer", left_s)
        require_success(answer, f"{topic}-{index} refused the request")
        return answer


def _exchange(sock: socket.socket, request: Request, version: int) -> Any:
    sock.sendall(encode_request(request, version, 0, CLIENT_ID))
    with sock.makefile("rb") as stream:
        if not (frame := stream.read(int.from_bytes(stream.read(4)))):
            raise ConnectionError("it closed the connection")
    return decode_response(type(request), version, frame)[1]


def require_success(answer: Any, failure: str) -> None:
    if answer.error_code:
        message = getattr(answer, "error_message", None) or ""
        raise ClusterError(f"{failure}: {ErrorCode(answer.error_code).name}. {message}".strip())
