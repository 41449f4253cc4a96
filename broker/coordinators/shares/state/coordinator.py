"""The coordinator of `__share_group_state`."""

import trio

from ottla.broker.coordinators.runtime.coordinator import Coordinator, Runtime
from ottla.broker.coordinators.runtime.journal import Journal
from ottla.broker.coordinators.runtime.room import Room
from ottla.broker.coordinators.runtime.timers import Timers
from ottla.broker.coordinators.shares.state.shard import Remind, ShareStateShard
from ottla.controller.model.metadata import SHARE_STATE_TOPIC


class ShareStateCoordinator(Coordinator[ShareStateShard]):
    TOPIC = SHARE_STATE_TOPIC

    def __init__(self, runtime: Runtime, room: Room, remind: Remind) -> None:
        """`room` is that of all groups."""
        super().__init__(runtime, runtime.settings.static.share_coordinator_write_timeout_ms)
        self._room, self._remind = room, remind
        room.also_count(lambda: sum(shard.table.size for shard in self.loaded_shards))

    def new_shard(self, journal: Journal, timers: Timers) -> ShareStateShard:
        metadata, clock = self.runtime.metadata, self.runtime.platform.clock
        return ShareStateShard(journal, timers, metadata, clock, self._room, self._remind)

    def on_loaded(self, shard: ShareStateShard, tasks: trio.Nursery) -> None:
        """A shard has no tasks."""

    def on_unloaded(self, shard: ShareStateShard) -> None:
        """Nothing else refers to it."""

    def on_topics_deleted(self) -> None:
        for shard in self.loaded_shards:
            shard.drop_deleted_topics()
