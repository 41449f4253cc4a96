"""What each reader is reading, so that a fetch looks only where something has happened."""

from collections import OrderedDict
from collections.abc import Callable
from random import Random

import trio

from ottla.broker.platform.limits import warn_of_limit
from ottla.broker.replication.partition import Partition
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.fetch import FetchPartition, FetchRequest, PartitionData

_NEW_SESSION, _NO_SESSION = 0, -1
_MAX_ID = (1 << 31) - 1
_EVICTABLE_AFTER_S = 120
_MAX_NAME_LENGTH = 249
HURRY_S = 2
_UNANSWERED = PartitionData()

_Key = tuple[str, bytes, int]


class Subscription:
    """One partition of a session."""

    __slots__ = (
        "_session",
        "_watched",
        "answer",
        "has_backlog",
        "key",
        "partition",
        "sent_offsets",
        "wanted",
    )

    def __init__(self, session: "Session", key: _Key, wanted: FetchPartition) -> None:
        self._session = session
        self._watched: Partition | None = None
        self.partition: Partition | None = None
        """The one that it last read without an error."""
        self.key = key
        self.wanted = wanted
        self.answer = _UNANSWERED
        self.has_backlog = False
        self.sent_offsets = (-1, -1)
        """The high watermark and the log start that the reader was last told."""

    @property
    def has_news(self) -> bool:
        answer = self.answer
        return bool(
            answer.records
            or answer.error_code
            or answer.diverging_epoch.end_offset >= 0
            or (answer.high_watermark, answer.log_start_offset) != self.sent_offsets
        )

    def on_sent(self) -> None:
        answer, active = self.answer, self._session.active
        self.sent_offsets = answer.high_watermark, answer.log_start_offset
        if answer.records or not (answer.error_code or self.has_backlog):
            active.pop(self.key, None)
        if answer.records:
            active[self.key] = self  # Now last, so that the others get their turn.
        self.answer = _UNANSWERED

    def watch(self, as_follower: bool) -> None:
        if (partition := self.partition) is None:
            return
        self._watched = partition
        if as_follower:
            # A follower gets a new high watermark with its next records, and need not be woken.
            partition.watchers.add(self.activate)
            partition.append_watchers.add(self.wake)
        else:
            partition.watchers.add(self.wake)

    def unwatch(self) -> None:
        if (partition := self._watched) is None:
            return
        if partition.watchers:
            partition.watchers.discard(self.wake)
            partition.watchers.discard(self.activate)
        if partition.append_watchers:
            partition.append_watchers.discard(self.wake)

    def activate(self) -> None:
        self._session.active[self.key] = self

    def wake(self) -> None:
        self._session.active[self.key] = self
        self._session.wake()


class Session:
    """With id 0, it lasts for one request."""

    __slots__ = (
        "active",
        "by_id",
        "epoch",
        "has_odd_name",
        "id",
        "on_wake",
        "subscriptions",
        "used_at",
    )

    def __init__(self, by_id: bool) -> None:
        self.id = self.epoch = 0
        self.by_id = by_id
        self.has_odd_name = False
        """No topic can have it, and it may take far more memory than a real one."""
        self.used_at = 0.0
        self.subscriptions: dict[_Key, Subscription] = {}
        self.active: dict[_Key, Subscription] = {}
        """Those that may have something to tell, in the order of their turn."""
        self.on_wake: Callable[[], None] | None = None
        """Called once, when there may be something new to read."""

    def update(self, request: FetchRequest) -> None:
        for topic in request.topics:
            for wanted in topic.partitions:
                key = topic.topic, topic.topic_id, wanted.partition
                subscription = self.subscriptions.get(key)
                if subscription is None:
                    subscription = self.subscriptions[key] = Subscription(self, key, wanted)
                    if len(topic.topic) > _MAX_NAME_LENGTH or not topic.topic.isascii():
                        self.has_odd_name = True
                subscription.wanted = wanted
                self.active[key] = subscription
        for forgotten in request.forgotten_topics_data if self.epoch > 1 else ():
            for index in forgotten.partitions:
                key = forgotten.topic, forgotten.topic_id, index
                if key in self.subscriptions:
                    self.subscriptions.pop(key).unwatch()
                    self.active.pop(key, None)

    def wake(self) -> None:
        if on_wake := self.on_wake:
            self.on_wake = None
            on_wake()

    def close(self) -> None:
        self.id = 0
        for subscription in self.subscriptions.values():
            subscription.unwatch()
        self.subscriptions, self.active = {}, {}


