"""This broker's copy of a partition: its role, its high watermark, and its faults."""

import logging
import math
from collections.abc import AsyncIterator, Callable, Set
from functools import partial
from typing import Self

import trio

from ottla.broker.log.files import DamagedLogError
from ottla.broker.log.log import Log
from ottla.broker.log.reading.replay import replay
from ottla.broker.log.reserve import LEFT_BY_COMMITS, LEFT_BY_FOLLOWERS
from ottla.broker.log.syncing.durability import Durability
from ottla.broker.log.syncing.flushing import Flusher
from ottla.broker.platform.clock import Clock
from ottla.broker.platform.scheduler import Scheduler
from ottla.broker.replication.followers import Followers
from ottla.broker.replication.rules import batch_rules
from ottla.broker.replication.standing import Standing
from ottla.broker.replication.waiters import OffsetWaiters, OnOutcome, Watchers
from ottla.broker.settings import LiveSettings, TopicSettings
from ottla.controller.model.metadata import (
    INTERNAL_TOPICS,
    NO_LEADER,
    ClusterMetadata,
    PartitionState,
)
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.records.batch import CONTROL, BatchHeader

logger = logging.getLogger(__name__)

NO_EPOCH = -1
SYNC_PATIENCE_S = 10
"""How long a request waits for a sync. Clients give up on one after 30 s."""
_NO_STATE = PartitionState((), NO_LEADER, NO_EPOCH, ())


