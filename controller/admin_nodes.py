"""The requests that stand under /admin: deletions, reassignments and preferred elections."""

import logging

from ottla.controller import commands, znodes
from ottla.controller.change import Change
from ottla.controller.ledger import Ledger
from ottla.controller.metadata import TOPIC_CONFIGS
from ottla.controller.store.interface import Create, Delete, Node, Watch
from ottla.protocol.errors import ErrorCode, KafkaError

logger = logging.getLogger(__name__)


class AdminNodes:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._term = ledger.term
        self._store = ledger.term.store
        self._moves: tuple[Node, list[commands.Move]] | None = None
        """The reassignment node that has been acted on, and what it asked for."""

    async def delete_topic(self, topic_id: bytes) -> None:
        topic = self._ledger.metadata.topics_by_id.get(topic_id)
        if topic is None:
            raise KafkaError(ErrorCode.UNKNOWN_TOPIC_ID)
        # From here on the topic is gone, whichever controller finishes the job.
        await self._term.write([Create(f"{znodes.DELETE_TOPICS}/{topic.name}")])
        await self._finish_deletion(topic.name)

    async def read_deletions(self, watch: Watch) -> None:
        for name in await self._store.children(znodes.DELETE_TOPICS, watch) or []:
            if self._ledger.settings.deletes_topics:
                await self._finish_deletion(name)
            else:
                logger.warning("Not deleting topic %r, as delete.topic.enable is false.", name)
                await self._term.delete_tree(f"{znodes.DELETE_TOPICS}/{name}")

    async def read_preferred_election(self, watch: Watch) -> None:
        path = znodes.PREFERRED_ELECTION
        if node := await self._store.get(path, watch):
            partitions = tuple((topic, index) for topic, index, _ in _entries(path, node))
            change = self._ledger.new_change()
            self._ledger.partitions.elect_leaders(commands.ElectLeaders(False, partitions), change)
            change.operations.append(Delete(path, node.version))
            await self._commit(path, change)

    async def read_reassignment(self, watch: Watch) -> None:
        path = znodes.REASSIGN_PARTITIONS
        node = await self._store.get(path, watch)
        if node is None:
            self._moves = None
        elif self._moves is None or self._moves[0] != node:
            moves = [commands.Move(*entry) for entry in _entries(path, node)]
            change = self._ledger.new_change()
            self._ledger.partitions.reassign(commands.Reassign(tuple(moves)), change)
            await self._commit(path, change)
            self._moves = node, moves

    async def clear_finished_reassignment(self) -> None:
        """The node's going tells its author that the moves are over."""
        if self._moves is not None:
            node, moves = self._moves
            states = (self._ledger.metadata.partition(m.topic, m.partition) for m in moves)
            if not any(state and state.is_moving for state in states):
                self._moves = None
                await self._term.write([Delete(znodes.REASSIGN_PARTITIONS, node.version)])

    async def _commit(self, path: str, change: Change) -> None:
        for topic, index, code, message in change.refusals:
            if code != ErrorCode.ELECTION_NOT_NEEDED:
                reason = message or ErrorCode(code).name
                logger.warning("Ignoring partition %d of %r in %s: %s", index, topic, path, reason)
        await self._ledger.commit(change)

    async def _finish_deletion(self, name: str) -> None:
        if name in self._ledger.metadata.topics:
            change = self._ledger.new_change()
            change.deleted_topics.append(name)
            await self._ledger.commit(change)
        await self._term.delete_tree(znodes.topic_path(name))
        await self._term.delete_tree(znodes.config_path(TOPIC_CONFIGS, name))
        await self._term.delete_tree(f"{znodes.DELETE_TOPICS}/{name}")


def _entries(path: str, node: Node) -> list[tuple[str, int, tuple[int, ...]]]:
    try:
        return znodes.decode_admin_request(path, node)
    except znodes.BadZnodeError as error:
        logger.warning("%s Removing it.", error)
        return []