class FetchSessions:
    def __init__(self, slots: int, max_partitions: int, random: Random) -> None:
        self._random = random
        self._slots = slots
        self._max_partitions = max_partitions
        self._sessions: OrderedDict[int, Session] = OrderedDict()
        self._of_followers: dict[int, Session] = {}
        self.hurry_until = 0.0
        """Until then followers' fetches are not held, so that they can ask for new partitions."""

    def hurry_followers(self) -> None:
        """This broker leads more partitions now."""
        self.hurry_until = trio.current_time() + HURRY_S
        for session in self._of_followers.values():
            session.wake()

    def open(self, request: FetchRequest, by_id: bool, follower_id: int | None) -> Session:
        """The request's session, brought up to date. Its epoch is above 1 if it is incremental."""
        if request.session_epoch in (_NEW_SESSION, _NO_SESSION):
            if request.session_id:
                self._remove(self._find(request, follower_id))
            session = Session(by_id)
            session.update(request)
            if (
                request.session_epoch == _NEW_SESSION
                and session.subscriptions
                and not session.has_odd_name
            ):
                self._keep(session, follower_id)
            return session
        known = self._find(request, follower_id)
        if known is None:
            raise KafkaError(ErrorCode.FETCH_SESSION_ID_NOT_FOUND)
        if known.epoch != request.session_epoch:
            raise KafkaError(ErrorCode.INVALID_FETCH_SESSION_EPOCH)
        if known.by_id != by_id:
            raise KafkaError(ErrorCode.FETCH_SESSION_TOPIC_ID_ERROR)
        known.epoch, known.used_at = known.epoch + 1, trio.current_time()
        self._sessions.move_to_end(known.id)
        size = len(known.subscriptions)
        known.update(request)
        if known.has_odd_name or (
            len(known.subscriptions) > size and not self._make_room_for(known)
        ):
            self._remove(known)
            raise KafkaError(ErrorCode.FETCH_SESSION_ID_NOT_FOUND)
        if not known.subscriptions:
            self._remove(known)
        return known

    def skip(self, request: FetchRequest, by_id: bool) -> int:
        """Takes in a request that gets no partitions in reply, and returns its session's id."""
        if request.session_epoch in (_NEW_SESSION, _NO_SESSION):
            # A session starts from a full answer, so the reader has to ask for one again.
            self._remove(self._find(request, None))
            return 0
        return self.open(request, by_id, None).id

    def _find(self, request: FetchRequest, follower_id: int | None) -> Session | None:
        """A client that guessed a follower's session could make it miss partitions."""
        session = self._sessions.get(request.session_id)
        return None if follower_id is None and session in self._of_followers.values() else session

    def _keep(self, session: Session, follower_id: int | None) -> None:
        """A consumer that finds no room goes without. A follower always has one session."""
        now = trio.current_time()
        if follower_id is not None:
            self._remove(self._of_followers.get(follower_id))
            self._of_followers[follower_id] = session
        elif not self._make_room_for(session):
            return
        elif len(self._sessions) >= self._slots:
            oldest = next(iter(self._sessions.values()), None)
            if oldest is None or now - oldest.used_at < _EVICTABLE_AFTER_S:
                return
            self._remove(oldest)
        while not session.id or session.id in self._sessions:
            session.id = self._random.randint(1, _MAX_ID)
        session.epoch, session.used_at = 1, now
        self._sessions[session.id] = session

    def _make_room_for(self, session: Session) -> bool:
        """Whether its partitions fit, if need be in place of those of sessions that are unused."""
        uncounted = set(self._of_followers.values())
        if session in uncounted:
            return True
        uncounted.add(session)
        others = [each for each in self._sessions.values() if each not in uncounted]
        room = self._max_partitions - sum([len(each.subscriptions) for each in others])
        for oldest in others:
            is_in_use = trio.current_time() - oldest.used_at < _EVICTABLE_AFTER_S
            if is_in_use or len(session.subscriptions) <= room:
                break
            room += len(oldest.subscriptions)
            self._remove(oldest)
        if not (fits := len(session.subscriptions) <= room):
            limit = f"max.incremental.fetch.session.cache.partitions is {self._max_partitions}"
            warn_of_limit("a fetch session", limit)
        return fits

    def _remove(self, session: Session | None) -> None:
        if session is not None and session.id:
            del self._sessions[session.id]
            session.close()
            session.wake()