class Replica:
    # With this many attributes, Python would give each partition a dict of 1.5 KB.
    __slots__ = (
        "_clock",
        "_commit_waiters",
        "_heal",
        "_logged_error",
        "_metadata",
        "_nursery",
        "_report",
        "_scheduler",
        "_settings",
        "_standing",
        "_sync_waiters",
        "append_watchers",
        "durability",
        "flusher",
        "followers",
        "holes",
        "index",
        "is_following",
        "is_healing",
        "is_under_min_isr",
        "lacks_sound_copy",
        "leader_epoch",
        "log",
        "reserve",
        "rules",
        "state",
        "topic",
        "watchers",
        "write_failed_at",
    )

    def __init__(
        self,
        topic: str,
        index: int,
        log: Log,
        durability: Durability,
        *,
        settings: LiveSettings,
        standing: Standing,
        metadata: ClusterMetadata,
        nursery: trio.Nursery,
        scheduler: Scheduler,
        clock: Clock,
        report: Callable[[Self], None],
        heal: Callable[[Self], None],
    ) -> None:
        """It calls `report` when it has something to tell the controller."""
        self._settings, self._standing, self._metadata = settings, standing, metadata
        self._nursery, self._report, self._heal = (
            nursery,
            partial(report, self),
            partial(heal, self),
        )
        self._scheduler, self._clock = scheduler, clock
        self.topic = topic
        self.index = index
        self.state = _NO_STATE
        self.leader_epoch = NO_EPOCH
        self.followers: Followers | None = None
        """Set while this broker leads."""
        self.is_following = False
        self.is_under_min_isr = False
        self.rules = batch_rules(log.settings)
        self._commit_waiters = OffsetWaiters(scheduler)
        self._sync_waiters = OffsetWaiters(scheduler)
        self.watchers = Watchers()
        """Each is called once, when the high watermark, the synced offset or the role changes."""
        self.append_watchers = Watchers()
        """Each is called once, when either end of the log or the role changes."""
        self.write_failed_at: float | None = None
        self.is_healing = False
        self.lacks_sound_copy = False
        """Healing has asked every replica that is up, in vain."""
        self.holes: list[range] = []
        """The offsets that healing has found unreadable."""
        self._logged_error: str | None = None
        self.adopt(log, durability)

    def __str__(self) -> str:
        return f"{self.topic}-{self.index}"

    @property
    def is_leader(self) -> bool:
        return self.followers is not None

    @property
    def high_watermark(self) -> int:
        return self.log.high_watermark

    @property
    def is_in_sync(self) -> bool:
        return self._standing.node_id in self.state.isr

    @property
    def rivals(self) -> Set[int]:
        """Without the lease, the replicas that may have taken over from this leader unseen."""
        followers = self.followers
        if followers is None or not followers.by_id or self._standing.has_lease:
            return frozenset()
        if self.log.settings.unclean_leader_election_enable:
            return followers.by_id.keys()
        return followers.awaited.union(self.state.eligible)

    @property
    def should_leave_isr_for_damage(self) -> bool:
        return self.log.is_damaged and self.is_in_sync and len(self.state.isr) > 1

    @property
    def must_report_only_copy(self) -> bool:
        """Or, if this disk were lost, a replica that lacks the records could pass for complete."""
        state, followers = self.state, self.followers
        return (
            len(state.isr) == 1
            and state.only_copy_on != state.isr
            and not self.is_under_min_isr
            and followers is not None
            and bool(followers.by_id)
            and self.log.end_offset > max(self.log.high_watermark, followers.epoch_start_offset)
        )

    @property
    def readable_offset(self) -> int:
        """Consumers see nothing that a power cut could take back, and give to other records."""
        log = self.log
        if log.settings.write_caching or self.followers is None:
            return log.high_watermark
        return min(log.high_watermark, max(self.durability.synced_offset, log.start_offset))

    def adopt(self, log: Log, durability: Durability) -> None:
        self.log = log
        self.reserve = log.folder.volume.reserve
        self.durability = durability
        self.flusher = Flusher(log, durability, self._nursery, self._on_synced)

    def configure(self, settings: TopicSettings) -> None:
        self.log.settings = settings
        self.log.is_configured = True
        self.rules = batch_rules(settings)
        self.flusher.sync_if_due(must_survive=True)
        for error in list(self.log.damage.values()):
            self.on_damage(error)
        self._heal_if_damaged()
        self.review()

    def update(self, state: PartitionState, is_current: bool) -> bool:
        """Takes the controller's word, and returns whether a term as leader began or ended.

        Unless that word `is_current`, this replica neither leads nor follows.
        """
        log, now = self.log, trio.current_time()
        is_leader = is_current and state.leader == self._standing.node_id
        previous = self.followers
        if not is_leader:
            self.followers = None
        elif previous is None or state.leader_epoch != self.leader_epoch:
            max_lag_s = self._settings.current.replica_lag_time_max_ms / 1000
            self.followers = Followers(log.topic_id, state, log.end_offset, max_lag_s, now)
            log.epochs.assign(state.leader_epoch, log.end_offset)
        else:
            previous.on_state(state, now)
        if self.followers is not previous:
            # A successor may have other records at the offsets that they wait for.
            self._commit_waiters.fail(ErrorCode.NOT_LEADER_OR_FOLLOWER)
            self._sync_waiters.fail(ErrorCode.NOT_LEADER_OR_FOLLOWER)
        if state.leader_epoch != self.leader_epoch:
            self.lacks_sound_copy = False  # Other replicas may be up by now.
        self.state, self.leader_epoch = state, state.leader_epoch
        self.is_following = is_current and not is_leader and state.leader != NO_LEADER
        if is_current and (state.leader == NO_LEADER or self.should_leave_isr_for_damage):
            self._report()
        if len(state.replicas) > 1:
            self.flusher.sync_if_due(must_survive=True)
        self.review()
        self.wake_all()
        return self.followers is not previous

    def review(self) -> None:
        """Draws the consequences of the followers' progress, or their lack of it."""
        followers, log = self.followers, self.log
        if followers is None:
            return
        was_under = self.is_under_min_isr
        self.is_under_min_isr = followers.is_under_min_isr(log.settings.min_insync_replicas)
        if followers.by_id and followers.propose(
            self.index,
            log.high_watermark,
            log.end_offset,
            self._metadata.brokers,
            trio.current_time(),
        ):
            self._report()
        self.advance_high_watermark(followers)
        if self.is_under_min_isr:
            self._commit_waiters.fail(ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND)
        if self.is_under_min_isr != was_under:
            self.wake()

    def check_epoch(self, expected_epoch: int) -> None:
        if expected_epoch != self.leader_epoch and expected_epoch != NO_EPOCH:
            is_stale = expected_epoch < self.leader_epoch
            raise KafkaError(
                ErrorCode.FENCED_LEADER_EPOCH if is_stale else ErrorCode.UNKNOWN_LEADER_EPOCH
            )

    def check_leader(self, expected_epoch: int = NO_EPOCH) -> Followers:
        if expected_epoch != NO_EPOCH:
            self.check_epoch(expected_epoch)
        if self.followers is None:
            raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)
        return self.followers

    def require_room(self, header: BatchHeader) -> None:
        """While the disk is full. Raises OSError unless this batch may use the reserve."""
        if self.topic in INTERNAL_TOPICS or header.attributes & CONTROL:
            self.reserve.admit(LEFT_BY_COMMITS)
        else:
            # Retention spares a segment until the followers have its last records.
            self.reserve.admit(None if self.is_leader else LEFT_BY_FOLLOWERS)

    def after_write(self, must_survive: bool = True) -> None:
        self.write_failed_at = self._logged_error = None
        self.flusher.after_append(must_survive)

    def awaits_sync(self, offset: int) -> bool:
        """Whether consumers wait only for a sync to see the records below `offset`."""
        is_hidden = self.readable_offset < min(offset, self.high_watermark)
        return is_hidden and not self.durability.is_closed

    async def wait_readable(self, offset: int, deadline: float) -> bool:
        self.flusher.sync_now()
        while self.awaits_sync(offset):
            if not await self.next_change(deadline):
                return False
        return not self.durability.is_closed

    def write_error(self, error: Exception) -> KafkaError:
        """Also asks to leave the ISR, so that the replicas that can write carry on."""
        self.write_failed_at = trio.current_time()
        if not self.reserve.is_full:
            self.reserve.note_failed_write()
        if len(self.state.isr) > 1:
            self._report()
        return self.storage_error(error)

    def storage_error(self, error: Exception) -> KafkaError:
        """Logs a fault once, however often clients run into it."""
        if isinstance(error, DamagedLogError):
            self.on_damage(error)
            # Clients retry a storage error without a word, which is right only while there is hope.
            is_final = self.lacks_sound_copy and not self.should_leave_isr_for_damage
            code = ErrorCode.CORRUPT_MESSAGE if is_final else ErrorCode.KAFKA_STORAGE_ERROR
            return KafkaError(code, f"{self} is damaged on broker {self._standing.node_id}.")
        cause = getattr(error, "strerror", None) or str(error)
        if cause != self._logged_error:
            self._logged_error = cause
            is_gone = self.log.is_on_disk and isinstance(error, FileNotFoundError)
            advice = " If the folder was removed, restart this broker." if is_gone else ""
            logger.error("Cannot use %s: %s.%s", self.log.folder.path, cause, advice)
        message = f"Disk error on broker {self._standing.node_id}: {cause}."
        return KafkaError(ErrorCode.KAFKA_STORAGE_ERROR, message)

    def on_damage(self, error: DamagedLogError) -> None:
        self.log.note_damage(error)
        if not self.is_healing and str(error) != self._logged_error:
            self._logged_error = str(error)
            logger.error("%s.", error)
        self._heal_if_damaged()

    def _heal_if_damaged(self) -> None:
        if self.log.is_damaged and not self.is_healing:
            self.is_healing = True
            self._heal()
            if self.should_leave_isr_for_damage:
                self._report()

    def unknown_state_error(self) -> KafkaError:
        """For what depends on knowing every producer and transaction."""
        return self.storage_error(DamagedLogError(f"{self.log.folder.path} is damaged"))

    def when_committed(self, end_offset: int, timeout_ms: float, on_outcome: OnOutcome) -> None:
        """Tells, at the end of a turn and in the order of offsets, whether those below it are."""
        waiters = self._commit_waiters
        waiters.add(end_offset, trio.current_time() + timeout_ms / 1000, on_outcome)
        if self.followers is None:
            waiters.fail(ErrorCode.NOT_LEADER_OR_FOLLOWER)
        elif end_offset <= self.log.high_watermark:
            waiters.reach(end_offset)
        elif self.is_under_min_isr:
            waiters.fail(ErrorCode.NOT_ENOUGH_REPLICAS_AFTER_APPEND)

    async def wait_for(self, condition: Callable[[], bool], epoch: int, deadline: float) -> None:
        """Raises if that term as leader ends first: a successor may have other records there."""
        while self.followers is not None and self.leader_epoch == epoch:
            if condition():
                return
            if not await self.next_change(deadline):
                raise KafkaError(ErrorCode.REQUEST_TIMED_OUT)
        raise KafkaError(ErrorCode.NOT_LEADER_OR_FOLLOWER)

    async def next_change(self, deadline: float) -> bool:
        changed = trio.Event()
        self.watchers.add(changed.set)
        try:
            with trio.move_on_at(deadline):
                await changed.wait()
        finally:
            self.watchers.discard(changed.set)
        return changed.is_set()

    async def replay(self) -> AsyncIterator[tuple[memoryview, BatchHeader]]:
        """Every batch. At damage it waits for healing, unless there is no replica to heal from."""
        offset = 0
        while True:
            try:
                async for batch, header in replay(self.log, offset):
                    offset = header.next_offset
                    yield batch, header
                return
            except DamagedLogError as error:
                self.on_damage(error)
                if not self.is_healing:
                    raise
                while self.is_healing:
                    if self.lacks_sound_copy and len(self.state.replicas) == 1:
                        raise
                    await self.next_change(math.inf)

    def wake(self) -> None:
        self.watchers.call_once()

    def wake_all(self) -> None:
        self.watchers.call_once()
        self.append_watchers.call_once()

    def advance_high_watermark(self, followers: Followers) -> None:
        offset = self.flusher.settled_offset
        if followers.by_id:
            brokers = self._metadata.brokers
            offset = followers.replicated_offset(offset, brokers, trio.current_time())
            if offset > followers.epoch_start_offset and self.must_report_only_copy:
                offset = followers.epoch_start_offset
                self._report()
        if offset > self.log.high_watermark and not self.is_under_min_isr:
            self.log.high_watermark = offset
            if self._commit_waiters.waiting:
                self._commit_waiters.reach(offset)
            self.watchers.call_once()

    def _on_synced(self) -> None:
        self.review()
        self._sync_waiters.reach(self.durability.synced_offset)
        self.wake()
