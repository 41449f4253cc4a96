"""The coordinator of `__share_group_state`: its shards, and the memory that they may take."""

from sys import getsizeof

import trio

from ottla.broker.coordinators.runtime.coordinator import Coordinator, Runtime
from ottla.broker.coordinators.runtime.journal import Journal
from ottla.broker.coordinators.runtime.room import Room
from ottla.broker.coordinators.runtime.timers import Timers
from ottla.broker.coordinators.shares.state.shard import ShareStateShard
from ottla.controller.model.metadata import SHARE_STATE_TOPIC

_SHARE_PARTITION_BYTES = 400
_RANGE_BYTES = 200


class ShareStateCoordinator(Coordinator[ShareStateShard]):
    TOPIC = SHARE_STATE_TOPIC

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime, runtime.settings.static.share_coordinator_write_timeout_ms)
        self._room = Room(runtime.settings, "groups.max.bytes", self._size)

    def new_shard(self, journal: Journal, timers: Timers) -> ShareStateShard:
        metadata, clock = self.runtime.metadata, self.runtime.platform.clock
        return ShareStateShard(journal, timers, metadata, clock, self._take_room)

    def on_loaded(self, shard: ShareStateShard, tasks: trio.Nursery) -> None:
        """A shard has no tasks."""

    def on_unloaded(self, shard: ShareStateShard) -> None:
        """Nothing else refers to it."""

    def on_topics_deleted(self) -> None:
        for shard in self.loaded_shards:
            shard.drop_deleted_topics()

    def _take_room(self, group_id: str, count: int) -> None:
        size = count * (_SHARE_PARTITION_BYTES + getsizeof(group_id))
        self._room.take("a share group's state", size, None)

    def _size(self) -> int:
        return sum(
            _SHARE_PARTITION_BYTES + getsizeof(group_id) + _RANGE_BYTES * len(stored.ranges)
            for shard in self.loaded_shards
            for group_id, group in shard.table.by_group.items()
            for stored in group.values()
        )
