"""A member of a share group, which hands out records one by one and keeps the rest locked.

It asks one leader at a time, so it never holds more than it was asked for. While the caller is
busy with a record, a thread confirms what is done and renews the other locks.
"""

import bisect
import contextlib
import math
import operator
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Self

from ottla._client.client import NO_LEADER, Client, TopicPartition
from ottla._client.errors import ClientError, UnavailableError, refusal
from ottla._client.reading import records_of
from ottla._client.shares.heartbeats import Heartbeats
from ottla._client.shares.session import Outcome, Session, failure_of
from ottla.protocol.messages.share_acknowledge import AcknowledgeType
from ottla.protocol.records import batch as batches
from ottla.protocol.records.batch import BatchHeader
from ottla.protocol.records.record import Record

# The wait is shared among the leaders, as news from one waits for the others' empty answers.
_ROUND_MS = 300
_PAUSE_S = 0.05
_RENEWALS_PER_LOCK = 3
_PARSED_BATCHES = 8
_OFFSET = operator.attrgetter("offset")


class Worker:
    """`on_repeat` hears why some accepted records will be delivered again."""

    def __init__(
        self,
        client: Client,
        heartbeat_client: Client,
        group: str,
        topic: str,
        on_repeat: Callable[[int, str], None],
    ) -> None:
        self.has_asked_all = False
        """Whether the last `acquire` found nothing, though every leader answered."""
        self.trouble: UnavailableError | None = None
        """Why it could not ask some partition, if it found nothing in the others."""
        self._client = client
        self._group = group
        self._topic = topic
        self._on_repeat = on_repeat
        self._heartbeats = Heartbeats(heartbeat_client, group, topic)
        self._topic_id = b""
        self._leaders: dict[int, int] = {}
        self._sessions: dict[int, Session] = {}
        self._turn = 0
        self._parsed: dict[object, list[Record]] = {}
        # The keeper's thread shares what follows, and the holder's connection.
        self._mutex = threading.Lock()
        self._holder: Session | None = None
        self._held: deque[tuple[int, Record]] = deque()
        """The first is the one that the caller is busy with."""
        self._lost: set[int] = set()
        """Partitions whose records can no longer be acknowledged."""
        self._outcomes: list[Outcome] = []
        self._locked_until = self._renew_at = math.inf
        self._is_closing = threading.Event()

    def __enter__(self) -> Self:
        self._find_leaders()
        self._heartbeats.join()
        threading.Thread(target=self._keep_locks, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_closing.set()
        try:
            self.settle()
            with self._client.briefly():
                for session in self._sessions.values():
                    with contextlib.suppress(ClientError):
                        session.close()
        finally:
            self._heartbeats.leave()

    def acquire(self, most: int) -> None:
        """Waits a moment for records. Those of the last call must be settled."""
        self.has_asked_all, self.trouble = False, None
        self._client.retrying(lambda: self._ask_leaders(most))

    def records(self) -> Iterator[tuple[TopicPartition, Record]]:
        """Each needs a call of `finish`. One whose lock is lost is left to its next worker."""
        while self._held:
            index, record = self._held[0]
            if index in self._lost or time.monotonic() > self._locked_until:
                with self._mutex:
                    self._held.popleft()
            else:
                yield TopicPartition(self._topic, index), record

    def finish(self, is_accepted: bool) -> None:
        """Accepts or releases the record that `records` gave last."""
        kind = AcknowledgeType.ACCEPT if is_accepted else AcknowledgeType.RELEASE
        with self._mutex:
            index, record = self._held.popleft()
            self._outcomes.append(Outcome(index, record.offset, record.offset, kind))

    def settle(self) -> None:
        """Tells the leader what is finished, and releases the rest."""
        with self._mutex:
            self._confirm()
            if self._held:
                self._acknowledge(self._all_held(AcknowledgeType.RELEASE))
            self._held.clear()
            self._renew_at = math.inf

    def _ask_leaders(self, most: int) -> None:
        led = self._assigned_by_leader()
        for node_id in self._sessions.keys() - led.keys():
            with contextlib.suppress(ClientError), self._client.briefly():
                self._sessions.pop(node_id).close()
        failures, order = [], deque(sorted(led))
        order.rotate(self._turn)
        self._turn += 1
        for node_id in order:
            try:
                self._fetch(node_id, led[node_id], most, _ROUND_MS // len(led))
            except UnavailableError as failure:
                failures.append(failure)
                self._leaders.clear()
            if self._held or self._outcomes:
                self.trouble = None
                return
        if failures and len(failures) == len(led):
            raise failures[0]
        self.trouble = next(iter(failures), self.trouble)
        self.has_asked_all = bool(led and self._leaders)
        if not self.has_asked_all:
            time.sleep(_PAUSE_S)

    def _find_leaders(self) -> None:
        [topic] = self._client.topics([self._topic])
        self._topic_id = topic.topic_id
        self._leaders = {each.partition_index: each.leader_id for each in topic.partitions}

    def _assigned_by_leader(self) -> dict[int, list[int]]:
        assigned = self._heartbeats.assigned()
        indexes = assigned.get(self._topic_id)
        if not indexes or not self._leaders.keys() >= set(indexes):
            if not assigned:
                time.sleep(_PAUSE_S)
            self._find_leaders()  # The topic may have grown, gone or been made anew.
        led: dict[int, list[int]] = {}
        for index in assigned.get(self._topic_id, ()):
            led.setdefault(self._leaders.get(index, NO_LEADER), []).append(index)
        return led

    def _fetch(self, node_id: int, indexes: list[int], most: int, wait_ms: int) -> None:
        if node_id == NO_LEADER:
            raise UnavailableError(
                f"{self._topic}-{indexes[0]} has no leader. "
                "Start a broker that holds one of its replicas."
            )
        session, asked_at = self._session_with(node_id), time.monotonic()
        answers = session.fetch(indexes, most, wait_ms)
        with self._mutex:
            self._holder, self._lost = session, set()
            self._note_locked(asked_at)
            for answer in answers:
                self._take(answer)
        errors = [
            failure_of(each, f"Cannot read {self._topic}-{each.partition_index}")
            for each in answers
            if each.error_code
        ]
        for error in errors:
            if len(errors) == len(indexes) or not isinstance(error, UnavailableError):
                raise error
            self._leaders.clear()
            self.trouble = error

    def _session_with(self, node_id: int) -> Session:
        connection, session = self._client.connection(node_id), self._sessions.get(node_id)
        place = connection, self._topic_id
        if session is None or session.is_over or (session.connection, session.topic_id) != place:
            session = Session(connection, self._group, self._heartbeats.member_id, self._topic_id)
            self._sessions[node_id] = session
        return session

    def _take(self, answer: Any) -> None:
        """The batches may hold others' records too, and the acquired offsets may hold none."""
        index = answer.partition_index
        records = [
            record
            for batch, header in batches.split_batches(memoryview(answer.records or b""))
            if not header.attributes & batches.CONTROL
            for record in self._records_of(index, batch, header)
        ]
        for acquired in answer.acquired_records:
            reached, last = acquired.first_offset, acquired.last_offset
            start = bisect.bisect_left(records, reached, key=_OFFSET)
            for record in records[start : bisect.bisect_right(records, last, key=_OFFSET)]:
                self._note_gap(index, reached, record.offset - 1)
                self._held.append((index, record))
                reached = record.offset + 1
            self._note_gap(index, reached, last)

    def _records_of(self, index: int, batch: memoryview, header: BatchHeader) -> list[Record]:
        """A large batch comes whole with each fetch that takes a few of its records."""
        key = self._topic_id, index, header
        if key not in self._parsed:
            self._parsed[key] = records_of(TopicPartition(self._topic, index), batch, header)
            if len(self._parsed) > _PARSED_BATCHES:
                del self._parsed[next(iter(self._parsed))]
        return self._parsed[key]

    def _note_gap(self, index: int, first: int, last: int) -> None:
        if first <= last:
            self._outcomes.append(Outcome(index, first, last, AcknowledgeType.GAP))

    def _note_locked(self, since: float) -> None:
        assert self._holder is not None
        self._locked_until = since + self._holder.lock_s
        self._renew_at = since + self._holder.lock_s / _RENEWALS_PER_LOCK

    def _keep_locks(self) -> None:
        while not self._is_closing.wait(_PAUSE_S):
            with self._mutex:
                if self._held and (now := time.monotonic()) >= self._renew_at:
                    self._confirm()
                    self._renew(now)

    def _renew(self, now: float) -> None:
        """Where the group forbids it, the locks hold for the rest of their time."""
        session = self._holder
        assert session is not None
        if session.can_renew and not self._acknowledge(self._all_held(AcknowledgeType.RENEW)):
            self._note_locked(now)
        else:
            self._renew_at = now + session.lock_s / _RENEWALS_PER_LOCK

    def _all_held(self, kind: AcknowledgeType) -> list[Outcome]:
        return [Outcome(index, each.offset, each.offset, kind) for index, each in self._held]

    def _confirm(self) -> None:
        outcomes, self._outcomes = self._outcomes, []
        refused = self._acknowledge(outcomes) if outcomes else {}
        self._lost.update(refused)
        for index, cause in refused.items():
            own = [each for each in outcomes if each.partition == index]
            if count := sum(each.kind is AcknowledgeType.ACCEPT for each in own):
                self._on_repeat(count, cause)

    def _acknowledge(self, outcomes: list[Outcome]) -> dict[int, str]:
        """Returns why it failed, for each partition in which it did."""
        assert self._holder is not None
        cause = "The connection to their leader was lost."
        if not self._holder.is_over:
            try:
                answers = self._holder.acknowledge(outcomes)
            except ClientError as error:
                cause = error.without_advice
            else:
                return {
                    each.partition_index: refusal(
                        each, f"Cannot acknowledge {self._topic}-{each.partition_index}"
                    ).without_advice
                    for each in answers
                    if each.error_code
                }
        self._lost.update(index for index, _ in self._held)
        return {each.partition: cause for each in outcomes}
