"""A broker's share sessions and share partitions, by group."""

import contextlib
from collections.abc import Callable, Iterable

from ottla.broker.coordinators.shares.delivery.partition import SharePartition
from ottla.broker.coordinators.shares.delivery.rules import Rules
from ottla.broker.coordinators.shares.delivery.services import Services
from ottla.broker.coordinators.shares.state.client import PartitionId
from ottla.broker.coordinators.shares.state.model import ShareKey
from ottla.broker.platform.limits import over_limit
from ottla.broker.settings import GroupSettings
from ottla.controller.model.group_configs import GROUP_CONFIGS, group_config_name
from ottla.protocol.errors import ErrorCode, KafkaError
from ottla.protocol.messages.share_fetch import CLOSING_EPOCH
from ottla.protocol.schema import INT32_MAX

Closers = dict[Callable[[], None], None]
"""What a connection calls when it ends."""


class Session:
    """The partitions that one member fetches from this broker."""

    def __init__(self, queue: "Queue", member_id: str, closers: Closers) -> None:
        self.queue, self.member_id, self._closers = queue, member_id, closers
        self.epoch = 1
        """That of its next request."""
        self.partitions: dict[PartitionId, SharePartition | None] = {}
        """The one that was served longest ago comes first."""
        self.untold: dict[PartitionId, None] = {}
        """These are new, or had an error, so the next reply names them even without records."""
        self.stop_waiting: Callable[[], None] | None = None
        """Ends the fetch that is under way."""
        closers[self.close] = None

    def update(self, added: Iterable[PartitionId], forgotten: Iterable[PartitionId]) -> None:
        partitions, owner = self.partitions, self.queue.owner
        owner.partition_count -= len(partitions)
        for each in added:
            if each not in partitions:
                partitions[each] = self.untold[each] = None
        for each in forgotten:
            partitions.pop(each, None)
            self.untold.pop(each, None)
        owner.partition_count += len(partitions)
        most = owner.runtime.settings.static.max_incremental_fetch_session_cache_partitions
        if owner.partition_count > most:
            self.close()
            name = "max.incremental.fetch.session.cache.partitions"
            raise over_limit("a share session", name, most, ErrorCode.SHARE_SESSION_LIMIT_REACHED)

    def close(self) -> None:
        """Releases what its member holds."""
        self.discard()
        for share in list(self.queue.shares.values()):
            share.release_all(self.member_id)
        self.queue.end_if_idle()

    def discard(self) -> None:
        del self._closers[self.close], self.queue.sessions[self.member_id]
        self.queue.owner.session_count -= 1
        self.queue.owner.partition_count -= len(self.partitions)
        if self.stop_waiting:
            self.stop_waiting()


class Queue:
    """One share group on this broker. It lasts while it has sessions, or something to store."""

    def __init__(self, owner: "Queues", group_id: str) -> None:
        self.owner, self.group_id = owner, group_id
        self.sessions: dict[str, Session] = {}
        self.shares: dict[PartitionId, SharePartition] = {}
        self.configure()

    @property
    def has_sessions(self) -> bool:
        return bool(self.sessions)

    def configure(self) -> None:
        runtime = self.owner.runtime
        overrides = runtime.metadata.config(GROUP_CONFIGS, group_config_name(self.group_id))
        self.settings = GroupSettings(runtime.settings.current, overrides)
        self.rules = Rules.of(self.settings)

    def share(self, partition_id: PartitionId, topic: str) -> SharePartition:
        """Begins to load it if need be. Raises unless this broker leads the partition."""
        share = self.shares.get(partition_id)
        if share is None:
            partition = self.owner.services.replicas.get(topic, partition_id[1])
            partition.check_leader()
            key = ShareKey(self.group_id, *partition_id)
            share = SharePartition(self.owner.services, self, key, partition)
            self.shares[partition_id] = share
        return share

    def forget(self, share: SharePartition) -> None:
        del self.shares[share.key[1:]]
        self._drop_if_empty()

    def end_if_idle(self) -> None:
        for share in list(self.shares.values()):
            share.end_if_idle()
        self._drop_if_empty()

    def _drop_if_empty(self) -> None:
        if not (self.sessions or self.shares):
            self.owner.by_group.pop(self.group_id, None)


class Queues:
    def __init__(self, services: Services) -> None:
        self.services, self.runtime = services, services.runtime
        self.by_group: dict[str, Queue] = {}
        self.session_count = self.partition_count = 0
        services.states.on_reset = self._on_reset

    def open_session(self, group_id: str, member_id: str, closers: Closers) -> Session:
        """It takes the place of the member's last one, and keeps that one's locks."""
        queue = self.by_group.get(group_id) or Queue(self, group_id)
        most = self.runtime.settings.current.group_share_max_share_sessions
        if earlier := queue.sessions.get(member_id):
            earlier.discard()
        elif self.session_count >= most:
            name = "group.share.max.share.sessions"
            raise over_limit("a share session", name, most, ErrorCode.SHARE_SESSION_LIMIT_REACHED)
        self.by_group[group_id] = queue
        self.session_count += 1
        session = queue.sessions[member_id] = Session(queue, member_id, closers)
        return session

    def resume_session(self, group_id: str, member_id: str, epoch: int) -> Session:
        queue = self.by_group.get(group_id)
        session = queue.sessions.get(member_id) if queue else None
        if session is None:
            raise KafkaError(ErrorCode.SHARE_SESSION_NOT_FOUND)
        if epoch == session.epoch:
            session.epoch = epoch % INT32_MAX + 1
        elif epoch != CLOSING_EPOCH:
            raise KafkaError(ErrorCode.INVALID_SHARE_SESSION_EPOCH)
        return session

    def send_letters(self, key: ShareKey, topic: str) -> None:
        """Loads a share partition that no worker asks for. It stays until its letters are sent."""
        queue = self.by_group.get(key.group_id) or Queue(self, key.group_id)
        with contextlib.suppress(KafkaError):  # The reminder comes again.
            queue.share(key[1:], topic)
            self.by_group[key.group_id] = queue

    def on_metadata_changed(self) -> None:
        for queue in list(self.by_group.values()):
            queue.configure()
            for share in list(queue.shares.values()):
                share.review()

    def _on_reset(self, key: ShareKey) -> None:
        queue = self.by_group.get(key.group_id)
        if queue and (share := queue.shares.get(key[1:])):
            share.end(ErrorCode.NOT_LEADER_OR_FOLLOWER)
