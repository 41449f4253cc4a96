"""A broker's requests to the controller."""

import contextlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeVar

import trio

from ottla.controller import commands
from ottla.controller.active import ActiveController
from ottla.controller.feed import NotControllerError
from ottla.controller.metadata import ClusterMetadata, MetadataUpdate, Position, new_id
from ottla.protocol.errors import ErrorCode, KafkaError

COMMAND_TIMEOUT_S = 30
_T = TypeVar("_T")


class ControllerClient:
    """Each call raises KafkaError, or returns once this broker's metadata shows the change."""

    def __init__(self, metadata: ClusterMetadata) -> None:
        self._metadata = metadata
        self._active: ActiveController | None = None
        self._changed = trio.Event()

    async def create_topic(
        self,
        name: str,
        *,
        partition_count: int = -1,
        replication_factor: int = -1,
        assignment: Sequence[Sequence[int]] | None = None,
        config: Mapping[str, str] | None = None,
        validate_only: bool = False,
    ) -> None:
        """Takes both counts, with defaults already applied, or each partition's replicas.

        Refuses a name that exists or collides by '.' and '_', more replicas than live brokers,
        and an assignment that is empty or uneven, or repeats or does not know a broker.
        """
        await self.call(
            commands.CreateTopic(
                name,
                new_id(),
                partition_count,
                replication_factor,
                _frozen(assignment),
                dict(config or {}),
                validate_only,
            )
        )

    async def create_partitions(
        self,
        name: str,
        total_count: int,
        *,
        assignment: Sequence[Sequence[int]] | None = None,
        validate_only: bool = False,
    ) -> None:
        """Refuses an unknown topic, a count that is no increase, and a bad assignment."""
        await self.call(
            commands.CreatePartitions(name, total_count, _frozen(assignment), validate_only)
        )

    async def delete_topic(self, topic_id: bytes) -> None:
        await self.call(commands.DeleteTopic(topic_id))

    async def alter_config(
        self, entity_type: str, name: str, changes: Mapping[str, str | None], replace: bool
    ) -> None:
        await self.call(commands.AlterConfig(entity_type, name, dict(changes), replace))

    async def call(self, command: commands.Command) -> commands.Outcome:
        with trio.move_on_after(COMMAND_TIMEOUT_S):
            outcome = await self._with_controller(lambda active: active.execute(command))
            while self._metadata.position < outcome.position:
                await self._changed.wait()
            return outcome
        raise KafkaError(ErrorCode.REQUEST_TIMED_OUT, "The controller did not answer in time.")

    async def next_updates(self, position: Position) -> list[MetadataUpdate]:
        """Waits for what follows `position`."""
        return await self._with_controller(lambda active: active.feed.after(position))

    def set_active(self, controller: ActiveController | None) -> None:
        self._active = controller
        self.notify()

    def notify(self) -> None:
        """The metadata or the controller has changed."""
        self._changed.set()
        self._changed = trio.Event()

    async def _with_controller(self, action: Callable[[ActiveController], Awaitable[_T]]) -> _T:
        while True:
            while self._active is None:
                await self._changed.wait()
            with contextlib.suppress(NotControllerError):
                return await action(self._active)


def _frozen(assignment: Sequence[Sequence[int]] | None) -> tuple[tuple[int, ...], ...] | None:
    return None if assignment is None else tuple(tuple(replicas) for replicas in assignment)
