"""Keeps a worker in its share group, from a thread of its own."""

import base64
import contextlib
import threading
import uuid

from ottla._client.client import Client
from ottla._client.errors import ClientError, check
from ottla.protocol.errors import ErrorCode
from ottla.protocol.messages.share_group_heartbeat import ShareGroupHeartbeatRequest

_JOINING, _LEAVING = 0, -1
_DROPPED = (ErrorCode.FENCED_MEMBER_EPOCH, ErrorCode.UNKNOWN_MEMBER_ID)
# The first assignment comes some heartbeats after the join, and the usual interval is seconds.
_FIRST_PAUSE_S = 0.05
_LEAVING_S = 3


class Heartbeats:
    """It has the client to itself, and closes it."""

    def __init__(self, client: Client, group: str, topic: str) -> None:
        self.member_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        self._client = client
        self._group = group
        self._topic = topic
        self._epoch = _JOINING
        self._interval_s = 0.0
        self._assignment: dict[bytes, list[int]] = {}
        self._failure: Exception | None = None
        self._is_leaving = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def join(self) -> None:
        try:
            self._client.retrying(self._beat)
        except BaseException:
            self._client.close()
            raise
        self._thread.start()

    def assigned(self) -> dict[bytes, list[int]]:
        """Partitions by topic id. Raises whatever has ended the heartbeats."""
        if self._failure:
            raise self._failure
        return self._assignment

    def leave(self) -> None:
        """Without a coordinator, the member is left to time out."""
        self._is_leaving.set()
        self._thread.join(_LEAVING_S)

    def _run(self) -> None:
        pause_s = _FIRST_PAUSE_S
        try:
            while not self._is_leaving.wait(self._interval_s if self._assignment else pause_s):
                self._client.retrying(self._beat)
                pause_s = min(pause_s * 1.5, self._interval_s)
            self._epoch = _LEAVING
            with contextlib.suppress(ClientError):
                self._beat()
        except Exception as failure:
            self._failure = failure
        finally:
            self._client.close()

    def _beat(self) -> None:
        failure = f"Cannot work in share group {self._group!r}"
        request = ShareGroupHeartbeatRequest(
            group_id=self._group,
            member_id=self.member_id,
            member_epoch=self._epoch,
            # Said each time, which also has the assignment repeated in case a reply was lost.
            subscribed_topic_names=[self._topic],
        )
        response = self._client.coordinator(self._group, failure)[0].call(request)
        is_dropped = response.error_code in (*_DROPPED, ErrorCode.GROUP_ID_NOT_FOUND)
        if is_dropped and self._epoch > _JOINING:
            self._epoch, self._assignment = _JOINING, {}
            return
        check(response, failure)
        self._epoch = response.member_epoch
        self._interval_s = response.heartbeat_interval_ms / 1000
        if response.assignment is not None:
            topics = response.assignment.topic_partitions
            self._assignment = {
                each.topic_id: each.partitions for each in topics if each.partitions
            }
